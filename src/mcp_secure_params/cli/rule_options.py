"""The flags that give one server's policy, for every command that takes one."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from mcp_secure_params.cli.arguments import PLACEHOLDER, UsageError, from_environment, refuse_unexpanded, repeated
from mcp_secure_params.config.layers import read_policy
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.notation.node import node_of
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.policy import Policy

_BOOLEANS = {"true": True, "false": False}


@Parameter(name="*", negative="")
@dataclass(frozen=True, kw_only=True)
class RuleOptions:
    """The options that describe one server's rules."""

    bind: Annotated[list[str], repeated("NAME=VALUE")] = field(default_factory=list)
    """The proxy supplies this parameter, and it is in neither schema."""
    bind_secret: Annotated[list[str], repeated("NAME=ENVVAR")] = field(default_factory=list)
    """The same, read from the environment and masked everywhere."""
    expose: Annotated[list[str], repeated("NAME")] = field(default_factory=list)
    """The host supplies this parameter, in secureArguments."""
    one_of: Annotated[list[str], repeated("NAME=A,B")] = field(default_factory=list)
    """The model must choose this parameter from these values."""
    under: Annotated[list[str], repeated("NAME=DIR")] = field(default_factory=list)
    """This parameter must be a path inside this folder."""
    urls: Annotated[list[str], repeated("NAME=PREFIX")] = field(default_factory=list)
    """This parameter must be a URL under this one."""
    only: Annotated[list[str], repeated("TOOL")] = field(default_factory=list)
    """Offer just these tools."""
    hide: Annotated[list[str], repeated("TOOL")] = field(default_factory=list)
    """This tool is neither listed nor callable."""
    free: Annotated[list[str], repeated("TOOL")] = field(default_factory=list)
    """This tool needs no scope."""
    read_only: bool = False
    """Offer just the tools that the server marks as read-only."""
    allow: Annotated[list[Literal["tools", "resources", "prompts", "completions", "all"]], repeated("FEATURE")] = field(
        default_factory=list
    )
    """Open what no rule covers."""
    policy: Annotated[str | None, Parameter(metavar="FILE")] = None
    """Apply the rules in this file as well."""
    profile: Annotated[str | None, Parameter(metavar="NAME")] = None
    """Apply this profile, or none. By default one that fits the server applies."""
    shared: bool = False
    """The server keeps no state, so callers may share a session with it."""
    on_collision: Literal["reject", "discard"] | None = None
    """When the model sets a secure parameter: refuse the call (the default), or run it without the model's value."""

    def flags(self) -> list[tuple[str, ...]]:
        """Each flag as it was given, with its value unless it is a switch."""
        flags: list[tuple[str, ...]] = []
        for option in fields(self):
            flag, given = f"--{option.name.replace('_', '-')}", getattr(self, option.name)
            values = given if isinstance(given, list) else [given] if given else []
            flags += [(flag,) if value is True else (flag, value) for value in values]
        return flags

    def names(self) -> list[str]:
        """The ruled parameters. Raises UsageError for a rule that is malformed, or is a second one for its name."""
        pinned = [*pairs(self.bind, "--bind NAME=VALUE"), *pairs(self.bind_secret, "--bind-secret NAME=ENVVAR")]
        names = [*(name for name, _ in pinned), *self.expose, *self._confine()]
        for name in names:
            if "=" in name or not name:
                raise UsageError("--expose takes a name alone; to give the value too, use --bind NAME=VALUE")
            if names.count(name) > 1:
                raise UsageError(f"there are two rules for {quote(name)}; keep one")
        return names

    def to_policy(self) -> Policy:
        """The policy that the flags spell, read as a file's would be. Raises UsageError or SettingsError."""
        self.names()
        for flag, *value in self.flags():
            for text in value:
                refuse_unexpanded(text.partition("=")[2] or text, flag)
        bind: Json = dict(pairs(self.bind, "--bind"))
        for name, variable in pairs(self.bind_secret, "--bind-secret"):
            from_environment(variable, f"--bind-secret {name}=")
            bind[name] = {"env": variable}
        given: Json = {option.name: getattr(self, option.name) for option in fields(self)}
        for spelt_otherwise in ("bind_secret", "one_of", "under", "urls"):
            del given[spelt_otherwise]
        given |= {"bind": bind, "confine": self._confine(), "policy": self.policy and Path(self.policy)}
        return read_policy(node_of({key: value for key, value in given.items() if value}))

    def _confine(self) -> dict[str, dict[str, Any]]:
        confine: dict[str, dict[str, Any]] = {}
        for name, choices in pairs(self.one_of, "--one-of NAME=A,B"):
            listed = [_BOOLEANS.get(each, each) for each in map(str.strip, choices.split(","))]
            confine.setdefault(name, {}).setdefault("one_of", []).extend(listed)
        for name, prefix in pairs(self.urls, "--urls NAME=PREFIX"):
            confine.setdefault(name, {}).setdefault("urls", []).append(prefix)
        for name, folder in pairs(self.under, "--under NAME=DIR"):
            if confine.setdefault(name, {}).setdefault("under", folder) != folder:
                raise UsageError(f"there are two folders for {quote(name)}; keep one")
        return confine


NO_RULES = RuleOptions()


def pairs(options: list[str], usage: str) -> list[tuple[str, str]]:
    """The two sides of each `NAME=VALUE`."""
    split = [(name.strip(), value) for name, _, value in (option.partition("=") for option in options)]
    # An unset shell variable leaves an empty value, which many servers read as "all".
    if not all(name and value for name, value in split):
        raise UsageError(f"write {usage}, with neither part empty")
    for name in (name for name, value in split if value == PLACEHOLDER):
        flag = f"{usage.split()[0]} {name}={PLACEHOLDER}"
        raise UsageError(f"{flag} still has the placeholder; replace {PLACEHOLDER} with the real value")
    return split
