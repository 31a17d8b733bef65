"""A call of our own to one of the server's tools, by which a rule learns what the caller has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mcp_secure_params.core.notation.shapes import WORD, Shape, mapping_of
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.literals import LITERAL, filled, templates_in
from mcp_secure_params.policy.results import AT
from mcp_secure_params.policy.rules.rule import Call, Found
from mcp_secure_params.policy.templates import names_in


@dataclass(frozen=True, slots=True)
class Lookup:
    """A tool, the arguments that it always gets, and the path to what is wanted of its result."""

    tool: str
    at: str
    arguments: Mapping[str, Any]

    @classmethod
    def of(cls, given: Json) -> "Lookup":
        """The lookup of a record that has `LOOKUP_FIELDS`."""
        return cls(given["tool"], given["at"], given.get("with", {}))

    @property
    def uses(self) -> frozenset[str]:
        return names_in(templates_in(self.arguments))

    async def found(self, call: Call, more: Json) -> Found:
        """What the tool returns at the path, when it gets `more` arguments too."""
        return await call.look_up(self.tool, filled(self.arguments, call.values) | more, self.at)


LOOKUP_FIELDS: dict[str, Shape[Any]] = {
    "tool": WORD.about("The tool to call first. It may be a hidden one."),
    "at": AT,
    "with": mapping_of(LITERAL).about("Further arguments for that tool."),
}
