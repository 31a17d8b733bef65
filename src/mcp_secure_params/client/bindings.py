"""What the application binds, and the JSON that it becomes for one call."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.protocol import Json

Bindings = Mapping[str, Any]
"""By parameter name: a constant, a `SecretStr`, or a sync or async callable that takes nothing and returns one."""

_PLAIN = frozenset({str, int, float, bool, type(None)})
_SECRETS = (SecretStr, SecretBytes, Secret)
# An application binds the same few sets of names over and over.
NAME_SETS = 128


class BindingSet:
    """The bindings in force in one task: those of the enclosing block, overlaid with its own."""

    __slots__ = ("by_fold", "sources")

    def __init__(self, bindings: Bindings, outer: "BindingSet | None" = None) -> None:
        if not isinstance(bindings, (dict, Mapping)):
            raise TypeError(f"Bindings must be a mapping from parameter names, not a {type(bindings).__name__}")
        self.sources: Json = {**outer.sources, **bindings} if outer else dict(bindings)
        self.by_fold = _by_fold(*self.sources)

    def is_secret(self, name: str) -> bool:
        """Whether `name` is bound to a constant that is wrapped as a secret."""
        return isinstance(self.sources.get(name), _SECRETS)


class CallValues:
    """The values of one logical call. Each is read once, however often the request is sent."""

    __slots__ = ("_failures", "_read", "bindings", "secrets")

    def __init__(self, bindings: BindingSet) -> None:
        self.bindings = bindings
        self.secrets: dict[str, list[Any]] = {}
        """The parts of each value that the application wrapped as secret."""
        self._read: Json = {}
        self._failures: dict[str, Exception] = {}
        # Every constant is read at once, since a tool may return a secret that another tool was given.
        for name, value in bindings.sources.items():
            if type(value) in _PLAIN:
                self._read[name] = value
            elif not callable(value):
                with suppress(Refusal):  # only a tool that takes it is refused
                    self._read[name] = self._convert(name, value)

    @property
    def names(self) -> Collection[str]:
        return self.bindings.sources

    async def compartment(self) -> Hashable:
        """Whose call it is: equal for equal values. Every callable runs, since any of them may tell users apart."""
        for name in self.bindings.sources.keys() - self._read.keys() - self._failures.keys():
            try:
                await self._read_one(name)
            except Exception as error:
                self._failures[name] = error  # only a tool that takes it fails
        return frozenset((name, repr(value)) for name, value in self._read.items())

    async def read(self, names: Iterable[str]) -> Json:
        """The values of those of `names` that are bound. No other binding is touched."""
        values = {}
        for name in names:
            if name in self._read:
                values[name] = self._read[name]
            elif name in self.bindings.sources:
                values[name] = await self._read_one(name)
        return values

    async def _read_one(self, name: str) -> Any:
        if name in self._failures:
            raise self._failures[name]
        value = self.bindings.sources[name]
        if callable(value):
            value = value()
            if inspect.isawaitable(value):
                value = await value
        self._read[name] = self._convert(name, value)
        return self._read[name]

    def _convert(self, name: str, value: Any) -> Any:
        secrets: list[Any] = []
        try:
            converted = _as_json(value, secrets)
        except (ValueError, TypeError, RecursionError):
            pass  # raised below, so that the refusal has no context that quotes the value
        else:
            if secrets:
                self.secrets[name] = secrets
            return converted
        raise Refusal(Reason.INVALID_VALUE, f"The {type(value).__name__} bound to {quote(name)} has no JSON form")


@functools.lru_cache(maxsize=NAME_SETS)
def _by_fold(*names: str) -> dict[str, str]:
    if not all(isinstance(name, str) for name in names):
        raise TypeError("Bindings must be a mapping from parameter names, which are strings")
    return {fold(name): name for name in names}


def _as_json(value: Any, secrets: list[Any]) -> Any:
    # Containers are opened here, since pydantic would write a secret inside one as asterisks.
    if type(value) in _PLAIN:
        return value
    if isinstance(value, _SECRETS):
        secrets.append(_as_json(value.get_secret_value(), secrets))
        return secrets[-1]
    if isinstance(value, BaseModel):
        return _as_json(value.model_dump(by_alias=True), secrets)
    if dataclasses.is_dataclass(value):
        return {field.name: _as_json(getattr(value, field.name), secrets) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return to_jsonable_python({key: _as_json(item, secrets) for key, item in value.items()})
    if isinstance(value, list | tuple | set | frozenset):
        return [_as_json(item, secrets) for item in value]
    return to_jsonable_python(os.fspath(value) if isinstance(value, os.PathLike) else value)
