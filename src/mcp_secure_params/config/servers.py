"""One entry of `mcpServers`, in our spelling or in that of a host."""

import re
import shutil
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from mcp_secure_params.config.rules import RULE_FIELDS, rules
from mcp_secure_params.config.settings import SIDE_DOORS, Rules, ServerSettings
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import (
    FLAG,
    FLAGS,
    PATH,
    TEXT,
    WORD,
    WORDS,
    Shape,
    choice,
    list_of,
    mapping_of,
    one_key,
    record,
)
from mcp_secure_params.core.notation.variables import variables_in
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.transport.targets import Command, Target, Url

URL_KEYS = ("url", "httpUrl", "serverUrl")
TYPE_KEYS = ("type", "transport", "transportType")
_HIDE_KEYS = ("hide", "disabledTools", "excludeTools")
_COMMAND_TYPES = ("stdio", "local")
URL_TYPES = ("http", "streamable-http", "streamableHttp", "streamable_http", "remote")
# These tell a host how to show a server, or when to ask its user, and mean nothing to a proxy.
_IGNORED = ("alwaysAllow", "autoApprove", "description", "dev", "gallery", "name", "timeout", "trust", "version")
_NO_ALLOW_LIST = "a list of allowed tools is not supported; name the others under hide"
_REFUSED = {"envFile": "not supported; list the variables under env", "includeTools": _NO_ALLOW_LIST}


def _url(word: str, node: Node) -> str:
    try:
        parts = urlsplit(word)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"\s", word)
    except ValueError:
        valid = False
    if not valid:
        raise node.error("expected a URL that starts with http:// or https://")
    return word


def _header(text: str, node: Node) -> str:
    if not text.strip().expandtabs().isprintable():
        raise node.error("a header cannot have a line break or another invisible character")
    return text.strip()


def _command(words: tuple[str, ...], node: Node) -> tuple[str, ...]:
    if not words or not words[0].strip():
        raise node.error("cannot be empty")
    first, *rest = words[0].split()
    if rest and shutil.which(first) and not shutil.which(words[0]):
        raise node.error("expected the program alone; list its arguments under args")
    return words


def _arguments(node: Node) -> tuple[str, ...]:
    if isinstance(node.value, str) and len(node.value.split()) > 1:
        raise node.error("expected a list with one argument in each item, such as [--port, 80]")
    return _TEXTS.read(node)


def _type(node: Node) -> str:
    if node.value == "sse":
        raise node.error("the old HTTP+SSE transport is not supported; use the server's Streamable HTTP URL")
    return _TYPES.read(node)


def _tools(node: Node) -> dict[str, Rules]:
    if isinstance(node.value, list):
        if [item.value for item in node.value] != ["*"]:  # Copilot's way to say "every tool"
            raise node.error(_NO_ALLOW_LIST)
        return {}
    return _TOOLS.read(node)


URL = WORD.then(_url)
_TEXTS = list_of(TEXT)
_TYPES = choice(*_COMMAND_TYPES, *URL_TYPES).named("transport")
_TOOLS = mapping_of(record(RULE_FIELDS).then(rules))
_HEADERS = mapping_of(TEXT.then(_header), r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", "not a header's name; write `Name: value`")
_FIELDS: dict[str, Shape[Any]] = {
    **dict.fromkeys(URL_KEYS, URL.about("The URL of a Streamable HTTP server.")),
    "headers": _HEADERS.about("Headers to send with every request to the URL."),
    "command": _TEXTS.then(_command).about("The program of a stdio server."),
    "args": Shape(_TEXTS.schema, _arguments).about("The program's arguments."),
    "env": mapping_of(TEXT, r"[^=\s]+", "write `NAME: value`").about("Variables to add to the program's environment."),
    "cwd": PATH.about("The directory to start the program in."),
    **RULE_FIELDS,
    "tools": Shape({"anyOf": [_TOOLS.schema, {"const": ["*"]}]}, _tools).about("Rules for single tools, by name."),
    **dict.fromkeys(_HIDE_KEYS, WORDS.about("Tools that are neither listed nor callable.")),
    "allow": list_of(choice(*SIDE_DOORS, "all")).about("Features to open, although no rule covers them."),
    "on_collision": choice("reject", "discard").about("What to do when the model sets a secure parameter."),
    **dict.fromkeys(TYPE_KEYS, Shape(_TYPES.schema, _type).about("Optional: url or command implies it.")),
    "disabled": FLAG.about("Whether to leave this server out."),
    "enabled": FLAG.about("Whether to serve this server."),
}
SERVER = record(_FIELDS, ignored=_IGNORED, refused=_REFUSED).named("server")


def is_enabled(node: Node) -> bool:
    flags = {name: FLAG.read(value) for name, _, value in node.entries() if name in ("disabled", "enabled")}
    return flags.get("enabled", True) and not flags.get("disabled", False)


def secret_variables(server: Node) -> Iterator[str]:
    """The variables of a server's headers and secret bindings. It need not be valid, since it may not be wanted."""
    yield from variables_in(headers) if (headers := server.members.get("headers")) else ()
    tools = server.members["tools"].members.values() if "tools" in server.members else ()
    for bind in (each.members["bind"] for each in (server, *tools) if "bind" in each.members):
        for source in bind.members.values():
            variable, secret = source.members.get("env"), source.members.get("secret")
            if FLAGS.get(str(secret.value).lower(), True) if secret else variable:
                yield from [str(variable.value)] if variable else variables_in(source)


def read_server(name: str, node: Node, withheld: frozenset[str]) -> ServerSettings:
    given = SERVER.read(node)
    return ServerSettings(
        name,
        _target(given, node, withheld),
        rules(given, node),
        given.get("tools", {}),
        hide=frozenset(tool for key in _HIDE_KEYS for tool in given.get(key, ())),
        allow=frozenset(given.get("allow", ())),
        on_collision=given.get("on_collision", "reject"),
    )


def _target(given: Json, node: Node, withheld: frozenset[str]) -> Target:
    kind = one_key(given, ("command", *URL_KEYS), node)
    types, foreign = (_COMMAND_TYPES, ["headers"]) if kind == "command" else (URL_TYPES, ["args", "env", "cwd"])
    for name, key, _ in node.entries():
        if (name in foreign and given[name]) or (name in TYPE_KEYS and given[name] not in types):
            raise key.error(f"does not go with {kind}; remove one of them")
    if kind != "command":
        return Url(given[kind], given.get("headers", {}))
    cwd = str(given["cwd"]) if "cwd" in given else None
    return Command((*given["command"], *given.get("args", ())), given.get("env", {}), cwd, withheld)
