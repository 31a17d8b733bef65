"""The folder that a host has open when it reads a file, and the variables that editors derive from it."""

import os
import re
from dataclasses import replace
from pathlib import Path

from mcp_secure_params.core.notation.node import Node

FOLDER_VARIABLES = ("workspaceFolder", "workspaceFolderBasename", "userHome", "pathSeparator", "/")

_HOST_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex", ".zed", ".opencode")
_PROJECT_FILES = (".mcp.json", "opencode.json", "opencode.jsonc")
_FOLDER_VARIABLE = re.compile(rf"(?<!\$)\$\{{({'|'.join(FOLDER_VARIABLES)})\}}")


def workspace_of(file: Path) -> Path | None:
    """The project that `file` belongs to. None for a file that serves all of a user's projects, or is no host's."""
    folder = file.absolute().parent
    if folder.name in _HOST_FOLDERS:
        return None if folder.parent == Path.home() else folder.parent
    return folder if file.name in _PROJECT_FILES and folder.parent.name != ".config" else None


def folder_variables(workspace: Path) -> dict[str, str]:
    return dict(zip(FOLDER_VARIABLES, (str(workspace), workspace.name, str(Path.home()), os.sep, os.sep), strict=True))


def with_folders(node: Node, workspace: Path) -> Node:
    """`node` with `${workspaceFolder}` and its kin filled in, at any depth. Other variables stay."""
    if isinstance(node.value, dict):
        members = {name: (key, with_folders(value, workspace)) for name, (key, value) in node.value.items()}
        return replace(node, value=members)
    if isinstance(node.value, list):
        return replace(node, value=[with_folders(item, workspace) for item in node.value])
    return replace(
        node, value=_FOLDER_VARIABLE.sub(lambda found: escaped(folder_variables(workspace)[found[1]]), node.value)
    )


def escaped(text: str) -> str:
    """`text` as a setting that holds no variable."""
    return text.replace("${", "$${")
