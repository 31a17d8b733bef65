"""`subpath`: a relative path on a remote system, such as a file in a repository or a branch.

It can be judged only as text. Servers put it into a URL, escaped or not, or hand it to a path library, so it must stay
inside under each of those readings.
"""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.rules.readings import CONTROL, DISGUISE, MAX_PATH, SPACE, decoded, may_climb
from mcp_secure_params.policy.rules.rule import Call, OutOfBounds, Rule, text_of
from mcp_secure_params.policy.templates import TEMPLATE, Template

_ENDS_PATH = re.compile(r"[?#;\\]")
# A root, a home folder, a drive or a URL's scheme. Each replaces what the path is joined to.
_STARTS_ANEW = re.compile(r"[/\\~]|.:|[A-Za-z][A-Za-z0-9+.-]*:")
_TRIMMED = re.compile(rf"\A{SPACE}|{SPACE}\Z")


@dataclass(frozen=True)
class Subpath(Rule):
    """A relative path that is `root`, or is inside it."""

    root: Template

    @property
    def scoping(self) -> bool:
        return self.root.constant is None or bool(_segments(self.root.constant))

    @property
    def uses(self) -> frozenset[str]:
        return self.root.names

    def shown(self) -> Json:
        inside = f" that starts with {self.root.constant or 'the allowed folder'}" if self.scoping else ""
        return {"description": f"Must be a relative path{inside}, with no '..' segment."}

    def relative(self, value: Any, call: Call) -> str:
        below = _segments(value)[len(self._root(call)) :]
        return decoded("/".join(below)) or ""

    async def check(self, value: Any, call: Call) -> str:
        text, root = text_of(value, MAX_PATH), self._root(call)
        if text == "/" and not root:
            return text
        path = "/".join(root) if text == "/" else _without_dots(text)
        if fault := _fault(path):
            raise OutOfBounds(fault)
        if path.split("/")[: len(root)] != root:
            raise OutOfBounds("must be a path inside the allowed folder")
        return path

    def _root(self, call: Call) -> list[str]:
        return _segments(self.root.path(call.values))


def _segments(path: str) -> list[str]:
    return [segment for segment in path.split("/") if segment not in ("", ".")]


def _without_dots(path: str) -> str:
    """`path` without its `.` segments, which some servers drop and others take for names."""
    return "/".join(segment for segment in path.split("/") if segment != ".") or path[:1]


def _fault(path: str) -> str | None:
    """Why some server could read `path` as leaving the folder that it starts in, if one could."""
    plain = decoded(path)
    if plain is None or may_climb(path):
        return "must not have a '..' segment, however it is written"
    if CONTROL.search(plain) or _ENDS_PATH.search(plain) or _TRIMMED.search(plain):
        return "must not have ?, #, ;, a backslash or a control character, or a space at either end"
    if DISGUISE.search(path):
        return "must not have percent-escapes for letters, digits, dots or slashes"
    if _STARTS_ANEW.match(unicodedata.normalize("NFKC", plain)) or "//" in path:
        return "must be a relative path that does not start with /, ~ or 'name:', and has no //"
    return None


def _subpath(root: Template, node: Node) -> Subpath:
    example = root.path(dict.fromkeys(root.names, "a"))
    if fault := _fault("/".join(_segments(example))):
        raise node.error(fault)
    return Subpath(root)


SUBPATH = TEMPLATE.then(_subpath).about(
    "A remote, relative path inside this one, or `.` for any. It is judged as text."
)
