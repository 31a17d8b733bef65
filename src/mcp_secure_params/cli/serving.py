"""What `proxy` and `serve` share: the options that say how to face clients, and the run itself."""

import dataclasses
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from mcp_secure_params.cli.arguments import UsageError, repeated
from mcp_secure_params.cli.terminal import pass_on, say, stderr_that_never_blocks
from mcp_secure_params.config.settings import Address, Settings
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.proxy.running import run
from mcp_secure_params.transport.targets import App


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ServingOptions:
    """The options that do not depend on which server is behind the proxy."""

    listen: Annotated[str | None, Parameter(metavar="[HOST:]PORT")] = None
    """Serve HTTP at /mcp, on 127.0.0.1 unless a host is given. Without it, serve stdio."""
    no_auth: bool = False
    """Listen on a non-loopback address although callers are not authenticated."""
    allow_host: Annotated[list[str], repeated("NAME")] = field(default_factory=list)
    """Accept this name in the Host header, besides localhost and bare addresses."""
    workers: Annotated[int | None, Parameter(metavar="N")] = None
    """Serve HTTP with this many processes."""
    audit: Annotated[Path | None, Parameter(metavar="FILE")] = None
    """Append one JSON line for each call to this file."""
    check: bool = False
    """Judge the rules against the live servers, and exit."""

    def applied_to(self, settings: Settings) -> Settings:
        for flag, is_given in (("--no-auth", self.no_auth), ("--allow-host", self.allow_host)):
            if is_given and not (self.listen or settings.listen):
                raise SettingsError(f"{flag} needs --listen")
        if self.no_auth and settings.auth:
            raise SettingsError("--no-auth does not turn off the file's auth; keep one of them")
        given: dict[str, Any] = {
            "listen": self.listen and Address.parse(self.listen),
            "no_auth": self.no_auth,
            "workers": self.workers,
            "audit": self.audit,
            "allowed_hosts": settings.allowed_hosts.union(self.allow_host),
        }
        return dataclasses.replace(settings, **{key: value for key, value in given.items() if value})


ON_STDIO = ServingOptions()


def run_proxy(read_settings: Callable[[], Settings], options: ServingOptions) -> int:
    """Serve until stopped, and return the exit status. `read_settings` is called again on SIGHUP."""
    if options.workers is not None and options.workers < 1:
        raise UsageError("--workers must be at least 1")
    if any("/" in host or "*" in host for host in options.allow_host):
        raise UsageError("--allow-host takes a host's name, without a scheme or wildcard, such as mcp.example.com")

    _log_to_stderr()
    try:
        with stderr_that_never_blocks():
            run(lambda: options.applied_to(read_settings()), _with_apps, pass_on, check=options.check)
    except SettingsError as error:
        say(f"error: {error}")
        return 1 if options.check else 2
    return 0


def _with_apps(settings: Settings) -> Settings:
    if not any(isinstance(server.target, App) for server in settings.servers.values()):
        return settings
    from mcp_secure_params.app.settings import with_apps_own  # only an app pays for importing the SDK

    return with_apps_own(settings)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        say(level + record.getMessage())
        # Only an app's failures have a traceback. Within a call it is masked text already.
        if trace := record.exc_text or (record.exc_info and logging.Formatter().formatException(record.exc_info)):
            pass_on(trace)


def _log_to_stderr() -> None:
    logger = logging.getLogger("mcp_secure_params")
    logger.setLevel(logging.INFO)
    logger.addHandler(_Stderr())
    logger.propagate = False
