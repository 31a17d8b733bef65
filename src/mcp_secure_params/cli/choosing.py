"""Which servers `inspect` and `call` are pointed at, under which rules, and as which caller."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Annotated

from cyclopts import App as CommandLine
from cyclopts import CycloptsError, Parameter

from mcp_secure_params.cli.arguments import (
    Directory,
    Headers,
    JsonText,
    Name,
    UsageError,
    parse_headers,
    parse_object,
    refuse_variable,
)
from mcp_secure_params.cli.hosts import Entry, HostFile, file_named_by, target_of
from mcp_secure_params.cli.proxy import proxy, settings_from_flags, settings_reader
from mcp_secure_params.cli.rule_options import NO_RULES, RuleOptions
from mcp_secure_params.cli.wrap.launcher import is_installation
from mcp_secure_params.cli.wrap.proxy_line import ProxyLine
from mcp_secure_params.config.loader import load_settings
from mcp_secure_params.config.policy import POLICY_FIELDS
from mcp_secure_params.config.settings import ServerSettings, Settings
from mcp_secure_params.core.protocol import without
from mcp_secure_params.policy.caller import ANONYMOUS, Caller
from mcp_secure_params.transport.targets import Command, Target

# A JSON file is the proxy's own if a server has one of these keys. Hosts use the others too.
_OUR_KEYS = {"app", "policy", *POLICY_FIELDS} - {"tools", "includeTools", "excludeTools", "disabledTools"}
# These start the proxy on this machine. Behind another launcher, such as docker, its server is not ours to start.
_LOCAL_LAUNCHERS = ("uvx", "uv", "pipx")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """The options that say which server is meant, and who asks."""

    config: Annotated[Path | None, Parameter(metavar="FILE")] = None
    """Take the servers and their rules from the proxy's config file."""
    server: Name = None
    """Only this server of the file."""
    project: Directory = None
    """Only the entries of this project in ~/.claude.json, or of "none"."""
    header: Headers = ()
    """Send this header to a server at a URL. With the proxy's file, it is a header of the caller's request."""
    claims: JsonText = None
    """With the proxy's file: act as a caller whose token has these claims. No issuer is contacted."""


NO_OPTIONS = ServerOptions()


@dataclass(frozen=True, slots=True)
class ChosenServer:
    """One server of a proxy's `settings`, and the caller who uses it."""

    server: ServerSettings
    settings: Settings
    caller: Caller = ANONYMOUS
    headers: Mapping[str, str] | None = None
    """Those of the caller's request, by their names in lower case."""


def file_of(words: Sequence[str], options: ServerOptions) -> Path | HostFile | None:
    """The path of the proxy's file, or a host's file, or None if `words` are a URL or a command."""
    if options.config:
        if words:
            raise UsageError("--config names the servers; give no other file, URL or command")
        return options.config
    path = Path(words[0]).expanduser() if len(words) == 1 and "://" not in words[0] else None
    is_json = path and path.suffix.lower() in (".json", ".jsonc")
    if path and (path.suffix.lower() in (".yaml", ".yml") or (is_json and options.claims)):
        return path
    if options.claims:
        raise UsageError("--claims needs the proxy's config file, with its auth")
    file = file_named_by(words, () if is_json else options.header, options.server, options.project)
    if file and is_json and any(_OUR_KEYS & entry.node.members.keys() for entry in file.entries(None, None)):
        return file.path
    if file and options.header:
        raise UsageError("--header needs a URL; a server in a host's file has its headers there")
    return file


def in_config(path: Path, options: ServerOptions, rules: RuleOptions) -> list[ChosenServer]:
    """The servers of the proxy's file. Its `auth` only says that callers have claims, and is never used to get any."""
    if rules != NO_RULES or options.project:
        raise UsageError("with the proxy's config file, the servers and their rules go in the file")
    settings = load_settings(path, only=options.server)
    caller = ANONYMOUS
    if options.claims:
        if settings.auth is None:
            raise UsageError(f"{path} has no auth, so its callers have no claims")
        refuse_variable(options.claims, "--claims")
        claims = parse_object(options.claims, "--claims")
        caller = Caller(str(claims.get("sub") or "caller"), claims)
    headers = {name.lower(): value for name, value in parse_headers(options.header).items()}
    return [replace(each, caller=caller, headers=headers or None) for each in _servers_of(settings)]


def by_flags(target: Target, rules: RuleOptions) -> ChosenServer:
    return only_one(_servers_of(settings_from_flags(target, rules)))


def only_one(servers: list[ChosenServer]) -> ChosenServer:
    first, *others = servers
    if others:
        raise UsageError(f"there are several servers; choose with --server {'|'.join(first.settings.servers)}")
    return first


def behind(entry: Entry, rules: RuleOptions) -> ChosenServer:
    """The server of a host's entry. If the entry starts the proxy, it is the one behind it, with the proxy's rules."""
    target = target_of(entry)
    line = ProxyLine.parse(list(target.argv)) if isinstance(target, Command) else None
    if line is None or not (is_installation(line.launcher) or PurePath(line.launcher[0]).stem in _LOCAL_LAUNCHERS):
        return by_flags(target, rules)
    assert isinstance(target, Command)
    added = replace(rules, policy=rules.policy and os.path.abspath(rules.policy)).flags()
    words = line.with_options(added).words()[len(line.launcher) + 1 :]
    try:
        with _in_surroundings_of(target):
            chosen = only_one(_servers_of(_settings_of_proxy(words)))
    except (CycloptsError, UsageError, OSError) as error:
        raise entry.node.error(f"its proxy would not start: {' '.join(str(error).split())}") from None
    if not isinstance(inner := chosen.server.target, Command):
        return chosen
    secrets = [name for _, source in chosen.server.policy.all_sources() if source.secret for name in source.variables]
    env = without(dict(target.env), *secrets, *inner.withheld) | dict(inner.env)
    return replace(chosen, server=replace(chosen.server, target=replace(inner, env=env, cwd=inner.cwd or target.cwd)))


def _servers_of(settings: Settings) -> list[ChosenServer]:
    return [ChosenServer(server, settings) for server in settings.servers.values()]


def _settings_of_proxy(words: list[str]) -> Settings:
    """What the `proxy` command makes of `words`."""
    command_line = CommandLine(
        default_command=proxy, default_parameter=Parameter(negative=()), help_flags=(), version_flags=()
    )
    _, given, _ = command_line.parse_args(words, exit_on_error=False, print_error=False)
    given.apply_defaults()
    return settings_reader(given.args, **given.kwargs)()


@contextmanager
def _in_surroundings_of(command: Command) -> Iterator[None]:
    """Have the folder and the variables that `command` would have. Nothing inside may wait, since tasks share both."""
    before = dict(os.environ)
    try:
        os.environ.update(command.env)
        with chdir(command.cwd or "."):
            yield
    finally:
        for name in command.env.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)
