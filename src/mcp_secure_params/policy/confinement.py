"""What `confine` says of one parameter: its rules, and how to take its value apart for them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import FLAG, TEXT, Shape, choice, record
from mcp_secure_params.policy.rules import RULES
from mcp_secure_params.policy.rules.never import NEVER
from mcp_secure_params.policy.rules.rule import Rule, Stage


@dataclass(frozen=True, slots=True)
class Confinement:
    """Rules that must all pass, in the order of their stages."""

    rules: tuple[Rule, ...]
    required: bool = False
    """Whether the model must give the parameter."""
    scoping: bool = False
    """Whether it has a scoping rule that cannot be passed by leaving the parameter out."""
    split: str | None = None
    """The separator, if a string is a list."""
    json: bool = False
    """Whether a string is JSON."""

    @property
    def uses(self) -> frozenset[str]:
        return frozenset(name for rule in self.rules for name in rule.uses)


ABSENT = Confinement((NEVER,))


def joined(confinements: Iterable[Confinement]) -> tuple[Confinement, ...]:
    """One parameter's confinements, as few as can be, so that `except` sees what another's `under` has resolved."""
    by_decoding: dict[tuple[str | None, bool], Confinement] = {}
    for each in confinements:
        if other := by_decoding.get((each.split, each.json)):
            each = replace(
                each,
                rules=_in_order([*other.rules, *each.rules]),
                required=other.required or each.required,
                scoping=other.scoping or each.scoping,
            )
        by_decoding[each.split, each.json] = each
    return tuple(by_decoding.values())


def _in_order(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    return tuple(sorted(rules, key=lambda rule: rule.stage))


def _confinement(node: Node) -> Confinement:
    if isinstance(node.value, str) and not node.empty:
        _NEVER.read(node)
        return ABSENT
    if "never" in node.members:
        raise node.error("never stands alone, in place of the rules: write `NAME: never`")
    given = _RECORD.read(node)
    rules = _in_order(given[key] for key in RULES if key in given)
    if not rules:
        raise node.error(f"needs a rule: never, or any of {', '.join(RULES)}")
    if rules[0].stage is Stage.APPEND:
        raise node.error("append needs a check beside it, such as fits, since a second qualifier may widen a search")
    if given.get("split") == "" or ("split" in given and given.get("json")):
        raise node.error("split takes the separator of a list, and does not go with json")
    scoping = any(rule.scoping for rule in rules)
    required = given.get("required", scoping)
    return Confinement(rules, required, scoping and required, given.get("split"), given.get("json", False))


_NEVER = choice("never")
_RECORD = record(
    {
        **RULES,
        "required": FLAG.about("Whether the model must give it. By default it must if there is a scoping rule."),
        "split": TEXT.about("A separator. A string is then judged as the list that it separates."),
        "json": FLAG.about("Whether a string is judged as the JSON that it spells."),
    }
)
CONFINEMENT = Shape({"anyOf": [_NEVER.schema, _RECORD.schema]}, _confinement).named("confinement")
