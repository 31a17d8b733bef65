"""Judges a policy against a server's tools before it is enforced. A misspelt rule would leave the real thing open."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from mcp_secure_params.core.errors import SchemaError, SettingsError
from mcp_secure_params.core.listings import parameter_names
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import Json, object_at
from mcp_secure_params.core.schema.editor import SchemaEditor
from mcp_secure_params.core.schema.sloppy import set_aside
from mcp_secure_params.core.suggestions import suggestion
from mcp_secure_params.policy.engine import Closure, Engine, Verdict
from mcp_secure_params.policy.policy import Rules
from mcp_secure_params.policy.prompts import as_tool


def check_names(engine: Engine, server: str, tools: Mapping[str, Json], prompts: Mapping[str, Json]) -> None:
    """Raise SettingsError for a name in the user's own rules that `server` does not have. A profile's may miss."""
    policy = engine.written
    lists = {"only": frozenset().union(*policy.only), "hide": policy.hide, "free": policy.free, "tools": policy.tools}
    for key, names in lists.items():
        for name in sorted(name for name in names if name not in tools and (key == "tools" or "*" not in name)):
            raise policy.mistake((key, name), f"{server} has no tool {quote(name)}{suggestion(name, tools)}")
    for name in sorted(name for name in policy.prompts if name not in prompts and "*" not in name):
        raise policy.mistake(("prompts", name), f"{server} has no prompt {quote(name)}{suggestion(name, prompts)}")

    needs = engine.policy.made_for.needs if engine.policy.made_for else ()
    everything = [*tools.values(), *map(as_tool, prompts.values())]
    for tool, rules in ((None, policy.rules), *policy.tools.items()):
        keys, definitions = ((), everything) if tool is None else (("tools", tool), [tools[tool]])
        for name in _ruled(rules):
            if name not in needs and not any(_has(each, name) for each in definitions):
                whose = f"no tool of {server} has a" if tool is None else f"the tool {quote(tool)} has no"
                near = suggestion(name, {each for listed in definitions for each in _names_like(name, listed)})
                raise policy.mistake((*keys, name), f"{whose} parameter {quote(name)}{near}")
        for name, lookup, arguments in _lookups(rules):
            if lookup not in tools:
                cause = f"{server} has no tool {quote(lookup)}{suggestion(lookup, tools)}"
                raise policy.mistake((*keys, name), cause)
            for argument in sorted(set(arguments) - (names := parameter_names(tools[lookup]))):
                cause = f"the tool {quote(lookup)} has no parameter {quote(argument)}{suggestion(argument, names)}"
                raise policy.mistake((*keys, name), f"{cause}. Name its parameter for the id under `as`")


def check_values(verdicts: Iterable[Verdict]) -> None:
    """Raise SettingsError for a bound value that does not fit a tool."""
    for verdict in verdicts:
        if verdict.closure is Closure.MISFIT:
            raise SettingsError(f"{verdict.problem} in the tool {quote(verdict.name)}")


def check_effect(engine: Engine, verdicts: Collection[Verdict]) -> None:
    """Raise SettingsError for a rule that applies only to tools which had to be hidden. That is safe, but not meant."""
    policy = engine.written
    for tool, rules in ((None, policy.rules), *policy.tools.items()):
        for name in _ruled(rules):
            concerned = [each for each in verdicts if tool in (None, each.name) and _has(each.listed, name)]
            if concerned and all(each.closure is Closure.UNSAFE for each in concerned):
                first = concerned[0]
                raise SettingsError(
                    f"the rule for {quote(name)} applies to no tool: {quote(first.name)} is hidden, as {first.problem}"
                )


def _ruled(rules: Rules) -> list[str]:
    return sorted({*rules.pins, *rules.confine})


def _lookups(rules: Rules) -> Iterator[tuple[str, str, Collection[str]]]:
    """Each confined parameter with a tool that its rules call, and the arguments that they give."""
    for name, confinements in rules.confine.items():
        for rule in (rule for each in confinements for rule in each.rules):
            yield from ((name, *lookup) for lookup in rule.looks_up(name.rpartition(".")[2]).items())


def _has(listed: Json, name: str) -> bool:
    names = parameter_names(listed)
    if name in names or not any(name.startswith(f"{each}.") for each in names):
        return name in names
    try:
        return _editor(listed).find(name) is not None
    except SchemaError:
        return True  # the tool is hidden, with the reason


def _names_like(name: str, listed: Json) -> Iterator[str]:
    """The tool's top-level parameters, and those beside the nested `name`."""
    yield from parameter_names(listed)
    holder = name.rpartition(".")[0]
    try:
        if holder and (place := (editor := _editor(listed)).find(holder)):
            yield from (f"{holder}.{each}" for each in editor.names_in(place))
    except SchemaError:
        return


def _editor(listed: Json) -> SchemaEditor:
    return SchemaEditor(set_aside(object_at(listed, "inputSchema"), strict=()))
