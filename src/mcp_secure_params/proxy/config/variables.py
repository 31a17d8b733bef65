"""`${VAR}` in the file's values."""

import os
import re

from mcp_secure_params.proxy.config.document import Node

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
# VS Code and Cursor write ${env:VAR}. The last branch catches whatever else starts like a reference.
_REFERENCE = re.compile(rf"\$\$\{{|\$\{{(?:env:)?({NAME})(?::-((?:(?!\$\{{)[^}}])*))?\}}|\$\{{")


def expand(node: Node, text: str) -> str:
    """`text` with its references replaced. What a variable holds is never expanded in turn."""

    def replacement(reference: re.Match[str]) -> str:
        name, default = reference.groups()
        if reference.group() == "$${":
            return "${"
        if name is None:
            raise node.error("write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${")
        # An empty variable is nearly always a failed lookup, and an empty tenant may mean every tenant.
        value = os.environ.get(name) or default
        if value is None:
            raise node.error(f"the variable {name} is not set, or is empty; set it, or write ${{{name}:-default}}")
        return value

    return _REFERENCE.sub(replacement, text)


def variables_in(node: Node) -> tuple[str, ...]:
    """The variables that `node` refers to, at any depth."""
    if isinstance(node.value, str):
        return tuple(dict.fromkeys(name for name, _ in _REFERENCE.findall(node.value) if name))
    members = node.value if isinstance(node.value, list) else node.members.values()
    return tuple(dict.fromkeys(name for member in members for name in variables_in(member)))
