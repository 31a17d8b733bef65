"""The change to an entry, as a diff without its credentials."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

import tomlkit
from rich.text import Text

from mcp_secure_params.cli.credentials import is_reference, without_credentials
from mcp_secure_params.cli.hosts import Entry, HostFile
from mcp_secure_params.cli.hosts.toml import SECTION
from mcp_secure_params.cli.terminal import plain
from mcp_secure_params.cli.wrap.entries import UNDO_VARIABLE
from mcp_secure_params.cli.wrap.json_editing import edited_json
from mcp_secure_params.core.masking import MASK

_STYLES = {"-": "red", "+": "green"}


def diff(before: HostFile, old: Entry, after: HostFile, new: Entry) -> Iterator[Text]:
    """Only the entry is shown: its neighbours have credentials too, and may be on the same line."""
    lines = _lines(before, old), _lines(after, new)
    yield Text(plain(f"{before.path}:{old.node.line}"), "bold")
    for line in list(difflib.unified_diff(*lines, n=max(map(len, lines)), lineterm=""))[3:]:
        yield Text(plain(line), _STYLES.get(line[0], ""))


def _lines(file: HostFile, entry: Entry) -> list[str]:
    if file.is_toml:
        return [f" {line}" for line in tomlkit.dumps({SECTION: {entry.name: _masked(entry.fields())}}).splitlines()]
    node = entry.node
    text = edited_json(file.text[: node.end], node, _masked(entry.fields()), {})[node.start :]
    first, *rest = re.split(r"\r\n?|\n", text)
    margin = re.match(r"\s*", rest[-1] if rest else "")
    return [f' "{entry.name}": {first}', *(" " + line.removeprefix(margin[0] if margin else "") for line in rest)]


def _masked(value: Any, key: str = "") -> Any:
    if isinstance(value, dict) and key in ("env", "environment", "headers", "http_headers", "oauth", "auth"):
        return {
            name: each if name == UNDO_VARIABLE or is_reference(str(each)) else MASK for name, each in value.items()
        }
    if isinstance(value, dict):
        return {name: _masked(each, name) for name, each in value.items()}
    if isinstance(value, list):
        shown = without_credentials(list(map(str, value)))
        return [word if isinstance(each, str) else each for each, word in zip(value, shown, strict=True)]
    return without_credentials([value])[0] if isinstance(value, str) else value
