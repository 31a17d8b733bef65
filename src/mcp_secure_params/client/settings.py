"""The policy that a client's arguments spell. Whatever the host would supply, the client's bindings do."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from mcp_secure_params.config import profiles
from mcp_secure_params.config.layers import read_policy
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.notation.node import node_of
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.doors import SIDE_DOORS
from mcp_secure_params.policy.policy import Policy, Rules
from mcp_secure_params.policy.sources import Host

PolicyArgument = str | os.PathLike[str] | Mapping[str, Any]


def client_policy(policy: PolicyArgument | None, pins: Mapping[str, bool], options: Json) -> Policy:
    """`pins` says of each name whether it is bound as a secret. Raises SettingsError."""
    # The application reads resources and prompts itself, and not the model, so no door is closed to it.
    given = {"expose": {name: {"secret": secret} for name, secret in pins.items()}, "allow": SIDE_DOORS, **options}
    if isinstance(policy, str | os.PathLike):
        given["policy"] = os.fspath(policy).replace("${", "$${")
    elif not isinstance(policy, Mapping | None):
        raise TypeError(f"policy= takes the path of a file or a mapping, not a {type(policy).__name__}")
    below = node_of(policy, "policy") if isinstance(policy, Mapping) else None
    read = read_policy(node_of(given), below, host_gives_needs=True)
    of_requests = [name for name, source in read.all_sources() if source.from_caller and not source.from_host]
    if name := read.value_that_needs_token() or next(iter(of_requests), None):
        raise SettingsError(f"{quote(name)} needs a caller's token or request, which only the proxy has")
    return read


def with_bound_needs(policy: Policy, bound: Collection[str], server: str, tools: Collection[str]) -> Policy:
    """`policy` with a pin for each of the `bound` names that a profile for this server needs."""
    if policy.profile or not policy.finds_profile or not bound:
        return policy
    needs = {name for profile in profiles.fitting(server, tools) for name in profiles.made_for(profile).needs}
    pins = dict.fromkeys(needs.intersection(bound).difference(policy.sources), Host())
    return replace(policy, rules=policy.rules.with_rules(Rules(pins)))
