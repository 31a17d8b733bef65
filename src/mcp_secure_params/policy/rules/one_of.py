"""`one_of`: a value from a list, which the policy gives or a tool returns."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import Shape, record
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.schema.patterns import matcher
from mcp_secure_params.core.suggestions import some_of
from mcp_secure_params.policy.rules.lookup import LOOKUP_FIELDS, Lookup
from mcp_secure_params.policy.rules.rule import Call, OutOfBounds, Rule, Stage
from mcp_secure_params.policy.templates import (
    TEMPLATE,
    TEMPLATES,
    Template,
    Values,
    as_number,
    as_text,
    escaped,
    names_in,
)

# What `*` stands for. It has no separator and no `..`, so it cannot reach from one name into the next.
_STAR = r"[A-Za-z0-9_-]+(?:\.[A-Za-z0-9_-]+)*"
_BOOLEANS = {"true": True, "false": False}
_NOT_LISTED = "is not one of the values that are available to you"


@dataclass(frozen=True)
class OneOf(Rule):
    """One of `choices`, as text, or one of `booleans`. The two are apart because "false" is true to JavaScript."""

    choices: tuple[Template, ...]
    booleans: frozenset[bool] = frozenset()

    @property
    def uses(self) -> frozenset[str]:
        return names_in(self.choices)

    def shown(self) -> Json:
        constants = [each.constant for each in self.choices if each.constant is not None]
        if self.uses:
            return {}
        if self._patterns:
            return {"description": f"Must be one of {some_of(constants)}, where * stands for any name."}
        return {"enum": [*constants, *sorted(self.booleans)]}

    async def check(self, value: Any, call: Call) -> Any:
        if isinstance(value, bool):
            listed = value in self.booleans
        else:
            listed = (text := as_text(value)) is not None and self._lists(text, call.values)
        if listed:
            return value
        # JavaScript writes 1.0 as 1, and some hosts write 1 as 1.0.
        if not isinstance(value, str) and (choice := self._numbers.get(as_number(value))):
            return int(choice) if choice.lstrip("-").isdigit() else value
        raise OutOfBounds(_NOT_LISTED)

    def _lists(self, text: str, values: Values) -> bool:
        return (
            text in self._constants
            or any(matches(text) for matches in self._constant_matchers)
            or any(text in each.texts(values) for each in self._filled_in)
            or any(_matcher(each, values)(text) for each in self._patterns if each.names)
        )

    @cached_property
    def _patterns(self) -> list[Template]:
        return [each for each in self.choices if any(isinstance(part, str) and "*" in part for part in each.parts)]

    @cached_property
    def _constant_matchers(self) -> list[Callable[[str], bool]]:
        return [_matcher(each, {}) for each in self._patterns if not each.names]

    @cached_property
    def _filled_in(self) -> list[Template]:
        return [each for each in self.choices if each.names and each not in self._patterns]

    @cached_property
    def _numbers(self) -> dict[Decimal | None, str]:
        """The choices that are numbers, each as it was written."""
        return {number: each for each in self._constants if each and (number := as_number(each)) is not None}

    @cached_property
    def _constants(self) -> set[str | None]:
        return {each.constant for each in self.choices if each not in self._patterns}


@dataclass(frozen=True)
class OneOfFound(Rule):
    """One of the values that a lookup finds. They are data, so a `*` among them is only itself."""

    lookup: Lookup

    stage = Stage.LOOK_UP

    @property
    def uses(self) -> frozenset[str]:
        return self.lookup.uses

    def looks_up(self, parameter: str) -> Mapping[str, Collection[str]]:
        return {self.lookup.tool: list(self.lookup.arguments)}

    async def check(self, value: Any, call: Call) -> Any:
        if not (text := as_text(value)) or text not in await self.lookup.found(call, {}):
            raise OutOfBounds(_NOT_LISTED)
        return value


def _matcher(pattern: Template, values: Values) -> Callable[[str], bool]:
    return matcher(f"^{pattern.regex(values, _with_stars)}$")


def _with_stars(text: str) -> str:
    return _STAR.join(map(escaped, re.split(r"\*+", text)))


def _one_of(node: Node) -> Rule:
    if isinstance(node.value, dict):
        return OneOfFound(Lookup.of(_FOUND.read(node)))
    if not (items := list(node.items())):
        raise node.error("needs at least one value; to allow none, write `never`")
    booleans = [item for item in items if item.plain and str(item.value) in _BOOLEANS]
    choices = tuple(TEMPLATE.read(item) for item in items if item not in booleans)
    return OneOf(choices, frozenset(_BOOLEANS[str(item.value)] for item in booleans))


_FOUND = record(LOOKUP_FIELDS, required=["tool", "at"])
ONE_OF = Shape({"anyOf": [TEMPLATES.schema, _FOUND.schema]}, _one_of).about(
    "The values that will do, where * stands for a name; or the tool that lists them."
)
