"""The keys of a server's entry that say where the server is. The proxy's file and hosts' files are both read here."""

import io
import re
import shutil
from pathlib import Path
from typing import Any

from mcp_secure_params.config.document import read_text
from mcp_secure_params.config.url_template import UrlTemplate, is_server_url
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import (
    FLAG,
    PATH,
    TEXT,
    WORD,
    Shape,
    choice,
    list_of,
    mapping_of,
    one_key,
)
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.templates import ANY_TEMPLATE, Template
from mcp_secure_params.transport.messages import OldSseServer
from mcp_secure_params.transport.targets import Command, Target

OLD_TRANSPORT = f"the old HTTP+SSE transport is not supported; {OldSseServer.FIX}"
URL_KEYS = ("url", "httpUrl", "serverUrl")
TYPE_KEYS = ("type", "transport", "transportType")
_COMMAND_TYPES = ("stdio", "local")
URL_TYPES = ("http", "streamable-http", "streamableHttp", "streamable_http", "remote")
# These tell a host how to show a server, or when to ask its user, and mean nothing to a proxy.
IGNORED_KEYS = ("alwaysAllow", "autoApprove", "description", "dev", "gallery", "name", "timeout", "trust", "version")


def _url(word: str, node: Node) -> str:
    if not is_server_url(word):
        raise node.error("expected a URL that starts with http:// or https://")
    return word


def _server_url(node: Node) -> Template:
    template = ANY_TEMPLATE.read(node)
    if template.constant is not None:
        return Template.of([URL.read(node)])
    if not template.whole:
        _url(template.url(dict.fromkeys(template.names, "1")), node)
    return template


def _header(template: Template, node: Node) -> Template:
    if not template.text(dict.fromkeys(template.names, "x")).strip().expandtabs().isprintable():
        raise node.error("a header cannot have a line break or another invisible character")
    return template


def _command(words: tuple[str, ...], node: Node) -> tuple[str, ...]:
    if not words or not words[0].strip():
        raise node.error("cannot be empty")
    refuse_command_line(words[0], node)
    return words


def refuse_command_line(program: str, node: Node) -> None:
    """Raise if `program` is a program with its arguments, and not a path that has a space."""
    first, *rest = program.split() or [""]
    is_bare_name = not re.search(r"[/\\${]", first)
    if rest and (is_bare_name or shutil.which(first)) and not shutil.which(program):
        raise node.error("expected the program alone; list its arguments under args")


def _env_file(path: Path, node: Node) -> dict[str, str]:
    # Imported here, so that a proxy without such a file starts sooner.
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    try:
        text = read_text(path)
    except SettingsError as error:
        raise node.error(str(error)) from None
    if faulty := next((line for line in parse_stream(io.StringIO(text)) if line.error), None):
        raise node.error(f"line {faulty.original.line} of {path} is not NAME=value")
    return {name: value for name, value in dotenv_values(stream=io.StringIO(text)).items() if value is not None}


def _arguments(node: Node) -> tuple[str, ...]:
    if isinstance(node.value, str) and len(node.value.split()) > 1:
        raise node.error("expected a list with one argument in each item, such as [--port, 80]")
    return _TEXTS.read(node)


def _type(node: Node) -> str:
    if node.value == "sse":
        raise node.error(OLD_TRANSPORT)
    return _TYPES.read(node)


URL = WORD.then(_url)
_TEXTS = list_of(TEXT)
_TYPES = choice(*_COMMAND_TYPES, *URL_TYPES).named("transport")
_HEADERS = mapping_of(
    ANY_TEMPLATE.then(_header), r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", "not a header's name; write `Name: value`"
)
TARGET_FIELDS: dict[str, Shape[Any]] = {
    **dict.fromkeys(URL_KEYS, Shape(URL.schema, _server_url).about("The URL of a Streamable HTTP server.")),
    "headers": _HEADERS.about("Headers to send with every request to the URL."),
    "command": _TEXTS.then(_command).about("The program of a stdio server."),
    "args": Shape(_TEXTS.schema, _arguments).about("The program's arguments."),
    "env": mapping_of(TEXT, r"[^=\s]+", "write `NAME: value`").about("Variables to add to the program's environment."),
    "envFile": PATH.then(_env_file).about("A file of NAME=value lines with more variables. Those under env win."),
    "cwd": PATH.about("The directory to start the program in."),
    **dict.fromkeys(TYPE_KEYS, Shape(_TYPES.schema, _type).about("Optional: url or command implies it.")),
    "disabled": FLAG.about("Whether to leave this server out."),
    "enabled": FLAG.about("Whether to serve this server."),
}


def is_enabled(node: Node) -> bool:
    flags = {name: FLAG.read(value) for name, _, value in node.entries() if name in ("disabled", "enabled")}
    return flags.get("enabled", True) and not flags.get("disabled", False)


def read_target(given: Json, node: Node, withheld: frozenset[str]) -> Target | UrlTemplate:
    kind = one_key(given, ("command", *URL_KEYS), node)
    types = _COMMAND_TYPES if kind == "command" else URL_TYPES
    foreign = ("headers",) if kind == "command" else ("args", "env", "envFile", "cwd")
    for name, key, _ in node.entries():
        if (name in foreign and given[name]) or (name in TYPE_KEYS and given[name] not in types):
            raise key.error(f"does not go with {kind}; remove one of them")
    if kind != "command":
        template = UrlTemplate(given[kind], given.get("headers", {}))
        return template if template.names else template.unfilled
    cwd = str(given["cwd"]) if "cwd" in given else None
    env = given.get("envFile", {}) | given.get("env", {})
    return Command((*given["command"], *given.get("args", ())), env, cwd, withheld)
