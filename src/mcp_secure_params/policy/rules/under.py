"""`under`: a local path inside a folder.

The server is sent an absolute path with no `..` and no link in it, so the way that it resolves paths does not matter.
"""

import errno
import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.rules.readings import CONTROL, DISGUISE, MAX_PATH, SPACE, may_climb
from mcp_secure_params.policy.rules.rule import Call, OutOfBounds, Rule, text_of
from mcp_secure_params.policy.templates import TEMPLATE, Template

# The names that are looked up for one path, with those in its links. It ends a loop, and bounds the time.
MAX_STEPS = 256

# One message for all that is outside or cannot be resolved, so that it tells nothing of what exists there.
_OUTSIDE = "must be a path inside the allowed folder"
_URL = re.compile(r"file:|[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_TRIMMED = re.compile(rf"({SPACE}|['\"])\Z")
_VARIABLE = re.compile(r"\$(\w+|\{[^}]*\}?|\()", re.ASCII)
# Unicode has a second code for three characters of ASCII, such as the Kelvin sign for K.
_HAS_OTHER_FORMS = re.compile(r"[^\x00-\x7f]|[K;`]")
# On Windows: a dropped ending, a stream, a short name or a variable. Elsewhere: what some servers take for a `/`.
_ALIAS = re.compile(r"[. ]\Z|:|~\d|%\w+%" if os.name == "nt" else r"\\")


@dataclass(frozen=True)
class Under(Rule):
    """A path that is inside `folder` once it is resolved."""

    folder: Template

    @property
    def uses(self) -> frozenset[str]:
        return self.folder.names

    def shown(self) -> Json:
        folder = self.folder.constant or "the allowed folder"
        return {"description": f"Must be inside {folder}, where a relative path starts."}

    def relative(self, value: Any, call: Call) -> str:
        root = self._root(call)
        # The folder may have been replaced by a link since `value` was checked.
        if not Path(value).is_relative_to(root):
            raise OutOfBounds(_OUTSIDE)
        return "/".join(Path(value).relative_to(root).parts)

    async def check(self, value: Any, call: Call) -> str:
        text = text_of(value, MAX_PATH)
        if CONTROL.search(text) or _URL.match(text):
            raise OutOfBounds("must be a plain path, without control characters and not a URL")
        root = self._root(call)
        try:
            path = _resolved(root / _with_home(text), root)
            _check_names(path)
        except (OSError, UnicodeError):
            raise OutOfBounds(_OUTSIDE) from None
        return str(path)

    def _root(self, call: Call) -> Path:
        try:
            return Path(os.path.realpath(_with_home(self.folder.path(call.values))))
        except (OSError, ValueError):
            raise OutOfBounds(_OUTSIDE) from None


def _with_home(text: str) -> str:
    # `~name` stays a file's name: to expand it would tell which users exist.
    return os.path.expanduser(text) if Path(text).parts[:1] == ("~",) and text.startswith("~") else text


def _resolved(path: Path, root: Path) -> Path:
    """Where the absolute `path` leads, which must be inside `root`.

    Not `os.path.realpath`, which takes a name that it fails to read for one that is no link, and has no bound on its
    work.
    """
    here, ahead = Path(), list(reversed(path.parts))
    for _ in range(MAX_STEPS):
        if not ahead:
            break
        name = ahead.pop()
        if name == os.pardir:
            # A way back from somewhere else would tell whether that place is a link.
            if not (here.is_relative_to(root) or root.is_relative_to(here)):
                raise OutOfBounds(_OUTSIDE)
            here = here.parent
        elif target := _link_target(here / name):
            ahead += reversed(target.parts)
        else:
            here /= name
    if ahead or not here.is_relative_to(root):
        raise OutOfBounds(_OUTSIDE)
    return here


def _link_target(path: Path) -> Path | None:
    try:
        return path.readlink()
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT, errno.ENOTDIR):
            return None
        raise


def _check_names(path: Path) -> None:
    """Refuses a resolved path that a server could turn into another."""
    text = str(path)
    if _TRIMMED.search(text):
        raise OutOfBounds("must not end in a space or a quote")
    # A server that expands variables may put nothing for one that is not set.
    climbs = may_climb(text) or may_climb(_VARIABLE.sub("", text))
    if climbs or DISGUISE.search(text) or any(map(_ALIAS.search, path.parts[1:])):
        raise OutOfBounds("must not have a backslash, a percent-escape or a name that could be read as another")
    if not os.path.lexists(path):
        folder = next(filter(os.path.lexists, path.parents), Path(path.anchor))
        _check_new_names(folder, path.relative_to(folder))


def _check_new_names(folder: Path, new: Path) -> None:
    """Refuses the part of a path that does not exist in `folder`, if a server could find something else for it."""
    if _VARIABLE.search(str(new)):
        raise OutOfBounds("must not have a $ before a name, which could be read as a variable")
    # Some servers fall back on a name that differs only in how its accents are encoded.
    name = unicodedata.normalize("NFC", new.parts[0])
    siblings = os.listdir(folder) if _HAS_OTHER_FORMS.search(name) else []
    if any(unicodedata.normalize("NFC", sibling) == name for sibling in siblings):
        raise OutOfBounds("must spell an existing name with the same Unicode characters as the folder's listing")


def _under(folder: Template, node: Node) -> Under:
    if folder.whole:
        return Under(folder)
    first, *rest = folder.parts
    start = os.path.join(node.file.absolute().parent, "")
    if isinstance(first, str):
        return Under(Template.of([os.path.join(start, _with_home(first)), *rest]))
    return Under(Template.of([start, *folder.parts]))


UNDER = TEMPLATE.then(_under).about("A local path inside this folder, after `~`, `..` and links are resolved.")
