"""Codex's TOML, read as the same tree as a JSON file."""

import re
from dataclasses import replace
from pathlib import Path

import tomlkit
from tomlkit.exceptions import ParseError, TOMLKitError

from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.notation.node import Node, node_of

SECTION = "mcp_servers"

BOM = "\ufeff"


def parse_toml(file: Path, text: str) -> Node:
    """The servers in `text`, under their key. tomlkit keeps no places, so a node has the line of its entry's header."""
    try:
        servers = tomlkit.parse(text.removeprefix(BOM)).unwrap().get(SECTION)
    except ParseError as error:
        cause = f"{file}:{error.line}:{error.col + 1}: not valid TOML; {_hint(text, error)}"
    except (TOMLKitError, RecursionError):
        cause = f"{file}: not valid TOML; look for a key or a table that stands twice"
    else:
        entries = {}
        for name, entry in servers.items() if isinstance(servers, dict) else ():
            header = re.search(rf"^.*{SECTION}\s*\.\s*['\"]?{re.escape(name)}['\"]?\s*[].=]", text, re.MULTILINE)
            line = text.count("\n", 0, header.start() if header else text.find(SECTION)) + 1
            entries[name] = node_of(name), _placed(node_of(entry, f"{file}:{line}"), file, line)
        return Node({SECTION: (node_of(SECTION), Node(entries, file, 1, 1))}, file, 1, 1)
    raise SettingsError(cause)  # out here, because the parser's own error quotes the text


def _hint(text: str, error: ParseError) -> str:
    line = "".join(text.splitlines()[error.line - 1 : error.line])
    if re.search("[\u2018\u201c\u201d\u00a0\u200b]", line):
        return "this line has a curly quote or an invisible character"
    if line.startswith("```"):
        return "remove the ``` lines of the Markdown"
    if re.search("\r(?!\n)", text):
        return "end the lines with LF or CRLF, not with CR alone"
    if "already exists" in str(error):
        return "a key or a table stands twice"
    return "put text that has backslashes in single quotes" if "\\" in line else "look for a missing quote or bracket"


def _placed(node: Node, file: Path, line: int) -> Node:
    value = node.value
    if isinstance(value, dict):
        value = {name: (_placed(key, file, line), _placed(each, file, line)) for name, (key, each) in value.items()}
    elif isinstance(value, list):
        value = [_placed(item, file, line) for item in value]
    return replace(node, value=value, file=file, line=line, column=1, keys="")
