"""The profiles: policy files for popular servers, which lie beside this module."""

import functools
from collections.abc import Collection
from pathlib import Path

from mcp_secure_params.config.policy import POLICY_FILE, policy_of_file
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.names import quote
from mcp_secure_params.policy.policy import MadeFor, Policy, matches

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.yaml"))


def text(name: str) -> str:
    """The profile as it is written, with its comments."""
    return _path(name).read_text(encoding="utf-8")


@functools.cache
def load(name: str) -> Policy:
    from mcp_secure_params.config.document import read_document  # YAML is slow to import, and few servers need it

    root = read_document(_path(name))
    return policy_of_file(POLICY_FILE.read(root), root)


def made_for(profile: Policy) -> MadeFor:
    assert profile.made_for
    return profile.made_for


def fitting(server: str, tools: Collection[str]) -> list[Policy]:
    """The profiles for a server of this name that has some of their tools, the one that needs most values first."""
    candidates = [load(name) for name in names() if server and server in text(name)]
    found = [each for each in candidates if server in made_for(each).servers and _has_some(each, tools)]
    return sorted(found, key=lambda each: -len(made_for(each).needs))


def with_profile(policy: Policy, server: str, tools: Collection[str]) -> Policy:
    """`policy` with the profile that it names, or else with the one that fits. Raises SettingsError."""
    profile = policy.profile
    if profile is None and policy.finds_profile and policy.sources:
        meant = [each for each in fitting(server, tools) if not policy.sources.keys().isdisjoint(made_for(each).needs)]
        complete = (each for each in meant if not missing_needs(each, policy))
        profile = next(complete, meant[0] if meant else None)
    if profile is None:
        return policy
    check_needs(profile, policy)
    return profile.with_policy(policy)


def missing_needs(profile: Policy, policy: Policy) -> list[str]:
    return [name for name in made_for(profile).needs if name not in policy.sources and name not in profile.sources]


def check_needs(profile: Policy, policy: Policy) -> None:
    """Raise SettingsError unless each value that `profile` needs has a source."""
    if missing := missing_needs(profile, policy):
        raise SettingsError(
            f"the profile {made_for(profile).name} also needs {' and '.join(map(quote, missing))}: "
            f"add --bind {missing[0]}=VALUE or --expose {missing[0]}, or turn it off with --profile none"
        )


def _has_some(profile: Policy, tools: Collection[str]) -> bool:
    return any(all(matches(tool, patterns) for patterns in profile.only) for tool in tools)


def _path(name: str) -> Path:
    return _FOLDER / f"{name}.yaml"
