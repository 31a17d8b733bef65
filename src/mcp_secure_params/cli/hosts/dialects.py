"""How each host spells an entry, and which variables it fills in."""

import re
from dataclasses import dataclass
from pathlib import Path

from mcp_secure_params.config.workspace import FOLDER_VARIABLES
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.variables import NAME

# In these patterns, a group named env..., folder, file or asked says where the variable's value comes from.
_BRACED = rf"\$\{{(?!(?:{'|'.join(FOLDER_VARIABLES)})\}})(?P<env_braced>{NAME})(?::-(?P<default>[^{{}}]*))?\}}"
_BARE = rf"\$(?P<env_bare>{NAME})"
_PREFIXED = rf"\$\{{env:(?P<env_prefixed>{NAME})\}}"
_FOLDER = rf"\$\{{(?P<folder>{'|'.join(FOLDER_VARIABLES)})\}}"
_ASKED = r"\$\{(?P<asked>(?:input|command|config|workspaceFolder):[^{}]*)\}"


@dataclass(frozen=True, slots=True)
class Dialect:
    """One host's spelling of an entry."""

    name: str
    variables: tuple[str, ...] = ()
    """A pattern for each kind of variable that it fills in."""
    example: str | None = None
    """How it spells an environment variable."""
    keeps_unknown: bool = True
    """Whether it is known to pass on a `${...}` that is not its own."""
    blanks_unset: bool = False
    """Whether an environment variable that is not set may become empty text, which the proxy cannot notice."""
    env_key: str = "env"
    headers_key: str = "headers"
    command_type: str = "stdio"
    has_args: bool = True
    """Without `args`, the command is a list that holds the arguments too."""
    url_entry: str = "type=http url"
    """The keys of an entry for a URL, as `wrap` records them. `--undo` gives these to one that was wrapped by hand."""

    @property
    def variable(self) -> re.Pattern[str]:
        return re.compile("|".join(self.variables) or "(?!)")


CLAUDE_DESKTOP = Dialect("Claude Desktop")
CLAUDE_CODE = Dialect("Claude Code", (_BRACED,), "${NAME}")
CURSOR = Dialect("Cursor", (_PREFIXED, _FOLDER), "${env:NAME}", keeps_unknown=False, blanks_unset=True)
VS_CODE = Dialect("VS Code", (_PREFIXED, _FOLDER, _ASKED), "${env:NAME}", blanks_unset=True)
GEMINI = Dialect("Gemini CLI", (_BRACED, _BARE), "${NAME}")
WINDSURF = Dialect(
    "Windsurf", (_PREFIXED, r"\$\{(?P<asked>file:[^{}]*)\}"), "${env:NAME}", keeps_unknown=False, blanks_unset=True
)
CODEX = Dialect("Codex", headers_key="http_headers", url_entry="url")
ZED = Dialect("Zed", url_entry="url")
OPENCODE = Dialect(
    "OpenCode",
    (r"\{env:(?P<env>[^{}]+)\}", r"\{file:(?P<file>[^{}]+)\}"),
    "{env:NAME}",
    blanks_unset=True,
    env_key="environment",
    command_type="local",
    has_args=False,
    url_entry="type=remote url",
)
UNKNOWN = Dialect("this file's host", (_BRACED, _PREFIXED, _FOLDER, _ASKED), "${NAME}")

_BY_SECTION = {"mcp_servers": CODEX, "context_servers": ZED}
_BY_FILE = {"claude_desktop_config.json": CLAUDE_DESKTOP, ".mcp.json": CLAUDE_CODE, ".claude.json": CLAUDE_CODE}
_BY_FOLDER = {".cursor": CURSOR, ".vscode": VS_CODE, ".gemini": GEMINI, "windsurf": WINDSURF}


def host_of(file: Path, section: str) -> Dialect:
    """The host whose `file` lists servers under the key `section`."""
    folder = file.absolute().parent.name
    return _BY_SECTION.get(section) or _BY_FILE.get(file.name) or _BY_FOLDER.get(folder, UNKNOWN)


def is_opencode_entry(node: Node) -> bool:
    """Whether a member of `mcp` is OpenCode's. VS Code and Gemini CLI keep other things under that key."""
    return "type" in node.members and node.members["type"].value in ("local", "remote")


def environment_name(variable: re.Match[str]) -> str | None:
    """The name in a match of `Dialect.variable`, if it is that of an environment variable."""
    return next((name for group, name in variable.groupdict().items() if name and group.startswith("env")), None)
