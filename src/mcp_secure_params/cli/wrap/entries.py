"""An entry with the proxy in front, and the way back. All that the way back needs is in the entry itself."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from mcp_secure_params.cli.hosts import Entry, url_key
from mcp_secure_params.cli.wrap.proxy_line import Option, ProxyLine, launcher
from mcp_secure_params.config.targets import TYPE_KEYS, URL_KEYS
from mcp_secure_params.core.protocol import Json, without

# Holds the keys that a URL entry had, such as "type=http url headers". Hosts drop comments and keys that they do not
# know when they rewrite their file, but they keep `env`.
UNDO_VARIABLE = "MCP_SECURE_PARAMS_UNDO"
URL_VARIABLE = "MCP_URL"

_TOUCHED = frozenset({*TYPE_KEYS, "headers", "env", "args"})


@dataclass(frozen=True, slots=True)
class Change:
    fields: Json
    renamed: dict[tuple[str, ...], str] = field(default_factory=dict)


def proxy_line(fields: Json) -> ProxyLine | None:
    return ProxyLine.parse([fields.get("command"), *fields.get("args", ())])


def wrapped(entry: Entry, options: list[Option]) -> Change:
    fields = entry.fields()
    if key := url_key(entry):
        return _wrapped_url(entry, key, options)
    ours = launcher(fields.get("env") or {})
    if line := _own_line(entry):
        # The installation may have moved. A longer launcher, such as uvx or docker, was the user's choice.
        line = replace(line, launcher=ours) if len(line.launcher) == 1 else line
    else:
        # A lone program needs no `--`, and leaving it out tells `unwrapped` that there was no `args`.
        server = ["--", fields["command"], *fields["args"]] if "args" in fields else [fields["command"]]
        line = ProxyLine(ours, [], server)
    return Change(_starting(fields, line.with_options(options).words()))


def unwrapped(entry: Entry) -> Change:
    fields = entry.fields()
    if (line := _own_line(entry)) is None:
        return Change(fields)
    server = line.server[1:] if line.server[:1] == ["--"] else line.server
    if line.values("--url-env") or (server and "://" in str(server[0])):
        return _unwrapped_url(entry, line)
    if not server:
        raise entry.node.error("its proxy names no server, so there is none to restore")
    fields = _starting(fields, server)
    return Change(without(fields, "args") if line.server == server[:1] else fields)


def _own_line(entry: Entry) -> ProxyLine | None:
    line = proxy_line(entry.fields())
    if line and line.values("--config"):
        raise entry.node.error("it starts the proxy with --config, so its server and rules are in that file")
    return line


def _wrapped_url(entry: Entry, key: str, options: list[Option]) -> Change:
    # Any user can read a process's arguments, and the host would fill a ${TOKEN} in there. So headers go into `env`,
    # where each host fills in variables as it did before.
    fields = entry.fields()
    if fields.get("args") or "command" in fields:
        raise entry.node.error(f"it has a command or args beside its {key}; remove them")
    had = [f"{name}={fields[name]}" if name in TYPE_KEYS else name for name in fields if name in (key, *_TOUCHED)]
    env, own = {UNDO_VARIABLE: " ".join(had)}, fields.get("env") or {}
    renamed: dict[tuple[str, ...], str] = {(key,): "command"}
    options, server = list(options), [fields[key]]
    if re.search("[$%?@]", fields[key]):
        variable = _unused(URL_VARIABLE, env | own)
        env[variable] = server.pop()
        options.append(("--url-env", variable))
    for name, value in (fields.get("headers") or {}).items():
        if not str(value or "").strip():
            raise entry.node.error("one of its headers is empty; fill it in, or remove it")
        variable = renamed["headers", name] = _unused("MCP_HEADER_" + re.sub("[^A-Z0-9]", "_", name.upper()), env | own)
        env[variable] = value
        options.append(("--header-env", f"{name}={variable}"))
    if "env" not in fields:
        renamed["headers",] = "env"
    fields = {renamed.get((name,), name): "stdio" if name in TYPE_KEYS else value for name, value in fields.items()}
    fields = _starting(without(fields, "headers"), ProxyLine(launcher(own), options, server).words())
    return Change(_with(fields, "env", env | own, after="args"), renamed)


def _unwrapped_url(entry: Entry, line: ProxyLine) -> Change:
    fields = entry.fields()
    env = dict(fields.get("env") or {})
    # An entry that was wrapped by hand gets the form that all hosts read.
    had = dict(word.partition("=")[::2] for word in str(env.pop(UNDO_VARIABLE, "type=http url")).split())
    key = next((name for name in URL_KEYS if name in had), "url")
    renamed: dict[tuple[str, ...], str] = {("command",): key}

    def taken(variable: str) -> Any:
        if variable not in env:
            raise entry.node.error("its proxy reads the URL or a header from a variable that is not under env")
        return env.pop(variable)

    url = taken(line.values("--url-env")[-1]) if line.values("--url-env") else line.server[-1]
    headers = {name.strip(): value.strip() for name, _, value in (h.partition(":") for h in line.values("--header"))}
    for name, _, variable in (option.partition("=") for option in line.values("--header-env")):
        headers[name], renamed["env", variable] = taken(variable), name
    keeps_env, keeps_headers = bool(env) or "env" in had, bool(headers) or "headers" in had
    if keeps_headers and not keeps_env:
        renamed["env",] = "headers"
    else:
        renamed = {("command",): key}
    fields = {renamed.get((name,), name): value for name, value in fields.items()} | {key: url}
    fields = fields | {"args": []} if "args" in had else without(fields, "args")
    fields = fields | {"env": env} if keeps_env else without(fields, "env")
    fields = _with(fields, "headers", headers, after=key) if keeps_headers else fields
    return Change(without(fields, *(set(TYPE_KEYS) - had.keys())) | {k: had[k] for k in TYPE_KEYS if k in had}, renamed)


def _starting(fields: Json, words: list[Any]) -> Json:
    return _with(fields | {"command": words[0]}, "args", words[1:], after="command")


def _with(fields: Json, key: str, value: Any, *, after: str) -> Json:
    names = list(fields)
    if key not in fields:
        names.insert(names.index(after) + 1, key)
    return {name: value if name == key else fields[name] for name in names}


def _unused(name: str, env: Json) -> str:
    while name in env:
        name += "_"
    return name
