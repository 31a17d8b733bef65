"""Puts a server's policy together from where it is written: beside the server, in a file, and in a profile."""

import graphlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcp_secure_params.config import profiles
from mcp_secure_params.config.policy import POLICY_FIELDS, POLICY_FILE, policy_of, policy_of_file
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import PATH, Shape, nearest, record
from mcp_secure_params.core.notation.variables import value_references
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.suggestions import suggestion
from mcp_secure_params.policy.policy import Policy, Rules
from mcp_secure_params.policy.sources import Host, Source

LAYERED_FIELDS: dict[str, Shape[Any]] = {
    **POLICY_FIELDS,
    "policy": PATH.about("A file with more of these keys. Its rules must pass as well."),
}
_LAYERED = record(LAYERED_FIELDS)


def read_policy(node: Node, below: Node | None = None, *, host_gives_needs: bool = False) -> Policy:
    """The policy that flags or Python data give. Raises SettingsError.

    `below` stands in for a policy file. With `host_gives_needs`, what a profile needs and nothing gives is exposed.
    """
    return layered_policy(_LAYERED.read(node), node, below, host_gives_needs=host_gives_needs)


def layered_policy(given: Json, node: Node, below: Node | None = None, *, host_gives_needs: bool = False) -> Policy:
    """The policy of a record that has `LAYERED_FIELDS`."""
    policy = _with_named_profile(policy_of(given, node), given, node)
    if below := _document(given["policy"]) if "policy" in given else below:
        in_file = POLICY_FILE.read(below)
        policy = _above(_with_named_profile(policy_of_file(in_file, below), in_file, below), policy, node)
    if policy.profile and host_gives_needs:
        pins = dict.fromkeys(profiles.missing_needs(policy.profile, policy), Host())
        policy = replace(policy, rules=policy.rules.with_rules(Rules(pins)))
    if policy.profile:
        profiles.check_needs(policy.profile, policy)
    whole = policy.profile.with_policy(policy) if policy.profile else policy
    for layer in filter(None, (node, below)):
        _check_references(layer, whole)
    for own in ({}, *(rules.pins for rules in whole.tools.values())):
        _check_cycles({**whole.sources, **own}, node)
    return policy


def _document(path: Path) -> Node:
    from mcp_secure_params.config.document import read_document  # YAML is slow to import, and flags do without

    return read_document(path)


def _with_named_profile(policy: Policy, given: Json, node: Node) -> Policy:
    if (name := given.get("profile")) is None:
        return policy
    if name == "none":
        return replace(policy, finds_profile=False)
    if name not in profiles.names():
        raise node.error(f"there is no profile {quote(name)}; {nearest(name, [*profiles.names(), 'none'])}")
    return replace(policy, profile=profiles.load(name))


def _above(file: Policy, own: Policy, node: Node) -> Policy:
    """The policy of a file with the user's `own` rules. A copy of a profile takes the place of that profile."""
    if file.made_for:
        if own.profile:
            raise node.error("the policy file is a profile already, so no other can be chosen")
        return replace(own, profile=file)
    for name in sorted(own.sources.keys() & file.sources.keys()):
        raise node.error(f"{quote(name)} has a source in the policy file too; keep one of them")
    beside = [(own.rules, file.rules), *((rules, file.rules_for(tool)) for tool, rules in own.tools.items())]
    for own_rules, file_rules in beside:
        for name in sorted(own_rules.confine.keys() & file_rules.pins.keys()):
            raise node.error(f"{quote(name)} is pinned in the policy file, so it cannot be confined here")
    return file.with_policy(own)


def _check_references(layer: Node, policy: Policy) -> None:
    for key, _, member in layer.entries():
        if key == "tools" and isinstance(member.value, dict):
            for tool, _, rules in member.entries():
                _check_known(rules, {*policy.sources, *policy.rules_for(tool).pins})
        elif not key.startswith("x-"):
            _check_known(member, policy.sources)


def _check_known(node: Node, known: Collection[str]) -> None:
    for name, place in value_references(node):
        if name not in known:
            advice = suggestion(name, known) or "; for one that the host supplies, use `values: {NAME: {host: true}}`"
            raise place.error(f"no value {quote(name)} is under bind, expose or values{advice}")


def _check_cycles(sources: Mapping[str, Source], node: Node) -> None:
    try:
        graphlib.TopologicalSorter({name: source.uses for name, source in sources.items()}).prepare()
    except graphlib.CycleError as error:
        raise node.error(f"the value {quote(error.args[1][0])} is made of itself") from None
