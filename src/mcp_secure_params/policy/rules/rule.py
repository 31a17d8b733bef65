"""What every rule of `confine` is made of."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from enum import IntEnum, auto
from typing import Any, ClassVar, Protocol

from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.templates import Values

Found = frozenset[str | None]
"""The values that a lookup found, as text, with None for a place that has none. It is empty if the lookup failed."""


class OutOfBounds(Exception):
    """A value that a rule does not admit.

    Its message goes to the model, after the parameter's name: "must be one SELECT statement". It quotes no secure
    value, and reads the same whether a thing is another caller's or does not exist.
    """


class Stage(IntEnum):
    """When a rule applies among those of its parameter. Each gets the value that the one before it returned."""

    FORM = auto()  # judges what the model wrote
    RESOLVE = auto()  # may put the value into the one spelling that is sent
    EXCEPT = auto()
    LOOK_UP = auto()  # costs a call, so it comes after whatever could spare that
    APPEND = auto()


class Call(Protocol):
    """The call that is being judged, as far as a rule may know it."""

    @property
    def values(self) -> Values:
        """Its secure values. They include all that the rule `uses`."""

    @property
    def parameter(self) -> str:
        """The name of the parameter that is being judged, without those of the objects around it."""

    def relative_paths(self, value: Any) -> list[str]:
        """What `relative` gives for each of the parameter's rules that has a root."""

    async def look_up(self, tool: str, arguments: Json, at: str) -> Found:
        """What `tool` returns at the path `at`, when it is called with `arguments` and the call's secure values."""


class Rule(ABC):
    """What a parameter's value must be. Each is a frozen dataclass, so that policies can be compared and pickled."""

    stage: ClassVar[Stage] = Stage.RESOLVE
    in_place_of_absent: ClassVar[Any] = None
    """What the rule gets if the parameter is absent. With None, it does not apply then."""

    @property
    def scoping(self) -> bool:
        """Whether it keeps a call to the caller's own data, and does not merely limit a value's form."""
        return True

    @property
    def uses(self) -> frozenset[str]:
        """The names of the secure values that it needs."""
        return frozenset()

    @property
    def judges_items(self) -> bool:
        """Whether it gets each item of a list in turn, rather than the list as a whole."""
        return True

    def looks_up(self, parameter: str) -> Mapping[str, Collection[str]]:
        """The tools that it calls to judge `parameter`, each with the names of the arguments that it gives."""
        return {}

    def shown(self) -> Json:
        """The keywords that show its constant bounds to the model. A `description` is added to the parameter's own."""
        return {}

    def relative(self, value: Any, call: Call) -> str | None:
        """Where a `value` that `check` returned lies below the rule's root, if the rule has one.

        It has `/` between its names and none at either end, and is empty for the root itself.
        """
        return None

    @abstractmethod
    async def check(self, value: Any, call: Call) -> Any:
        """The value to send to the server, which is exactly what was checked. Raises OutOfBounds."""


def text_of(value: Any, most: int) -> str:
    """`value`, for a rule that judges text of up to `most` characters."""
    if not isinstance(value, str):
        raise OutOfBounds("must be a string")
    if len(value) > most:
        raise OutOfBounds(f"is past the limit of {most} characters")
    return value
