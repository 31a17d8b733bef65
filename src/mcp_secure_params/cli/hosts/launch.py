"""How a host would reach an entry's server.

The entry is put into the proxy's own spelling, with the host's variables filled in, and read as the proxy reads one.
"""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcp_secure_params.cli.arguments import VARIABLE, shown_variable
from mcp_secure_params.cli.hosts.dialects import CODEX, environment_name
from mcp_secure_params.cli.hosts.file import NO_PROJECT, Entry
from mcp_secure_params.config.document import read_text
from mcp_secure_params.config.targets import (
    OLD_TRANSPORT,
    TARGET_FIELDS,
    TYPE_KEYS,
    URL_KEYS,
    URL_TYPES,
    read_target,
    refuse_command_line,
)
from mcp_secure_params.config.url_template import UrlTemplate
from mcp_secure_params.config.workspace import escaped, folder_variables, workspace_of
from mcp_secure_params.core.notation.node import node_of
from mcp_secure_params.core.notation.shapes import one_key, record
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.transport.targets import Target

# With these, the host gets the server's credentials in a way that only it knows.
_HOST_SIGN_IN_KEYS = ("authProviderType", "headersHelper", "http_headers_helper")
_OAUTH_KEYS = ("oauth", "auth", "oauth_resource")
_TARGET = record(TARGET_FIELDS)


def url_key(entry: Entry) -> str | None:
    """The key of the entry's URL, or None if it has a command. Raises for a server that only the host can reach.

    It needs no variable's value, so `wrap` can judge an entry that only the host could start.
    """
    fields, node = entry.fields(), entry.node
    if "settings" in fields and not fields.keys() & {"command", *URL_KEYS}:
        raise node.error("only the host's extension knows how to start this server; list it with a command instead")
    key = one_key({name: value for name, value in fields.items() if value}, ("command", *URL_KEYS), node)
    if key == "command":
        refuse_command_line(str(command_of(entry)[0]), node)
        return None
    if not isinstance(url := fields[key], str):
        raise node.error(f"its {key} must be a string")
    kinds = [fields[name] for name in TYPE_KEYS if name in fields]
    says_streamable = key == "httpUrl" or entry.host is CODEX or any(kind != "remote" for kind in kinds)
    if "sse" in kinds or (not says_streamable and re.search(r"/sse/?(\?|$)", url)):
        raise node.error(OLD_TRANSPORT)
    if any(kind not in URL_TYPES for kind in kinds) or not re.match(r"\s*https?://|[${]", url, re.IGNORECASE):
        raise node.error('expected a URL that starts with http:// or https://, and the type "http" or none')
    for name in _HOST_SIGN_IN_KEYS:
        if fields.get(name):
            raise node.error(f"only the host can sign in with {name}; give the entry a token under headers instead")
    for name in _OAUTH_KEYS:
        if (setting := fields.get(name)) and not (isinstance(setting, dict) and setting.get("enabled") is False):
            raise node.error(f"only the host can sign in with {name}; remove that key, and use the login command")
    return key


def command_of(entry: Entry) -> list[Any]:
    """The program and the arguments of an entry, as they are written."""
    fields = entry.fields()
    command = fields.get("command")
    return [*(command if isinstance(command, list) else [command]), *fields.get("args", ())]


def target_of(entry: Entry) -> Target:
    key = url_key(entry)
    ours = node_of(_escaped(_url_fields(entry, key) if key else _command_fields(entry)))
    node = replace(ours, keys=entry.node.error("").args[0])  # so that a mistake is reported at the host's entry
    target = read_target(_TARGET.read(node), node, frozenset())
    assert not isinstance(target, UrlTemplate)  # every ${ has been escaped
    return target


def _url_fields(entry: Entry, key: str) -> Json:
    fields = entry.fields()
    url, headers = _filled(entry, fields[key]), _filled_mapping(entry, entry.host.headers_key)
    for text in (url, *headers.values()):
        if left := VARIABLE.search(text):
            raise entry.node.error(f"{entry.host.name} would not fill in {shown_variable(left[0])}, and send that text")
    # Codex's headers from the environment. It leaves out those whose variable is unset.
    for name, variable in (fields.get("env_http_headers") or {}).items():
        if value := os.environ.get(str(variable)):
            headers[name] = value
    if variable := fields.get("bearer_token_env_var"):
        if not os.environ.get(str(variable)):
            raise entry.node.error("its bearer_token_env_var must name a variable that is set and not empty")
        headers["Authorization"] = f"Bearer {os.environ[str(variable)]}"
    return {"url": url, "headers": headers}


def _command_fields(entry: Entry) -> Json:
    fields, workspace = entry.fields(), _workspace(entry)
    program, *args = (_filled(entry, word) for word in command_of(entry))
    ours = {"command": os.path.expanduser(program), "args": args, "env": _filled_mapping(entry, entry.host.env_key)}
    for name in ("cwd", "envFile"):
        if fields.get(name):
            ours[name] = str(Path(workspace or "", os.path.expanduser(_filled(entry, fields[name]))))
    return {"cwd": str(workspace), **ours} if workspace else ours


def _workspace(entry: Entry) -> Path | None:
    return workspace_of(entry.node.file) if entry.project == NO_PROJECT else Path(entry.project)


def _filled_mapping(entry: Entry, key: str) -> dict[str, str]:
    return {name: _filled(entry, value) for name, value in (entry.fields().get(key) or {}).items() if value is not None}


def _filled(entry: Entry, value: Any) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    return entry.host.variable.sub(lambda variable: _value_of(entry, variable), value)


def _value_of(entry: Entry, variable: re.Match[str]) -> str:
    parts = variable.groupdict()
    if name := environment_name(variable):
        if (value := os.environ.get(name) or parts.get("default")) is not None:
            return value
        if parts.get("env_bare"):
            return variable[0]  # it may be a shell's, or no variable at all
        raise entry.node.error(f"the variable {name} is not set, or is empty")
    if parts.get("folder"):
        return folder_variables(_workspace(entry) or Path.cwd())[parts["folder"]]
    if parts.get("file"):
        return read_text(entry.node.file.parent / os.path.expanduser(parts["file"])).strip()
    raise entry.node.error(f"only the host can fill in {variable[0]}; give the server's command or URL instead")


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _escaped(member) for name, member in value.items()}
    return list(map(_escaped, value)) if isinstance(value, list) else escaped(value)
