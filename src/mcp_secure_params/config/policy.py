"""Reads a policy from a node: a server's entry, a file of its own, flags or Python data."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

from mcp_secure_params.config.sources import BIND, EXPOSE, VALUES
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import FLAG, WORD, WORDS, Shape, choice, list_of, mapping_of, record
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.confinement import CONFINEMENT
from mcp_secure_params.policy.doors import SIDE_DOORS
from mcp_secure_params.policy.keep import KEEP
from mcp_secure_params.policy.policy import MadeFor, Policy, Rules
from mcp_secure_params.policy.requirement import REQUIREMENT
from mcp_secure_params.policy.templates import TEMPLATES

# Hosts have their own words for these two lists.
_ONLY_KEYS = ("only", "includeTools")
_HIDE_KEYS = ("hide", "disabledTools", "excludeTools")
_PARAMETER_KEYS = ("bind", "expose", "confine")


def _rules(given: Json, node: Node) -> Rules:
    for one, other in (*combinations(_PARAMETER_KEYS, 2), ("bind", "values"), ("expose", "values")):
        if both := sorted(given.get(one, {}).keys() & given.get(other, {}).keys()):
            raise node.error(f"{both[0]!r} is under both {one} and {other}; keep one of them")
    return Rules(
        pins={**given.get("bind", {}), **given.get("expose", {})},
        confine={name: (each,) for name, each in given.get("confine", {}).items()},
        keep=(given["keep"],) if "keep" in given else (),
        require=(given["require"],) if "require" in given else (),
        reviewed=frozenset(given["reviewed"]) if "reviewed" in given else None,
    )


def _tools(node: Node) -> dict[str, Rules] | tuple[str, ...]:
    """Rules by tool or, as Copilot writes it, the list of the tools to offer."""
    return WORDS.read(node) if isinstance(node.value, list) else _TOOLS.read(node)


_RULE_FIELDS: dict[str, Shape[Any]] = {
    "bind": BIND.about("Parameters that the policy supplies. A dotted name is a nested one."),
    "expose": EXPOSE.about("Parameters that the host supplies, in secureArguments."),
    "confine": mapping_of(CONFINEMENT).about("Bounds on parameters that the model chooses."),
    "require": REQUIREMENT.about("Claims that a caller must have, each with the values that will do."),
    "reviewed": WORDS.about("Parameters that need no rule. With this key, any other without one is `never`."),
}
_TOOLS = mapping_of(record({**_RULE_FIELDS, "keep": KEEP.about("What a result must show.")}).then(_rules))

POLICY_FIELDS: dict[str, Shape[Any]] = {
    **_RULE_FIELDS,
    "values": VALUES.about("Secure values that are no parameter, for use as ${value:NAME}."),
    "tools": Shape({"anyOf": [_TOOLS.schema, WORDS.schema]}, _tools).about("Rules for single tools, by name."),
    **dict.fromkeys(_ONLY_KEYS, WORDS.about("The only tools to offer. * stands for any text.")),
    **dict.fromkeys(_HIDE_KEYS, WORDS.about("Tools that are neither listed nor callable.")),
    "free": WORDS.about("Tools that need no scope."),
    "read_only": FLAG.about("Whether to offer only the tools that the server marks readOnlyHint."),
    "allow": list_of(choice("tools", *SIDE_DOORS, "all")).about("What to open, although no rule covers it."),
    "resources": TEMPLATES.about("Patterns of the URIs of the resources to open."),
    "prompts": WORDS.about("The prompts to open, with bind and confine on their arguments."),
    "observe": FLAG.about("Whether only to log what confine, keep and the scope would refuse."),
    "on_collision": choice("reject", "discard").about("What to do when the model sets a secure parameter."),
    "shared": FLAG.about("Whether the server keeps no state, so that callers may share a session with it."),
    "profile": WORD.about("The profile to apply, or none. By default one that fits the server applies."),
}
_MADE_FOR = record({"title": WORD, "servers": WORDS}, required=["servers"])
POLICY_FILE = record(
    {
        **POLICY_FIELDS,
        "made_for": _MADE_FOR.about("The servers that this profile is for, by the names that they give."),
        "needs": WORDS.about("The values that the user of this profile must give."),
    },
    ignored=["$schema"],
)


def policy_of(given: Json, node: Node) -> Policy:
    """The policy of a record that has `POLICY_FIELDS`, without the profile that it may name."""
    tools = given.get("tools", {})
    only = [given[key] for key in _ONLY_KEYS if key in given] + ([tools] if isinstance(tools, tuple) else [])
    return Policy(
        rules=_rules(given, node),
        tools=tools if isinstance(tools, dict) else {},
        values=given.get("values", {}),
        only=tuple(frozenset(names) for names in only if names != ("*",)),
        hide=frozenset(tool for key in _HIDE_KEYS for tool in given.get(key, ())),
        free=frozenset(given.get("free", ())),
        read_only=given.get("read_only", False),
        allow=frozenset(given.get("allow", ())),
        resources=given.get("resources", ()),
        prompts=frozenset(given.get("prompts", ())),
        observe=given.get("observe", False),
        on_collision=given.get("on_collision"),
        shared=given.get("shared", False),
        places=dict(_places(node)),
    )


def policy_of_file(given: Json, node: Node) -> Policy:
    """The policy of a `POLICY_FILE`, which may be a profile."""
    policy = policy_of(given, node)
    if "made_for" not in given and "needs" not in given:
        return policy
    about = given.get("made_for", {})
    servers = frozenset(about.get("servers", ()))
    return replace(policy, made_for=MadeFor(node.file.stem, about.get("title", ""), servers, given.get("needs", ())))


def _places(node: Node, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Where each name stands that only the live server can confirm: a parameter's, a tool's or a prompt's."""
    for key, member in node.members.items():
        kind = "only" if key in _ONLY_KEYS else "hide" if key in _HIDE_KEYS else key
        if kind not in (*_PARAMETER_KEYS, "only", "hide", "free", "prompts", "tools"):
            continue
        for name, place in _names(member):
            if place.line:
                where = (*keys, name) if kind in _PARAMETER_KEYS else (kind, name)
                yield where, f"{place.file}:{place.line}:{place.column}"
        for tool, rules in member.members.items() if kind == "tools" else ():
            yield from _places(rules, ("tools", tool))


def _names(node: Node) -> Iterator[tuple[str, Node]]:
    if isinstance(node.value, dict):
        return ((name, key) for name, key, _ in node.entries())
    return ((str(item.value), item) for item in node.items())
