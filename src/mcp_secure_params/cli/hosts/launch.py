"""How a host would reach an entry's server, with its variables filled in."""

import io
import json
import os
import re
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from mcp_secure_params.cli.hosts.file import NO_PROJECT, Entry
from mcp_secure_params.config.document import read_text
from mcp_secure_params.config.targets import TYPE_KEYS, URL_KEYS, URL_TYPES
from mcp_secure_params.core.notation.shapes import one_key
from mcp_secure_params.core.notation.variables import NAME, expand
from mcp_secure_params.transport.targets import Command, Target, Url

# With these, the host gets the server's credentials in a way that only it knows.
_SIGN_IN_KEYS = ("oauth", "auth", "authProviderType", "headersHelper")
_HOST_FOLDERS = (".vscode", ".cursor", ".gemini")


def url_key(entry: Entry) -> str | None:
    """The key of the entry's URL, or None if it has a command. Raises for a server that only the host can reach."""
    fields, node = entry.fields(), entry.node
    key = one_key({name: value for name, value in fields.items() if value}, ("command", *URL_KEYS), node)
    if not isinstance(fields[key], str):
        raise node.error(f"its {key} must be a string")
    if key == "command":
        first, *rest = fields[key].split() or [""]
        if rest and not re.search(r"[/\\$]", first):
            raise node.error("its command must be the program alone; list the arguments under args")
        return None
    kinds = [fields[name] for name in TYPE_KEYS if name in fields]
    if "sse" in kinds or (not kinds and key != "httpUrl" and re.search(r"/sse/?(\?|$)", fields[key])):
        raise node.error("the old HTTP+SSE transport is not supported; use the server's Streamable HTTP URL")
    if any(kind not in URL_TYPES for kind in kinds) or not re.match(r"https?://|\$", fields[key], re.IGNORECASE):
        raise node.error('expected a URL that starts with http:// or https://, and the type "http" or none')
    for name in _SIGN_IN_KEYS:
        if (setting := fields.get(name)) and not (isinstance(setting, dict) and setting.get("enabled") is False):
            raise node.error(f"only the host can sign in with {name}; give the entry a token under headers instead")
    return key


def target_of(entry: Entry) -> Target:
    fields, key, workspace = entry.fields(), url_key(entry), _workspace(entry)

    def filled(value: Any) -> str:
        return _filled(entry, value, workspace or Path.cwd()) if isinstance(value, str) else json.dumps(value)

    def mapping(name: str) -> dict[str, str]:
        return {each: filled(value).strip() if key else filled(value) for each, value in _set(fields.get(name))}

    def path(name: str) -> Path:
        return Path(workspace or "", os.path.expanduser(filled(fields[name])))

    if key:
        try:
            return Url(filled(fields[key]).strip(), mapping("headers")).checked()
        except ValueError as error:
            raise entry.node.error(str(error)) from None
    loaded = dotenv_values(stream=io.StringIO(read_text(path("envFile")))) if fields.get("envFile") else {}
    argv = os.path.expanduser(filled(fields["command"])), *map(filled, fields.get("args", ()))
    cwd = path("cwd") if fields.get("cwd") else workspace
    return Command(argv, dict(_set(loaded)) | mapping("env"), str(cwd) if cwd else None)


def _set(values: dict[str, Any] | None) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in (values or {}).items() if value is not None]


def _workspace(entry: Entry) -> Path | None:
    """The folder that the host has open when it uses this entry, if the file tells."""
    if entry.project != NO_PROJECT:
        return Path(entry.project)
    file = entry.node.file.absolute()
    if file.parent.name in _HOST_FOLDERS and file.parents[1] != Path.home():
        return file.parents[1]
    return file.parent if file.name == ".mcp.json" else None


def _filled(entry: Entry, text: str, workspace: Path) -> str:
    file = entry.node.file.absolute()
    if file.name == "claude_desktop_config.json":
        return text  # Claude Desktop has no variables
    if file.parent.name == ".gemini":  # only Gemini CLI reads a bare $NAME
        text = re.sub(rf"\$({NAME})", lambda found: f"${{{found[1]}}}" if found[1] in os.environ else found[0], text)
    if asked := re.search(r"\$\{(?:input|command|config):[\w.-]*\}", text):
        raise entry.node.error(f"only the host can fill in {asked[0]}; give the server's command or URL instead")
    built_in = {"workspaceFolder": workspace, "workspaceFolderBasename": workspace.name, "userHome": Path.home()}
    for name, value in (built_in | {"pathSeparator": os.sep, "/": os.sep}).items():
        text = text.replace(f"${{{name}}}", str(value).replace("${", "$${"))
    return expand(entry.node, text)
