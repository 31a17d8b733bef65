"""A host's config file: its text as it was saved, and the entries in it."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mcp_secure_params.cli.arguments import HOST_FILE_SUFFIXES, UsageError
from mcp_secure_params.cli.hosts.dialects import OPENCODE, VS_CODE, Dialect, host_of, is_opencode_entry
from mcp_secure_params.cli.hosts.toml import parse_toml
from mcp_secure_params.config.document import is_json, parse_document, read_text
from mcp_secure_params.core.limits import MIB
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.suggestions import some_of, suggestion

# Claude Code keeps each project's state in the same file as its servers.
MAX_SIZE = 64 * MIB
# What --project takes for the entries that belong to no project.
NO_PROJECT = "none"

_SECTIONS = ("mcpServers", "servers", "context_servers", "mcp_servers")
_OBJECT_KEYS = ("env", "environment", "headers", "http_headers", "env_http_headers")
_LITERAL = re.compile(r"true|false|null|-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][+-]?[0-9]+)?")


@dataclass(frozen=True, slots=True)
class Entry:
    """One server in a file."""

    name: str
    project: str
    node: Node
    host: Dialect

    def fields(self) -> Json:
        """The entry as JSON. What it takes to reach the server has the types that hosts expect."""
        if not isinstance(self.node.value, dict):
            raise self.node.error("expected an object with a command or a url")
        for name, _, node in self.node.entries():
            holds_words = name == "args" or (name == "command" and not self.host.has_args)
            if holds_words and not (isinstance(node.value, list) and all(map(_is_scalar, node.value))):
                raise node.error('expected a list of strings, such as ["--port", "80"]')
            is_object = isinstance(node.value, dict) and all(map(_is_scalar, node.members.values()))
            if name in _OBJECT_KEYS and not (is_object or node.empty):
                raise node.error('expected an object of strings, such as {"NAME": "value"}')
            if name in ("command", "cwd", "envFile") and not (holds_words or _is_scalar(node)):
                raise node.error("expected a string")
        return {name: value_of(node) for name, node in self.node.members.items()}


class HostFile:
    """The file in which a host lists its servers."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        """Reads the file, unless given the `text` that it is to have."""
        self.path = path
        self.text = read_text(path, MAX_SIZE, verbatim=True) if text is None else text
        if not self.text.strip():
            raise UsageError(f"{path} is empty")
        self.is_toml = path.suffix.lower() == ".toml"
        self._entries = list(_entries(self._root()))
        if not self._entries:
            raise UsageError(f"{path} lists no server under {', '.join(_SECTIONS)} or mcp")

    def _root(self) -> Node:
        if self.is_toml:
            return parse_toml(self.path, self.text)
        # Each character keeps its place, so that a node's span is also its span in the text.
        spaced = re.sub("\\A\ufeff|\r(?=\n)", " ", self.text).replace("\r", "\n")
        if not is_json(spaced):
            raise UsageError(f"{self.path} is not a host's config file: JSON that starts with {{, or a .toml file")
        return parse_document(self.path, spaced, MAX_SIZE)

    def entries(self, name: str | None, project: str | None) -> list[Entry]:
        """The entries with this name and in this project, of which there is at least one. None stands for any."""
        found = self._entries
        if project is not None:
            found = [entry for entry in found if _same_project(entry.project, project)]
            if not found:
                raise UsageError(
                    f"{self.path} has no server in that project; --project takes {_projects(self._entries)}"
                )
        names = {entry.name for entry in found}
        if name is not None and name not in names:
            raise UsageError(f"{self.path} has no server {quote(name)}{suggestion(name, names)}")
        return [entry for entry in found if name in (None, entry.name)]

    def entry(self, name: str | None, project: str | None) -> Entry:
        first, *others = found = self.entries(name, project)
        if len(names := sorted({entry.name for entry in found})) > 1:
            raise UsageError(f"{self.path} has several servers; choose with --server among {some_of(names, 20)}")
        if any(other.project != first.project for other in others):
            raise UsageError(f"{quote(first.name)} is in several projects; add --project with {_projects(found)}")
        if others:
            raise others[0].node.error(f"{quote(first.name)} is also on line {first.node.line}; keep one of them")
        return first

    def save(self, text: str) -> None:
        """Replace the file in one step. A link to it stays a link, and it keeps its owner and permissions."""
        path = self.path.resolve()
        if not os.access(path, os.W_OK):
            raise UsageError(f"cannot write {self.path}: it is read-only")
        try:
            descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
            try:
                with open(descriptor, "wb") as stream:
                    _copy_access(path, temporary)
                    stream.write(text.encode())
                    stream.flush()
                    os.fsync(descriptor)
                # A running host writes to its file too.
                if path.read_bytes() != self.text.encode():
                    raise UsageError(f"{self.path} has changed since it was read, so nothing was written; try again")
                os.replace(temporary, path)
            finally:
                Path(temporary).unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(f"cannot write {self.path}: {error.strerror}") from None


def file_named_by(
    words: Sequence[str], headers: Sequence[str], server: str | None, project: str | None
) -> HostFile | None:
    """The file that a command's TARGET names, or None if that is a URL or a command."""
    path = Path(os.path.expanduser(words[0])) if len(words) == 1 and "://" not in words[0] else None
    if path and path.suffix.lower() in (".py", ".js", ".ts") and not shutil.which(words[0]):
        raise UsageError(f"to start {path.name}, give its whole command, such as -- python server.py")
    if path and (path.suffix.lower() in HOST_FILE_SUFFIXES or (os.path.isfile(path) and not shutil.which(words[0]))):
        if headers:
            raise UsageError("--header needs a URL; a server in a file has its headers there")
        return HostFile(path)
    if server is not None or project is not None:
        raise UsageError("--server and --project choose an entry of a host's config file; name the file")
    return None


def value_of(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {name: value_of(member) for name, member in node.members.items()}
    if isinstance(node.value, list):
        return [value_of(item) for item in node.value]
    if node.plain and not _LITERAL.fullmatch(node.value):
        raise node.error("not valid JSON: put text in double quotes")
    return json.loads(node.value) if node.plain else node.value


def _entries(root: Node) -> Iterator[Entry]:
    top = root.members
    projects = top["projects"].members if "projects" in top else {}
    for project, scope in [(NO_PROJECT, root), *projects.items()]:
        for section, servers in scope.members.items():
            if section in _SECTIONS:
                yield from (Entry(name, project, node, host_of(root.file, section)) for name, node in _named(servers))
    # OpenCode 1 lists its servers under "mcp". OpenCode 2, and VS Code's settings.json, do so under "mcp.servers".
    for name, node in _named(top["mcp"]) if "mcp" in top else ():
        if is_opencode_entry(node):
            yield Entry(name, NO_PROJECT, node, OPENCODE)
        elif name == "servers":
            for inner, server in _named(replace(node, keys="")):
                yield Entry(inner, NO_PROJECT, server, OPENCODE if is_opencode_entry(server) else VS_CODE)
        elif node.members.keys() & {"command", "url"}:
            raise node.error('needs "type": "local" or "type": "remote"')


def _named(servers: Node) -> Iterator[tuple[str, Node]]:
    if isinstance(servers.value, dict):
        yield from ((name, node) for name, _, node in servers.entries())


def _is_scalar(node: Node) -> bool:
    return isinstance(node.value, str)


def _same_project(listed: str, given: str) -> bool:
    if NO_PROJECT in (listed, given):
        return listed == given
    return listed == given or Path(listed) == Path(os.path.expanduser(given)).resolve()


def _projects(entries: list[Entry]) -> str:
    return " or ".join(dict.fromkeys(entry.project for entry in entries))


def _copy_access(source: Path, copy: str) -> None:
    if sys.platform != "win32":
        status = source.stat()
        with suppress(PermissionError):  # only root may give a file away, and under sudo it must
            os.chown(copy, status.st_uid, status.st_gid)
    shutil.copystat(source, copy)
