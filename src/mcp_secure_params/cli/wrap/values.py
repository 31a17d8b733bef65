"""Whether the values of `wrap`'s options will mean the same once the host has started the proxy with them."""

import os
import re
from collections.abc import Iterator, Sequence

from mcp_secure_params.cli.arguments import (
    OUR_NOTATION,
    VARIABLE,
    UsageError,
    refuse_unexpanded,
    shown_variable,
)
from mcp_secure_params.cli.hosts import Entry, url_key
from mcp_secure_params.cli.hosts.dialects import Dialect, environment_name
from mcp_secure_params.cli.terminal import PROGRAM
from mcp_secure_params.cli.wrap.proxy_line import Option
from mcp_secure_params.transport.targets import Url
from mcp_secure_params.upstream.sign_in.file import SignInFile

# What a host or the proxy fills in may well be a full path.
_STARTS_WITH_VARIABLE = re.compile(r"\$\{|\$[A-Z_]|\{(?:env|file):")


def for_host(option: Option, host: Dialect) -> Option:
    """`option` with any path in full, since a host may start the proxy anywhere. Raises if `host` would spoil it."""
    if len(option) == 1:
        return option
    flag, text = option
    _check(flag, text, host)
    if flag == "--policy" and not (host.variable.search(text) or os.path.isfile(_full(text))):
        raise UsageError(f"--policy names no file: {text}")
    if flag in ("--policy", "--audit"):
        return flag, _full(text)
    if flag == "--under":
        name, _, folder = text.partition("=")
        return flag, f"{name}={_full(folder)}"
    return option


def _check(flag: str, text: str, host: Dialect) -> None:
    if not host.keeps_unknown and OUR_NOTATION.search(text):
        raise UsageError(f"{host.name} may fill in the ${{...}} of {flag} itself; put the rule in a file, for --policy")
    for variable in host.variable.finditer(text):
        if text.endswith("$", 0, variable.start()):
            raise UsageError(f"{host.name} would fill in the $${{...}} of {flag}; put the rule in a file, for --policy")
        # Unset, it would turn /srv/TENANT into the folder of all tenants. The proxy refuses a wholly empty value.
        if host.blanks_unset and environment_name(variable) and text[: variable.start()].partition("=")[2]:
            raise UsageError(
                f"{host.name} would drop {variable[0]} from {flag} if it were unset, and leave a wider scope; "
                "make the variable the whole value, or put the rule in a file, for --policy"
            )
    rest = host.variable.sub("_", text)
    if foreign := VARIABLE.search(OUR_NOTATION.sub("_", rest)):
        spelling = f", or spell a variable as {host.example}" if host.example else ""
        raise UsageError(
            f"{host.name} does not fill in {shown_variable(foreign[0])}; give {flag} the value itself{spelling}"
        )
    refuse_unexpanded(rest, flag)


def _full(path: str) -> str:
    # Not normalised: `..` after a link or a variable is not the folder before it.
    path = os.path.expanduser(path)
    if _STARTS_WITH_VARIABLE.match(path):
        return path
    return os.getcwd() if path == os.curdir else os.path.join(os.getcwd(), path.removeprefix("./"))


def notes(entry: Entry, options: Sequence[Option]) -> Iterator[str]:
    """What could keep the wrapped entry from working, and only the user can know."""
    fields, env_key = entry.fields(), entry.host.env_key
    passed_on = [*(fields.get(env_key) or ()), *fields.get("env_vars", ())]
    for option in options:
        name, _, value = option[-1].partition("=")
        if option[0] == "--bind-secret" and value not in passed_on:
            # Unquoted and unwritten, since it may be the secret itself, given by mistake.
            if value not in os.environ:
                raise UsageError(
                    f"--bind-secret {name}= must name a variable that is under the entry's {env_key}, or is set here"
                )
            yield f"{value} is not under the entry's {env_key}. Add it there: most hosts pass on few of their own."
        if option[0] == "--bind" and value.split("/")[0] in (".", "..", "~"):
            yield f"{name} is a relative path, and the host may start the server anywhere. A full path is safer."
    key = url_key(entry)
    has_token = any(fields.get(name) for name in (entry.host.headers_key, "env_http_headers", "bearer_token_env_var"))
    if key and not has_token and SignInFile(fields[key]).stamp() is None:
        url = "URL" if VARIABLE.search(fields[key]) else Url(fields[key])
        yield f"The proxy cannot use the host's sign-in. If this server needs one, run: {PROGRAM} login {url}"
    if any(option[0] == "--expose" for option in options):
        yield "A host without the Secure Parameters extension will not see the tools that have an exposed parameter."
