"""The `proxy` command."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from mcp_secure_params.cli.arguments import UsageError, from_environment, parse_target, repeated, url_target
from mcp_secure_params.cli.rule_options import NO_RULES, RuleOptions, pairs
from mcp_secure_params.cli.serving import ON_STDIO, ServingOptions, run_proxy
from mcp_secure_params.config.settings import ServerSettings, Settings
from mcp_secure_params.transport.targets import App, Target


def proxy(
    *target: Annotated[str, Parameter(show=False)],
    rules: RuleOptions = NO_RULES,
    header: Annotated[list[str] | None, repeated("'NAME: VALUE'")] = None,
    header_env: Annotated[list[str] | None, repeated("NAME=ENVVAR")] = None,
    bearer_env: Annotated[str | None, Parameter(metavar="ENVVAR")] = None,
    url_env: Annotated[str | None, Parameter(metavar="ENVVAR")] = None,
    serving: ServingOptions = ON_STDIO,
    config: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    server: Annotated[str | None, Parameter(metavar="NAME")] = None,
) -> int:
    """Keep parameters of any MCP server out of the model's hands.

    Name the server at the end, as a URL or as `-- COMMAND [ARG...]`, or else give `--config`. For example:

        mcp-secure-params proxy --bind repo_path=./app -- uvx mcp-server-git

    Parameters
    ----------
    header
        Send this header to a server at a URL.
    header_env
        The same, read from the environment, where the list of processes does not show it.
    bearer_env
        Send the token in this environment variable as `Authorization: Bearer TOKEN`.
    url_env
        Read the server's URL from the environment, if it holds a credential.
    config
        Take the servers and their rules from this YAML or JSON file. SIGHUP reads it again.
    server
        Serve only this server of the file, over stdio unless --listen is given.
    """
    read = settings_reader(target, rules, header, header_env, bearer_env, url_env, serving, config, server)
    return run_proxy(read, serving)


def settings_reader(
    target: Sequence[str],
    rules: RuleOptions,
    header: list[str] | None,
    header_env: list[str] | None,
    bearer_env: str | None,
    url_env: str | None,
    serving: ServingOptions,
    config: Path | None,
    server: str | None,
) -> Callable[[], Settings]:
    """The function that reads the settings which the arguments of `proxy` give."""
    if config and (target or header or header_env or bearer_env or url_env or rules != NO_RULES):
        raise UsageError("with --config, the servers and their rules go in the file")
    if server and not config:
        raise UsageError("--server names a server of the file that --config gives")

    if url_env and target:
        raise UsageError("--url-env names the server; give no other URL or command")
    if config:
        return lambda: _from_file(config, server, serving.listen)

    secret_headers = [
        (name, from_environment(variable, f"--header-env {name}="))
        for name, variable in pairs(header_env or [], "--header-env NAME=ENVVAR")
    ]
    if bearer_env:
        secret_headers.append(("Authorization", f"Bearer {from_environment(bearer_env, '--bearer-env')}"))
    where = (
        url_target(from_environment(url_env, "--url-env"), header or (), secret_headers)
        if url_env
        else parse_target(target, header or (), secret_headers)
    )
    return lambda: settings_from_flags(where, rules)


def settings_from_flags(target: Target | App, options: RuleOptions) -> Settings:
    server = ServerSettings("default", target, options.to_policy())
    return Settings({server.name: server})


def _from_file(path: Path, server: str | None, listen: str | None) -> Settings:
    from mcp_secure_params.config.loader import load_settings

    settings = load_settings(path, only=server)
    if server and not listen:
        # The file may also serve a listener, whose settings mean nothing on stdio.
        return Settings(settings.servers, audit=settings.audit, tracing=settings.tracing, limits=settings.limits)
    return settings
