"""The file's top level."""

import re
from dataclasses import fields
from pathlib import Path
from typing import Any

from mcp_secure_params.config.auth import AUTH, TENANT_CLAIM
from mcp_secure_params.config.document import read_document
from mcp_secure_params.config.servers import SERVER, is_held_to_claim, read_server, secret_variables
from mcp_secure_params.config.settings import Address, Settings
from mcp_secure_params.config.targets import is_enabled
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import (
    COUNT,
    DEFINITIONS,
    FLAG,
    PATH,
    SECONDS,
    UNREAD,
    WORD,
    Shape,
    list_of,
    mapping_of,
    nearest,
    one_key,
    record,
)
from mcp_secure_params.core.protocol import Json

# A file without `version` is of this version, and every later release must go on reading both.
VERSION = 1

_SERVER_KEYS = ("mcpServers", "servers")
# What editors, VS Code and Claude Desktop keep beside the servers.
_IGNORED = ("$schema", "inputs", "globalShortcut", "preferences")


def _address(word: str, node: Node) -> Address:
    try:
        return Address.parse(word)
    except SettingsError:
        raise node.error("expected PORT or HOST:PORT, such as 127.0.0.1:8080") from None


def _host(word: str, node: Node) -> str:
    if not re.fullmatch(r"[\w.-]+|\[[0-9a-fA-F:.]+\]", word):
        raise node.error("expected a host's name, without a scheme, port or wildcard, such as mcp.example.com")
    return word.lower()


def _origin(word: str, node: Node) -> str:
    if not re.fullmatch(r"[A-Za-z][\w+.-]*://[^/*\s]+/?", word):
        raise node.error("expected an origin, without a path or wildcard, such as https://app.example.com")
    return word.lower().rstrip("/")


_LIMITS = record(
    {
        limit.name: (SECONDS if limit.type is float else COUNT).about(f"By default {limit.default}.")
        for limit in fields(Limits)
    }
)
# Each has the name of its field in Settings.
_SETTINGS: dict[str, Shape[Any]] = {
    "listen": WORD.then(_address).about("[HOST:]PORT to serve HTTP on. Without it, the proxy serves stdio."),
    "auth": AUTH.about("Require a bearer token of every caller."),
    "no_auth": FLAG.about("Whether to serve an address other than loopback without auth."),
    "allowed_hosts": list_of(WORD.then(_host))
    .then(lambda hosts, _: frozenset(hosts))
    .about("Host names to accept, besides loopback, the listening address and the audience's host."),
    "allowed_origins": list_of(WORD.then(_origin))
    .then(lambda origins, _: frozenset(origins))
    .about("Origins of web pages that may call the proxy."),
    "audit": PATH.about("The file that gets one JSON line for each tool call."),
    "metrics": FLAG.about("Whether to serve Prometheus metrics at /metrics."),
    "tracing": FLAG.about("Whether to export OpenTelemetry spans, as the OTEL_* variables say."),
    "workers": COUNT.about("How many processes serve HTTP."),
    "limits": _LIMITS.then(lambda given, _: Limits(**given)).about("The sizes past which work is refused."),
}
# A server is read only once it is known to be wanted, so that the others need none of their variables.
_SERVERS = mapping_of(Shape(SERVER.schema, UNREAD.read)).about("The upstream servers, by name.")
_FILE = record(
    {
        "version": Shape({"const": VERSION}, UNREAD.read).about("The version of this file's format."),
        **_SETTINGS,
        **dict.fromkeys(_SERVER_KEYS, _SERVERS),
    },
    ignored=_IGNORED,
)


def file_schema() -> Json:
    """The file's JSON Schema, for editors."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Configuration of mcp-secure-params proxy",
        **_FILE.schema,
        "type": "object",
        "oneOf": [{"required": [key]} for key in _SERVER_KEYS],
        "$defs": DEFINITIONS,
    }


def load_settings(path: Path, *, only: str | None = None) -> Settings:
    """The settings in the file at `path`, with just the server named `only` if that is given."""
    root = read_document(path)
    # First, since a later version's keys would otherwise be reported as misspellings.
    for name, _, value in root.entries():
        if name == "version" and value.value != str(VERSION):
            raise value.error(f"this release reads version {VERSION}; upgrade it, or correct the number")
    given = _FILE.read(root)
    if "auth" in given and given.get("no_auth"):
        raise root.error("has both auth and no_auth; keep one of them")
    nodes = given[one_key(given, _SERVER_KEYS, root)]
    # One server's child must not inherit another's credentials, even if that other is not served.
    withheld = frozenset(variable for node in nodes.values() for variable in secret_variables(node))
    servers = {name: read_server(name, nodes[name], withheld) for name in _wanted(nodes, only, root)}
    for name, server in servers.items():
        if "auth" not in given and server.policy.value_that_needs_token():
            raise nodes[name].error(
                "claim, in_claim and require need a verified token; add auth, with an issuer and an audience"
            )
        if "auth" in given and given["auth"].admits_any_tenant and not is_held_to_claim(server, TENANT_CLAIM):
            raise nodes[name].error(
                "the users of any organisation could sign in; give the issuer tenants, require the claim tid, "
                "or use it for all tools: in a pin, a scoping rule, the URL or a header"
            )
    return Settings(servers, **{name: value for name, value in given.items() if name in _SETTINGS})


def _wanted(nodes: dict[str, Node], only: str | None, root: Node) -> list[str]:
    if only is None or not nodes:
        if not (names := [name for name, node in nodes.items() if is_enabled(node)]):
            raise root.error("there is no enabled server under mcpServers")
        return names
    if only not in nodes:
        raise SettingsError(f"{root.file} has no server {quote(only)}; {nearest(only, nodes)}")
    if not is_enabled(nodes[only]):
        raise nodes[only].error("this server is disabled")
    return [only]
