"""The `serve` command."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from mcp_secure_params.cli.arguments import UsageError
from mcp_secure_params.cli.proxy import settings_from_flags
from mcp_secure_params.cli.rule_options import NO_RULES, RuleOptions
from mcp_secure_params.cli.serving import ON_STDIO, ServingOptions, run_proxy
from mcp_secure_params.transport.targets import App


def serve(
    app: Annotated[str, Parameter(name="MODULE:NAME")],
    /,
    *,
    rules: RuleOptions = NO_RULES,
    serving: ServingOptions = ON_STDIO,
) -> int:
    """Serve a SecureServer from inside the proxy, with its rules, audit trail and workers.

    For example, for the variable `server` of orders.py:

        mcp-secure-params serve orders:server --listen 8000

    For tokens and metrics, name it as `app` in a config file, and run `proxy --config FILE`.

    Parameters
    ----------
    app
        A module, or the path of a .py file, and the name of the SecureServer in it.
    """
    try:
        target = App.parse(app, Path.cwd())
    except ValueError as error:
        raise UsageError(str(error)) from None
    return run_proxy(lambda: settings_from_flags(target, rules), serving)
