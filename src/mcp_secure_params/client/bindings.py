"""What the application binds, and the JSON that it becomes for one call."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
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


class Scope:
    """The bindings in force in one task: those of the enclosing scope, overlaid with its own."""

    __slots__ = ("by_fold", "sources")

    def __init__(self, bindings: Bindings, outer: "Scope | None" = None) -> None:
        if not isinstance(bindings, (dict, Mapping)):
            raise TypeError(f"Bindings must be a mapping from parameter names, not a {type(bindings).__name__}")
        self.sources: Json = {**outer.sources, **bindings} if outer else dict(bindings)
        self.by_fold = _by_fold(*self.sources)


class Bound:
    """Puts bindings in force for the length of a `with` block."""

    __slots__ = ("_bindings", "_current", "_token")

    def __init__(self, current: ContextVar[Scope], bindings: Bindings) -> None:
        self._current, self._bindings = current, bindings

    def __enter__(self) -> None:
        self._token = self._current.set(Scope(self._bindings, self._current.get()))

    def __exit__(self, *exc_info: object) -> None:
        self._current.reset(self._token)


class Values:
    """The values of one logical call. Each is read once, however often the request is sent."""

    __slots__ = ("_read", "scope", "secrets")

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.secrets: dict[str, list[Any]] = {}
        """The parts of each value that the application wrapped as secret."""
        self._read: Json = {}

    async def read(self, names: Iterable[str]) -> Json:
        """The values of those of `names` that are bound. No other binding is touched."""
        sources, read, values = self.scope.sources, self._read, {}
        for name in names:
            if name in sources:
                if name not in read:
                    value = sources[name]
                    if callable(value):
                        value = value()
                        if inspect.isawaitable(value):
                            value = await value
                    read[name] = value if type(value) in _PLAIN else self._convert(name, value)
                values[name] = read[name]
        return values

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
