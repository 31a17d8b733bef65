"""The command line. Each command is imported only when it runs, so that the proxy never pays for the SDK."""

import sys

from cyclopts import App, CycloptsError, Parameter

from mcp_secure_params.cli.arguments import UsageError
from mcp_secure_params.cli.terminal import PROGRAM, say
from mcp_secure_params.transport.messages import TransportError

_COMMANDS = {
    "demo": ("demo:demo", "Watch a prompt injection leak a database, and then fail to."),
    "proxy": ("proxy:proxy", "Keep parameters of any MCP server out of the model's hands."),
    "check": ("check:app", "Judge a server or a client against SEP-3221."),
}

app = App(
    name=PROGRAM,
    help="Secure Parameters (SEP-3221) for MCP: the application sets tenant ids and targets, and the model cannot.",
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_int_as_exit_code_else_zero",
)
for order, (name, (path, summary)) in enumerate(_COMMANDS.items()):
    app.command(f"{__name__}.{path}", name=name, help=summary, sort_key=order)


def main() -> int:
    """Exits 0 for success, 1 for a finding or a failed call, and 2 for wrong use."""
    try:
        return int(app(sys.argv[1:], exit_on_error=False, print_error=False))
    except CycloptsError as error:
        say(f"error: {' '.join(str(error).split())} See --help.")
        return 2
    except (UsageError, TransportError) as error:
        say(f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
