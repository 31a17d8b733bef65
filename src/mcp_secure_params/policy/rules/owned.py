"""`owned`: an id whose object, as the server reports it, belongs to the caller."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from mcp_secure_params.core.notation.shapes import WORD, record
from mcp_secure_params.policy.rules.lookup import LOOKUP_FIELDS, Lookup
from mcp_secure_params.policy.rules.rule import Call, OutOfBounds, Rule, Stage
from mcp_secure_params.policy.templates import TEMPLATE, Template, as_text


@dataclass(frozen=True)
class Owned(Rule):
    """The lookup, given the id as its argument `id_as`, must find `owner`. No verdict outlives its call."""

    lookup: Lookup
    owner: Template
    id_as: str | None

    stage = Stage.LOOK_UP

    @property
    def uses(self) -> frozenset[str]:
        return self.owner.names | self.lookup.uses

    def looks_up(self, parameter: str) -> Mapping[str, Collection[str]]:
        return {self.lookup.tool: [self.id_as or parameter, *self.lookup.arguments]}

    async def check(self, value: Any, call: Call) -> Any:
        # Without an id, a tool may answer with some default, which could well be the caller's.
        if not (as_text(value) or "").strip():
            raise OutOfBounds("must be an id")
        owners = await self.lookup.found(call, {self.id_as or call.parameter: value})
        if not owners or not owners.issubset(self.owner.texts(call.values)):
            raise OutOfBounds("names something that does not exist, or is not available to you")
        return value


OWNED = (
    record(
        {
            **LOOKUP_FIELDS,
            "is": TEMPLATE.about("What the tool must return there."),
            "as": WORD.about("The tool's parameter for the id. By default it has the same name."),
        },
        required=["tool", "at", "is"],
    )
    .then(lambda given, _: Owned(Lookup.of(given), given["is"], given.get("as")))
    .about("An id for which a tool, called first, returns this owner.")
)
