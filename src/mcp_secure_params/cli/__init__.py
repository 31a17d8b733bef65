"""The command line. Each command is imported only when it runs, so that the proxy never pays for the SDK."""

import sys

from cyclopts import App, CycloptsError, Parameter, UnknownOptionError

from mcp_secure_params.cli.arguments import UsageError, refuse_empty
from mcp_secure_params.cli.terminal import PROGRAM, say
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.transport.messages import TransportError

_COMMANDS = {
    "demo": ("demo:demo", "Watch a prompt injection leak a database, and then fail to."),
    "proxy": ("proxy:proxy", "Keep parameters of any MCP server out of the model's hands."),
    "serve": ("serve:serve", "Serve a SecureServer from inside the proxy, with no second hop."),
    "inspect": ("inspect:inspect", "Show what a server leaves open to the model, and how to confine it."),
    "wrap": ("wrap:wrap", "Put the proxy in front of a server in a host's config file."),
    "call": ("call:call", "Make one tool call, with secure values."),
    "login": ("login:login", "Sign in to a server in the browser."),
    "logout": ("login:logout", "Remove the sign-in to a server."),
    "audit": ("audit:audit", "Find one tenant's records in an audit trail."),
    "profiles": ("profiles:profiles", "List the policies for popular servers, or print one."),
    "check": ("check:app", "Judge a server or a client against SEP-3221."),
}
# These take no server's command.
_WITHOUT_COMMAND = ("audit", "demo", "login", "logout", "profiles", "serve", "wrap")


def _app(words: list[str]) -> App:
    app = App(
        name=PROGRAM,
        help="Secure Parameters (SEP-3221) for MCP: the application sets tenant ids and targets, and the model cannot.",
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_int_as_exit_code_else_zero",
    )
    for order, (name, (path, summary)) in enumerate(_COMMANDS.items()):
        # A summary spares the list of commands an import, but would replace the docstring in the command's own help.
        app.command(f"{__name__}.{path}", name=name, help=None if words[:1] == [name] else summary, sort_key=order)
    return app


def main() -> int:
    """Exits 0 for success, 1 for a finding or a failed call, 2 for wrong use, and 3 for a policy's refusal."""
    try:
        refuse_empty(sys.argv[1:])
        return int(_app(sys.argv[1:])(sys.argv[1:], exit_on_error=False, print_error=False))
    except CycloptsError as error:
        # Without `--`, the flags of a server's command are taken for ours.
        forgot = isinstance(error, UnknownOptionError) and "--" not in sys.argv and sys.argv[1] not in _WITHOUT_COMMAND
        hint = "A server's command goes last, after --. " if forgot else ""
        say(f"error: {' '.join(str(error).split())} {hint}See --help.")
        return 2
    except (UsageError, SettingsError, TransportError) as error:
        say(f"error: {error}")
        return 1 if isinstance(error, TransportError) else 2
    except KeyboardInterrupt:
        return 130
