"""Prepares a tool's `inputSchema` for `compile_tool`, which knows only top-level pins."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.schema import Schema, declared_names, split
from mcp_secure_params.core.schema.editor import SchemaEditor
from mcp_secure_params.policy.confinement import ABSENT, Confinement
from mcp_secure_params.policy.judging import ConfinedParameter
from mcp_secure_params.policy.paths import ParameterPath
from mcp_secure_params.policy.policy import Rules
from mcp_secure_params.policy.rules.never import NEVER
from mcp_secure_params.policy.showing import show


@dataclass(slots=True)
class Rewritten:
    """A schema with its bounds shown, its `never` parameters gone, and its nested pins moved to the top."""

    schema: Schema
    nested_pins: dict[str, ParameterPath] = field(default_factory=dict)
    confined: list[ConfinedParameter] = field(default_factory=list)
    impossible: list[str] = field(default_factory=list)
    """The `never` parameters that the tool requires."""


def rewrite(schema: Schema, rules: Rules, *, observe: bool) -> Rewritten:
    """Raises SchemaError. Under `observe`, the model is shown nothing of the confinements."""
    names = declared_names(schema)
    _check_look_alikes(names, rules)
    nested = [name for name in rules.pins if name not in names and _may_reach(name, names)]
    if not (nested or rules.reviewed is not None or any(_may_reach(name, names) for name in rules.confine)):
        return Rewritten(schema)

    editor, rewritten = SchemaEditor(schema), Rewritten(schema)
    # All are found before any is changed, since a path may not cross a bound that was shown.
    pinned = {name: place for name in nested if (place := editor.find(name))}
    confine = {**dict.fromkeys(_unreviewed(editor, rules), (ABSENT,)), **rules.confine}
    confined = {name: place for name in confine if name not in rules.pins and (place := editor.find(name))}
    never = [name for name in confined if _is_never(confine[name])]
    paths = {
        name: ParameterPath.to(name, place, allows_extras=rules.reviewed is None)
        for name, place in (pinned | confined).items()
    }
    for name, place in confined.items():
        types, default = ({}, None) if name in never else (editor.types_of(place), editor.default_of(place))
        rewritten.confined += [ConfinedParameter(paths[name], each, types, default) for each in confine[name]]
    for parameter in () if observe else rewritten.confined:
        show(parameter.confinement, confined[parameter.path.name], editor)
    for name, place in pinned.items():
        rewritten.nested_pins[name] = paths[name]
        if rules.pins[name].required:
            editor.require_lists(place)  # an empty one would have no item to carry the value
        editor.hoist(place, name)
    for name in never:
        if not observe and len(confined[name].steps) > 1:
            editor.hoist(confined[name], name)
    rewritten.schema = editor.schema()
    if never:
        rest, gone = split(rewritten.schema, declared_names(rewritten.schema).intersection(never))
        rewritten.impossible = gone.get("required", [])
        rewritten.schema = rewritten.schema if observe else rest
    return rewritten


def _may_reach(ruled: str, names: Collection[str]) -> bool:
    return ruled in names or ("." in ruled and any(ruled.startswith(f"{name}.") for name in names))


def _is_never(confinements: tuple[Confinement, ...]) -> bool:
    return any(NEVER in each.rules for each in confinements)


def _check_look_alikes(names: Collection[str], rules: Rules) -> None:
    """A parameter that is spelt nearly like a confined one is most likely the same thing, left free."""
    if rules.reviewed is not None:
        return  # then it is `never`
    confined = {fold(name): name for name in rules.confine}
    for name in names:
        if name not in rules.confine and name not in rules.pins and (twin := confined.get(fold(name))):
            raise SchemaError(f"its parameter {quote(name)} is a look-alike of {quote(twin)}")


def _unreviewed(editor: SchemaEditor, rules: Rules) -> Iterator[str]:
    """The parameters without a rule that `reviewed` does not list. One that it lists is reviewed with all it holds."""
    if rules.reviewed is None:
        return
    known = {*rules.reviewed, *rules.pins, *rules.confine}
    pending = sorted(editor.names)
    for name in pending:
        if name in known:
            continue
        place = editor.find(name) if any(each.startswith(f"{name}.") for each in known) else None
        if inner := editor.names_in(place) if place else []:
            pending += [f"{name}.{each}" for each in inner]
        else:
            yield name
