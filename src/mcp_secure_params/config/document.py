"""A YAML or JSON file as a tree in which each scalar is the text that was typed, and each node knows its place."""

import json
import re
from dataclasses import replace
from pathlib import Path

import yaml

from mcp_secure_params.config.workspace import with_folders, workspace_of
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.limits import MIB
from mcp_secure_params.core.notation.node import NODE_SIZE, SHOWN_KEY, Node

# Room for rules on thousands of tools. It also bounds what aliases may expand to.
MAX_SIZE = 4 * MIB
# Several times the depth of the deepest setting, which leaves room for a structured value.
MAX_DEPTH = 64

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_COMMENT = r"(?<![^\s,\[\]{}\"])(?://[^\n]*|/\*.*?(?:\*/|\Z))"
_JSON_START = re.compile(rf'(?:\s|(?>{_COMMENT}))*+(?:\{{|"(?:mcpServers|servers)"\s*:\s*\{{)', re.DOTALL)
_JSON_PIECE = re.compile(rf'"(?:[^"\\\n]|\\[^\n])*+"|\'[^\'\n]*\'|{_COMMENT}|\t', re.DOTALL)
# YAML looks no further than 1024 characters for a key's colon.
_LONG_KEY = re.compile(r'"[^"]{1023,}+"\s*:')
# Web pages and word processors put these in, and YAML would keep them as part of the text.
_PASTED = re.compile("^[\u2018\u201c\u201e\u00a0\u200b\ufeff]|[\u00a0\u200b\ufeff]$")


def read_document(file: Path) -> Node:
    root = parse_document(file, read_text(file))
    workspace = workspace_of(file)
    return with_folders(root, workspace) if workspace else root


def read_text(file: Path, limit: int = MAX_SIZE, *, verbatim: bool = False) -> str:
    """With `verbatim`, the text keeps its byte order mark and line endings, so that it can be written back."""
    try:
        with file.open(encoding="utf-8", newline="") if verbatim else file.open(encoding="utf-8-sig") as stream:
            text = stream.read(limit + 1)
    except OSError as error:
        raise SettingsError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"  # refused below, so that the error has no context that holds the bytes
    if "\0" in text:
        raise SettingsError(f"{file}: the file is not in UTF-8; save it in that encoding")
    if len(text) > limit:
        raise SettingsError(f"{file}: the file is past the limit of {limit} characters")
    return text


def parse_document(file: Path, text: str, limit: int = MAX_SIZE) -> Node:
    return _Reader(file, text, limit).document()


def is_json(text: str) -> bool:
    return bool(_JSON_START.match(text))


def comments_in(text: str) -> list[str]:
    """The comments in a stretch of JSON."""
    return [piece for piece in _JSON_PIECE.findall(text) if piece[0] == "/"]


def _blanked(piece: re.Match[str]) -> str:
    # What is left of JSON is YAML, with everything in its old place. The strings are read from the original.
    text = piece.group()
    if text[0] == '"':
        return '"' + "x" * (len(text) - 2) + '"'
    return text if text[0] == "'" else re.sub(r"[^\n]", " ", text)


class _Reader:
    def __init__(self, file: Path, text: str, limit: int) -> None:
        self._file, self._lines, self._limit = file, text.split("\n"), limit
        self._json = is_json(text)
        self._events = yaml.parse(_JSON_PIECE.sub(_blanked, text) if self._json else text, _LOADER)
        self._anchors: dict[str, Node] = {}

    def document(self) -> Node:
        try:
            roots = [self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        except yaml.YAMLError as error:
            problem = self._syntax_error(error)
        else:
            roots = [root for root in roots if not root.empty]
            if len(roots) > 1:
                raise roots[1].error("a second document begins here; remove the `---` before it")
            if not roots:
                raise SettingsError(f"{self._file}: the file is empty, or has only comments")
            return roots[0]
        raise problem  # out here, because the parser's own error quotes the line

    def _syntax_error(self, error: yaml.YAMLError) -> SettingsError:
        if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
            number = next((n for n, line in enumerate(self._lines, 1) if not line.expandtabs().isprintable()), 1)
            return SettingsError(f"{self._file}:{number}: this line has a control character; remove it")
        mark, context = error.problem_mark, error.context_mark
        cause = f"not valid {'JSON' if self._json else 'YAML'}: {error.problem}"
        if context and context.line != mark.line:
            cause += f", {error.context} from line {context.line + 1}"
        line = "".join(self._lines[mark.line : mark.line + 1])
        # A key that a no-break space follows is not noticed until the next line.
        if re.search("[\u2018\u201c\u201d\u00a0]", "".join(self._lines[max(mark.line - 1, 0) : mark.line + 1])):
            cause += "; this line or the one above has a curly quote or a no-break space"
        elif line.startswith("```"):
            cause += "; remove the ``` lines of the Markdown"
        elif _LONG_KEY.search(line):
            cause = "a key is past the limit of 1022 characters"
        elif self._json:
            cause += "; look for a missing comma, quote or bracket"
        elif re.match(r" *\t", line):
            cause += "; indent with spaces, not tabs"
        elif "escape" in cause or "hexdecimal" in cause:
            cause += "; put text that has backslashes in single quotes"
        elif "flow" in str(error.context) and "${" in line:
            cause += "; inside [...] or {...}, put text that has ${...} in quotes"
        else:
            cause += "; check the indentation, and put text that has punctuation in quotes"
        return Node("", self._file, mark.line + 1, mark.column + 1).error(cause)

    def _node(self, event: yaml.NodeEvent, level: int) -> Node:
        start, end = event.start_mark, event.end_mark
        assert start and end
        node = Node("", self._file, start.line + 1, start.column + 1, start=start.index, end=end.index)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise node.error("no finished anchor has this name; put text that starts with * in quotes")
            return self._anchors[event.anchor]
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise node.error("YAML tags are not supported; put text that starts with ! in quotes")
        node = self._scalar(event, node) if isinstance(event, yaml.ScalarEvent) else self._nest(event, node, level)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: yaml.ScalarEvent, node: Node) -> Node:
        text, plain = event.value, not event.style and event.tag is None
        if self._json and event.style == '"':
            assert event.end_mark
            try:
                text = json.loads(self._lines[node.line - 1][node.column - 1 : event.end_mark.column], strict=False)
            except ValueError:
                raise node.error("not a valid JSON string: close it on its line, and double each backslash") from None
        if self._json and plain and ('"' in text or (event.end_mark and event.end_mark.line + 1 > node.line)):
            raise node.error("not valid JSON: look for a missing comma or quote")  # YAML would join the two
        if plain and _PASTED.search(text):
            raise node.error("here is a curly quote or an invisible character; retype it, or put the text in quotes")
        return replace(node, value=text, plain=plain, size=NODE_SIZE + len(text))

    def _nest(self, event: yaml.NodeEvent, node: Node, level: int) -> Node:
        members: list[Node] = []
        size, depth = NODE_SIZE, 1
        while level + depth <= MAX_DEPTH and isinstance(inner := next(self._events), yaml.NodeEvent):
            members.append(member := self._node(inner, level + 1))
            size, depth = size + member.size, max(depth, member.depth + 1)
            if size > self._limit:
                raise node.error(f"with its aliases expanded, this is past the limit of {self._limit} characters")
        if level + depth > MAX_DEPTH:
            raise node.error(f"this is past the limit of {MAX_DEPTH} levels of nesting")
        value = _mapping(members) if isinstance(event, yaml.MappingStartEvent) else members
        assert inner.end_mark
        return replace(node, value=value, size=size, depth=depth, end=inner.end_mark.index)


def _mapping(members: list[Node]) -> dict[str, tuple[Node, Node]]:
    own: dict[str, tuple[Node, Node]] = {}
    merged: dict[str, tuple[Node, Node]] = {}
    for key, value in zip(members[::2], members[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.error("a key must be text; put text that has braces or brackets in quotes")
        if key.plain and key.value == "<<":
            for source in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(source.value, dict):
                    raise key.error("<< merges a mapping, or a list of mappings")
                merged = source.value | merged
        elif key.value in own:
            shown = repr(key.value) if SHOWN_KEY.fullmatch(key.value) else "this key"
            raise key.error(f"{shown} is also on line {own[key.value][0].line}; keep one of them")
        else:
            own[key.value] = key, value
    return merged | own
