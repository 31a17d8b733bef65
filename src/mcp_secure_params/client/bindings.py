"""What the application binds, and the JSON that it becomes for one call."""

import dataclasses
import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.protocol import Json

Bindings = Mapping[str, Any]
"""By parameter name: a constant, a `SecretStr`, or a sync or async callable that takes nothing and returns one."""

_PLAIN = frozenset({str, int, float, bool, type(None)})


class Scope:
    """The bindings in force in one task: those of the enclosing scope, overlaid with its own."""

    __slots__ = ("by_fold", "sources")

    def __init__(self, bindings: Bindings, outer: "Scope | None" = None) -> None:
        if not isinstance(bindings, Mapping) or not all(isinstance(name, str) for name in bindings):
            raise TypeError(f"Bindings must be a mapping with parameter names as keys, not a {type(bindings).__name__}")
        self.sources: Json = {**(outer.sources if outer else {}), **bindings}
        self.by_fold = {fold(name): name for name in self.sources}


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
        sources = self.scope.sources
        bound = [name for name in names if name in sources]
        for name in bound:
            if name not in self._read:
                value = sources[name]
                if callable(value):
                    value = value()
                    if inspect.isawaitable(value):
                        value = await value
                self._read[name] = value if type(value) in _PLAIN else self._convert(name, value)
        return {name: self._read[name] for name in bound}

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


def _as_json(value: Any, secrets: list[Any]) -> Any:
    # Containers are opened here, since pydantic would write a secret inside one as asterisks.
    if type(value) in _PLAIN:
        return value
    if isinstance(value, SecretStr | SecretBytes | Secret):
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
