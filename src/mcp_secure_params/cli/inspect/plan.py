"""Chooses the rules of a draft: one for each parameter that can reach further, and none where a tool stays closed."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from mcp_secure_params.cli.inspect.findings import Findings
from mcp_secure_params.cli.inspect.names import FreeForm, ScopeKind
from mcp_secure_params.cli.inspect.parameters import ModelParameter
from mcp_secure_params.cli.inspect.standing import ToolStanding, ToolState
from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema.editor import SchemaEditor
from mcp_secure_params.core.schema.sloppy import set_aside

# A name is a key in YAML, which has at most 1,024 characters even once it is escaped.
MAX_NAME_LENGTH = 128


class Treatment(Enum):
    """What a draft does with a parameter."""

    BIND = auto()
    BIND_SECRET = auto()
    ONE_OF = auto()
    UNDER = auto()
    SUBPATH = auto()
    URLS = auto()
    SQL = auto()
    NEVER = auto()
    REVIEWED = auto()


_BOUNDS = (Treatment.ONE_OF, Treatment.UNDER, Treatment.URLS, Treatment.SQL)
_SCOPING = (Treatment.BIND, *_BOUNDS)
# No general rule bounds the other kinds, so they are `never`.
_TREATMENT_OF: dict[ScopeKind | FreeForm | None, Treatment] = {
    ScopeKind.TENANT: Treatment.ONE_OF,
    ScopeKind.COORDINATE: Treatment.ONE_OF,
    FreeForm.ID: Treatment.ONE_OF,
    FreeForm.PATH: Treatment.UNDER,
    FreeForm.URL: Treatment.URLS,
    FreeForm.SQL: Treatment.SQL,
}


@dataclass(frozen=True, slots=True)
class PlannedRule:
    """Two are equal if they would be written alike."""

    name: str
    treatment: Treatment
    parameter: ModelParameter = field(compare=False)
    optional: bool = False
    """Whether the model may leave the parameter out, although it has a scoping rule."""


@dataclass(slots=True)
class DraftPlan:
    """The rules of a draft, and its tools."""

    shared: list[PlannedRule] = field(default_factory=list)
    """The rules on which all the tools that have their parameter agree."""
    tools: dict[str, list[PlannedRule]] = field(default_factory=dict)
    """The tools to offer, each with its other rules."""
    closed: dict[str, str] = field(default_factory=dict)
    """The other tools, each with the reason."""


def plan_for(found: Findings) -> DraftPlan:
    plan = DraftPlan()
    pins = {
        each.name: Treatment.BIND_SECRET if each.kind is ScopeKind.CREDENTIAL else Treatment.BIND
        for each in found.proposed
    }
    # By top-level parameter, since a rule on a part of one must suit every tool that has the whole.
    variants: dict[str, dict[str, list[PlannedRule]]] = {}
    for tool in found.tools:
        rules = _rules_for(tool, pins)
        if why := found.unsafe.get(tool.name) or _why_closed(tool, rules):
            plan.closed[tool.name] = why
            continue
        plan.tools[tool.name] = []
        for rule in (rule for rule in rules if _is_writable(rule.name)):  # `reviewed` makes the others `never`
            variants.setdefault(rule.parameter.keys[0], {}).setdefault(tool.name, []).append(rule)
    for by_tool in variants.values():
        first, *others = by_tool.values()
        if all(each == first for each in others):
            plan.shared += first
        else:
            for name, rules in by_tool.items():
                plan.tools[name] += rules
    return plan


def _rules_for(tool: ToolStanding, pins: dict[str, Treatment]) -> list[PlannedRule]:
    is_open = tool.state is ToolState.OPEN
    is_pinned = bool(tool.bound or tool.host) or any(pins.get(name) is Treatment.BIND for name in tool.model)
    rules: list[PlannedRule] = []
    for name in tool.model:
        inside = [each for each in tool.parameters if each.keys[0] == name]
        reaching = [each for each in inside if is_open and each in tool.reaching]
        whole = replace(inside[-1], keys=(name,), required=any(each.required for each in inside))
        if name in pins:
            rules.append(PlannedRule(name, pins[name], whole))
        elif not reaching:
            rules.append(PlannedRule(name, Treatment.REVIEWED, whole))
        elif _can_each_have_a_rule(inside, tool):
            for each in inside:
                treatment = _TREATMENT_OF.get(each.kind, Treatment.NEVER) if each in reaching else Treatment.REVIEWED
                # Beside a pin, a path is most likely one inside what is pinned.
                treatment = Treatment.SUBPATH if treatment is Treatment.UNDER and is_pinned else treatment
                rules.append(PlannedRule(each.name, treatment, each))
        else:
            rules.append(PlannedRule(name, Treatment.NEVER, replace(whole, kind=FreeForm.ANYTHING)))

    return _with_optional_ids(rules)


def _with_optional_ids(rules: list[PlannedRule]) -> list[PlannedRule]:
    """A scoping rule makes its parameter required, since a tool may take its absence for "all".

    That is unlikely where the tool requires another id, and so acts on one thing.
    """
    bounded = [each for each in rules if each.treatment in _BOUNDS]
    if not any(each.parameter.required and _is_writable(each.name) for each in bounded):
        return rules
    optional = [each for each in bounded if not each.parameter.required and isinstance(each.parameter.kind, FreeForm)]
    return [replace(each, optional=each in optional) for each in rules]


def _can_each_have_a_rule(parameters: list[ModelParameter], tool: ToolStanding) -> bool:
    """Whether the engine can follow the way to each of the parameters, which share their first key."""
    if all(len(each.keys) == 1 for each in parameters):
        return True
    if any(other.name.startswith(f"{each.name}.") for each in parameters for other in parameters):
        return False  # an object that takes more than its properties
    try:
        editor = SchemaEditor(set_aside(tool.definition["inputSchema"], strict=()))
        return all(editor.find(each.name) for each in parameters)
    except SchemaError:
        return False


def _why_closed(tool: ToolStanding, rules: list[PlannedRule]) -> str:
    if tool.state is ToolState.CLOSED:
        return tool.why
    if not _is_writable(tool.name):
        return "a policy cannot spell its name"
    for rule in rules:
        if rule.parameter.required and (rule.treatment is Treatment.NEVER or not _is_writable(rule.name)):
            return f"it requires {rule.name} ({rule.parameter.kind or 'an odd name'}), which no simple rule bounds"
    return "" if tool.in_scope or _gives_scope(rules) else "it has nothing to pin or confine"


def _gives_scope(rules: Collection[PlannedRule]) -> bool:
    return any(rule.treatment in _SCOPING and _is_writable(rule.name) for rule in rules)


def _is_writable(name: str) -> bool:
    """Whether a policy would read `name` as itself, and not as a pattern or a variable."""
    is_plain = name.isprintable() and name == name.strip() and not any(sign in name for sign in ("*", "${", "<"))
    return is_plain and 0 < len(name) <= MAX_NAME_LENGTH
