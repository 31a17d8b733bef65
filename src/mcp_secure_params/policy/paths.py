"""The way to a parameter in a call's arguments, through objects and lists."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.schema import Schema, admits_extras, declared_names
from mcp_secure_params.core.schema.document import members
from mcp_secure_params.core.schema.editor import Place, Steps

# The items or keys at one depth of a path: room for a commit of 5,000 files. Each is read on the event loop.
MAX_MEMBERS = 20_000


@dataclass(frozen=True, slots=True)
class ParameterPath:
    """A parameter's dotted name, and the steps to it that its tool's schema gave."""

    name: str
    steps: Steps
    listed: tuple[frozenset[str] | None, ...]
    """For each step but the first, the folded keys of the object that it is taken in, or None if any may pass."""
    neighbours: frozenset[str]
    """The keys that the object which holds it lists, but for any look-alike of its own."""

    @classmethod
    def to(cls, name: str, place: Place, *, allows_extras: bool) -> "ParameterPath":
        """The path to `place`. With `allows_extras`, an object takes unlisted keys if its schema welcomes them."""
        listed = [
            None if step is None or (allows_extras and admits_extras(schema)(name)) else _folded_names(schema)
            for step, schema in zip(place.steps[1:], place.schemas[1:], strict=True)
        ]
        others = (each for each in members(place.schemas[-1], "properties") if fold(each) != fold(place.key))
        return cls(name, place.steps, tuple(listed), frozenset([place.key, *others]))

    @property
    def key(self) -> str:
        """The parameter's name in the object that holds it."""
        return str(self.steps[-1])

    def holders(self, arguments: Json, *, required: bool) -> list[Json]:
        """The objects that hold the parameter, which may be changed: each replaces its original in `arguments`.

        If the parameter is `required`, an object that is absent is made, and a list that is absent or empty is
        refused, since a server may read either as "all".
        """
        level: list[Any] = [arguments]
        for step, following, listed in zip(self.steps, self.steps[1:], self.listed, strict=False):
            places = [(container, key) for container in level for key in self._keys_in(container, step)]
            level, count = [], 0
            for container, key in places:
                inner = container[key] if step is None else container.get(key)
                if inner is None and not required:
                    continue
                container[key] = copy = self._copied(inner, following, required)
                level.append(copy)
                if (count := count + len(copy)) > MAX_MEMBERS:
                    raise self._refusal(f"is past the limit of {MAX_MEMBERS} items or keys at one depth")
                if listed is not None:
                    self._refuse_unlisted(copy, listed)
        return level

    def spellings_in(self, holder: Json, key: str) -> list[str]:
        """The keys of `holder` that a server might read as `key`."""
        folded = fold(key)
        return [each for each in holder if fold(each) == folded]

    def refuse_look_alikes(self, holder: Json, key: str) -> None:
        for other in self.spellings_in(holder, key):
            if other != key:
                raise Refusal(Reason.UNKNOWN_ARGUMENT, f"There is no argument {quote(other)}; write {quote(key)}")

    def _refuse_unlisted(self, holder: Json, listed: frozenset[str]) -> None:
        """As at the top level, the server might read an unlisted key as the ruled one."""
        for key in holder:
            if fold(key) not in listed:
                message = f"The argument {quote(str(self.steps[0]))} has no member {quote(key)}"
                raise Refusal(Reason.UNKNOWN_ARGUMENT, message)

    def _keys_in(self, container: Any, step: str | None) -> Iterable[str | int]:
        if step is None:
            return range(len(container))
        self.refuse_look_alikes(container, step)
        return [step]

    def _copied(self, inner: Any, following: str | None, required: bool) -> Any:
        """A copy of what a step leads to, which must be of the kind that the `following` step is taken in."""
        if following is not None and isinstance(inner, dict | None):
            return dict(inner or {})
        if following is None and isinstance(inner, list) and (inner or not required):
            return list(inner)
        shape = "a list that is not empty" if following is None else "an object"
        raise self._refusal(f"must have {shape} where its schema does")

    def _refusal(self, fault: str) -> Refusal:
        # The parameter itself goes unnamed, since it may be a secure one.
        return Refusal(Reason.OUT_OF_BOUNDS, f"The argument {quote(str(self.steps[0]))} {fault}")


def _folded_names(schema: Schema) -> frozenset[str]:
    return frozenset(map(fold, declared_names(schema)))
