"""`profiles`: lists the policies that come with the package, or prints one."""

from rich.table import Table

from mcp_secure_params.cli.arguments import UsageError
from mcp_secure_params.cli.reports import show, write
from mcp_secure_params.config import profiles as shipped
from mcp_secure_params.core.names import quote


def profiles(name: str | None = None, /) -> None:
    """List the profiles, or print one as a policy file to copy and change.

    A profile confines one popular server. It applies by itself once you give its values by --bind or --expose.

    Args:
        name: The profile to print. Save it, and use it with --policy FILE.
    """
    if name is None:
        show(_table())
    elif name in shipped.names():
        write(shipped.text(name))
    else:
        raise UsageError(f"there is no profile {quote(name)}; the profiles are {', '.join(shipped.names())}")


def _table() -> Table:
    table = Table("Profile", "Values", "Keeps the model to", box=None, pad_edge=False)
    for name in shipped.names():
        about = shipped.made_for(shipped.load(name))
        table.add_row(name, ", ".join(about.needs), about.title)
    return table
