"""An entry with the proxy in front, and the way back. All that the way back needs is in the entry itself."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from mcp_secure_params.cli.hosts import Entry, command_of, url_key
from mcp_secure_params.cli.hosts.dialects import Dialect
from mcp_secure_params.cli.wrap.json_editing import Renamed
from mcp_secure_params.cli.wrap.launcher import is_installation, launcher
from mcp_secure_params.cli.wrap.proxy_line import Option, ProxyLine
from mcp_secure_params.config.targets import TYPE_KEYS, URL_KEYS
from mcp_secure_params.core.protocol import Json, without

# Holds the keys that a URL entry had, such as "type=http url headers". Hosts drop comments and keys that they do not
# know when they rewrite their file, but they keep `env`.
UNDO_VARIABLE = "MCP_SECURE_PARAMS_UNDO"
URL_VARIABLE = "MCP_URL"

# Codex's keys for headers that come from the environment. It passes a child only the variables under `env_vars`.
_HEADER_VARIABLES, _TOKEN_VARIABLE, _PASSED_ON = "env_http_headers", "bearer_token_env_var", "env_vars"


@dataclass(frozen=True, slots=True)
class Change:
    """An entry's new fields, and the new name of each member that keeps its place."""

    fields: Json
    renamed: Renamed = field(default_factory=dict)


def proxy_line(entry: Entry) -> ProxyLine | None:
    """The proxy's command line, if the entry is wrapped."""
    return ProxyLine.parse(command_of(entry))


def wrapped(entry: Entry, options: list[Option]) -> Change:
    fields, host = entry.fields(), entry.host
    if key := url_key(entry):
        return _wrapped_url(entry, key, options)
    words, env = command_of(entry), fields.get(host.env_key) or {}
    if line := _own_line(entry):
        # The installation may have moved. Another launcher, such as uvx or docker, was the user's choice.
        line = replace(line, launcher=launcher(env, line.command)) if is_installation(line.launcher) else line
    else:
        # A lone program needs no `--`, and leaving it out tells `unwrapped` that there was no `args`.
        line = ProxyLine(launcher(env, words), [], ["--", *words] if "args" in fields or not host.has_args else words)
    return Change(_starting(host, fields, line.with_options(options).words()))


def unwrapped(entry: Entry) -> Change:
    fields = entry.fields()
    if (line := _own_line(entry)) is None:
        return Change(fields)
    if line.values("--url-env") or (line.command and "://" in str(line.command[0])):
        return _unwrapped_url(entry, line)
    if not line.command:
        raise entry.node.error("its proxy names no server, so there is none to restore")
    fields = _starting(entry.host, fields, line.command)
    return Change(without(fields, "args") if len(line.server) == 1 else fields)


def _own_line(entry: Entry) -> ProxyLine | None:
    line = proxy_line(entry)
    if line and line.values("--config"):
        raise entry.node.error("it starts the proxy with --config, so its server and rules are in that file")
    return line


def _wrapped_url(entry: Entry, key: str, options: list[Option]) -> Change:
    # Any user can read a process's arguments, and the host would fill a ${TOKEN} in there. So headers go into `env`,
    # where each host fills in variables as it did before.
    fields, host = entry.fields(), entry.host
    if fields.get("args") or "command" in fields:
        raise entry.node.error(f"it has a command or args beside its {key}; remove them")
    touched = (key, *TYPE_KEYS, "args", host.headers_key, host.env_key, _HEADER_VARIABLES)
    had = [f"{name}={fields[name]}" if name in TYPE_KEYS else name for name in fields if name in touched]
    env, own = {UNDO_VARIABLE: " ".join(had)}, fields.get(host.env_key) or {}
    renamed: dict[tuple[str, ...], str] = {(key,): "command"}
    options, server = list(options), [fields[key]]
    if re.search("[$%?@{]", fields[key]):
        variable = _unused(URL_VARIABLE, env | own)
        env[variable] = server.pop()
        options.append(("--url-env", variable))
    for name, value in (fields.get(host.headers_key) or {}).items():
        if not str(value or "").strip():
            raise entry.node.error("one of its headers is empty; fill it in, or remove it")
        variable = _unused("MCP_HEADER_" + re.sub("[^A-Z0-9]", "_", name.upper()), env | own)
        env[variable], renamed[host.headers_key, name] = value, variable
        options.append(("--header-env", f"{name}={variable}"))
    passed_on = list((fields.get(_HEADER_VARIABLES) or {}).values())
    options += [("--header-env", f"{name}={each}") for name, each in (fields.get(_HEADER_VARIABLES) or {}).items()]
    if _TOKEN_VARIABLE in fields:
        passed_on.append(fields[_TOKEN_VARIABLE])
        options.append(("--bearer-env", fields[_TOKEN_VARIABLE]))
    if host.env_key not in fields:
        renamed[host.headers_key,] = host.env_key
    fields = _with_keys(fields, renamed) | {name: host.command_type for name in TYPE_KEYS if name in fields}
    fields = without(fields, host.headers_key, _HEADER_VARIABLES, _TOKEN_VARIABLE)
    fields = _starting(host, fields, ProxyLine(launcher(own, []), options, server).words())
    last = "args" if host.has_args else "command"
    fields = _with(fields, host.env_key, env | own, after=last)
    return Change(_with(fields, _PASSED_ON, passed_on, after=last) if passed_on else fields, renamed)


def _unwrapped_url(entry: Entry, line: ProxyLine) -> Change:
    fields, host = entry.fields(), entry.host
    env = dict(fields.get(host.env_key) or {})
    had = dict(word.partition("=")[::2] for word in str(env.pop(UNDO_VARIABLE, host.url_entry)).split())
    key = next((name for name in URL_KEYS if name in had), "url")
    renamed: dict[tuple[str, ...], str] = {("command",): key}

    def taken(variable: str) -> Any:
        if variable not in env:
            raise entry.node.error("its proxy reads the URL or a header from a variable that is not under env")
        return env.pop(variable)

    url = taken(line.values("--url-env")[-1]) if line.values("--url-env") else line.server[-1]
    headers = {name.strip(): value.strip() for name, _, value in (h.partition(":") for h in line.values("--header"))}
    from_environment: Json = {_HEADER_VARIABLES: {}} if _HEADER_VARIABLES in had else {}
    for name, _, variable in (option.partition("=") for option in line.values("--header-env")):
        if variable in fields.get(_PASSED_ON, ()):
            from_environment.setdefault(_HEADER_VARIABLES, {})[name] = variable
        else:
            headers[name], renamed[host.env_key, variable] = taken(variable), name
    for variable in line.values("--bearer-env"):
        if variable in fields.get(_PASSED_ON, ()):
            from_environment[_TOKEN_VARIABLE] = variable
        else:
            headers["Authorization"] = f"Bearer {taken(variable)}"
    keeps_env, keeps_headers = bool(env) or host.env_key in had, bool(headers) or host.headers_key in had
    if keeps_headers and not keeps_env:
        renamed[host.env_key,] = host.headers_key
    else:
        renamed = {("command",): key}
    fields = without(_with_keys(fields, renamed), _PASSED_ON) | {key: url} | from_environment
    fields = fields | {"args": []} if "args" in had else without(fields, "args")
    fields = fields | {host.env_key: env} if keeps_env else without(fields, host.env_key)
    fields = _with(fields, host.headers_key, headers, after=key) if keeps_headers else fields
    return Change(without(fields, *(set(TYPE_KEYS) - had.keys())) | {k: had[k] for k in TYPE_KEYS if k in had}, renamed)


def _starting(host: Dialect, fields: Json, words: list[Any]) -> Json:
    """`fields` with the command line `words`."""
    if not host.has_args:
        return fields | {"command": words}
    return _with(fields | {"command": words[0]}, "args", words[1:], after="command")


def _with_keys(fields: Json, renamed: Renamed) -> Json:
    return {renamed.get((name,), name): value for name, value in fields.items()}


def _with(fields: Json, key: str, value: Any, *, after: str) -> Json:
    names = list(fields)
    if key not in fields:
        names.insert(names.index(after) + 1, key)
    return {name: value if name == key else fields[name] for name in names}


def _unused(name: str, env: Json) -> str:
    while name in env:
        name += "_"
    return name
