"""What a faulty file is told."""

import json
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_secure_params.config.loader import load_settings
from mcp_secure_params.core.errors import SettingsError

SECRET = "sk_hunter2"
SERVER = "mcpServers:\n  a:\n    command: x\n"
REMOTE = "mcpServers:\n  a:\n    url: https://x.example\n"
BIND = SERVER + "    bind:\n      p: "
BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
CHAIN = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))

FAULTS = [
    (SERVER + "    bnid: {}", ":4:5: mcpServers.a.bnid: unknown key; did you mean 'bind'?"),
    (SERVER + "    onCollision: reject", "did you mean 'on_collision'?"),
    (SERVER.replace("mcpServers", "mcp_servers"), ":1:1: mcp_servers: unknown key; did you mean 'mcpServers'?"),
    ('{\n\t/* a */ "listn": 1}', ":2:10: listn: unknown key; did you mean 'listen'?"),
    (
        SERVER + "    allow: [prompts, resorces]",
        ":4:22: mcpServers.a.allow[1]: unknown value; did you mean 'resources'?",
    ),
    (json.dumps({"k" * 1023: 1}), "a key is past the limit of 1022 characters"),
    (SERVER + "bind: {p: 1}", ":4:1: bind: unknown key"),
    (SERVER + "    bind:\n    tenant: a", "mcpServers.a.tenant: unknown key"),
    (SERVER + "    bind: {p: 1}\n    bind: {q: 1}", ":5:5: 'bind' is also on line 4"),
    ('{"servers": {"a": {},\n"a": {}}}', ":2:1: 'a' is also on line 1"),
    (SERVER + "    bind: {p: 1}\n    expose: p", "'p' is under both bind and expose"),
    (SERVER + f"    bind: [p={SECRET}]", "expected `name: value` pairs, found a list"),
    (SERVER + f"    bind:\n      p:{SECRET}", "with a space after each colon"),
    (SERVER + f"    bind: {{p:{SECRET}}}", "has no value"),
    (SERVER + f"    env: {{KEY={SECRET}}}", "write `NAME: value`"),
    (SERVER + f"    args: --key {SECRET}", "one argument in each item"),
    (SERVER.replace(": x", f": sh -c {SECRET}"), "list its arguments under args"),
    (SERVER + "    url: https://x.example", "has both command and url"),
    (SERVER + "    type: http", "type: does not go with command"),
    (SERVER + "    envFile: .env", "cannot read"),
    (SERVER + "    disabled: true", "no enabled server"),
    (SERVER + "    tools: {t: {expose: {p: {in_claim: c}}}}", "add auth"),
    (REMOTE + "    type: sse", "HTTP+SSE transport is not supported"),
    (REMOTE + "    env: {A: b}", "env: does not go with url"),
    (REMOTE + f'    headers: {{A: "{SECRET}\\r\\nB: c"}}', "line break"),
    (REMOTE + f"    headers: {{Authorization Bearer {SECRET}}}", "not a header's name"),
    (REMOTE + "    headers: {A: Bearer ${KEY}}", "put text that has ${...} in quotes"),
    (REMOTE.replace("https://", f"{SECRET}@"), "starts with http:// or https://"),
    (REMOTE.replace(".example", f".example:{SECRET}"), "starts with http:// or https://"),
    (BIND, ":5:9: mcpServers.a.bind.p: has no value"),
    (BIND + "null", "has no value"),
    (BIND + f"#{SECRET}", "has no value"),
    (BIND + f"*{SECRET}", "starts with * in quotes"),
    (BIND + f"!{SECRET}", "starts with ! in quotes"),
    (BIND + f"@{SECRET}", "not valid YAML"),
    (BIND + f"{{{SECRET}}}", "unknown key"),
    (BIND + f'"{SECRET}', "not valid YAML"),
    (BIND + '"C:\\Users"', "backslashes in single quotes"),
    (BIND + f"\u201c{SECRET}\u201d", "curly quote"),
    (BIND + "acme\u00a0", "invisible character"),
    (BIND + "a\x1b", ":5: this line has a control character"),
    (BIND + '"a\\0"', "NUL"),
    (BIND + "{{ template }}", "a key must be text"),
    (BIND + "{claim: org}", "add auth"),
    (BIND + "{claim: []}", "needs the name of a claim"),
    (BIND + "{secret: true}", "needs one of: value, env, file, claim"),
    (BIND + f"{{value: a, secret: {SECRET}}}", "expected true or false"),
    (BIND + "{env: KEY, file: f}", "has both env and file"),
    (BIND + "{env: UNSET}", "the variable UNSET is not set"),
    (BIND + "{env: EMPTY}", "the variable EMPTY is not set, or is empty"),
    (BIND + f"{{env: {SECRET}}}", "this variable is not set"),
    (BIND + "{env: '${KEY}'}", "the bare name of an environment variable"),
    (BIND + "${KEY}${UNSET}", "the variable UNSET is not set"),
    (BIND + "${EMPTY}", "the variable EMPTY is not set, or is empty"),
    (BIND + "${input:token}", "write a variable as ${NAME}"),
    (BIND + "${A:-${KEY}}", "write a variable as ${NAME}"),
    (BIND + f"${{{SECRET}", "write a variable as ${NAME}"),
    (SERVER + "listen: ${KEY}", "listen: expected PORT or HOST:PORT"),
    (SERVER + "workers: 0", "a whole number above 0"),
    (SERVER + "limits: {request_bytes: 16MB}", "limits.request_bytes: expected a whole number"),
    (SERVER + "limits: {call_seconds: nan}", "a number of seconds"),
    (SERVER + "allowed_hosts: https://x.example", "without a scheme"),
    (SERVER + "allowed_origins: ['*']", "expected an origin"),
    (SERVER + "auth:", "auth: the key 'issuer' is missing"),
    (SERVER + "auth: {issuer: 'http://id.example', audience: a}", "auth.issuer: must start with https://"),
    (SERVER + "auth: {issuer: 'https://id.example', audience: a}\nno_auth: yes", "both auth and no_auth"),
    ("future: 1\nversion: 2", "this release reads version 1"),
    (SERVER + "---\n" + SERVER, "a second document"),
    (SERVER.replace("    ", "\t"), "indent with spaces"),
    ('{"servers": {"a": {"command": "C:\\app"}}}', "double each backslash"),
    (f'{{"servers": {{"a": {{"args": ["{SECRET}" "b"]}}}}}}', "missing comma"),
    (f'{{"servers": {{"a": {{"command": "{SECRET}', "not valid JSON"),
    ('{"servers": {"a": {"args": [80 "b"]}}}', "missing comma"),
    ('{"servers": {"a": {"args": [80\n443]}}}', "missing comma"),
    (SERVER + "    confine:\n      branch:\n        except: main, master", "write a list as [a, b]"),
    (SERVER + "    hide:\n      - drop_*, delete_*", "hide: write a list as [a, b]"),
    (SERVER + "    hide:\n      - drop_*\n        - delete_*", "or as lines of `- a`"),
    ("# nothing", "the file is empty"),
    ("listen: 80", "needs one of: mcpServers, servers"),
    (f"```yaml\n{SERVER}```", "remove the ``` lines"),
    ("listen:\u00a080\n" + SERVER, "a no-break space"),
    ("mcpServers:", "no enabled server"),
    ("x-a: &a [*a]", "no finished anchor"),
    (BOMB, "with its aliases expanded, this is past the limit"),
    (CHAIN, "levels of nesting"),
    ("[" * 100_000, "nesting"),
    ("#" * 5_000_000, "past the limit"),
    (SERVER.encode("utf-16"), "not in UTF-8"),
    (SERVER.encode("utf-16-le"), "not in UTF-8"),
    (f"# é {SECRET}".encode("cp1252"), "not in UTF-8"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_fault_is_named_on_one_line_that_holds_no_secret(tmp_path, monkeypatch, text, message):
    monkeypatch.setenv("KEY", SECRET)
    monkeypatch.setenv("EMPTY", "")
    (file := tmp_path / "proxy.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(SettingsError) as raised:
        load_settings(file)
    assert message in str(raised.value) and str(raised.value).startswith(str(file)) and str(raised.value).isprintable()
    assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_a_missing_file_and_an_unknown_server_are_named(tmp_path):
    with pytest.raises(SettingsError, match=r"cannot read .*proxy\.yaml: No such file"):
        load_settings(file := tmp_path / "proxy.yaml")
    file.write_text("mcpServers: {orders: {command: x}, old: {command: x, enabled: false}}")
    with pytest.raises(SettingsError, match="no server 'ordres'; did you mean 'orders'"):
        load_settings(file, only="ordres")
    with pytest.raises(SettingsError, match="this server is disabled"):
        load_settings(file, only="old")


KEYS = st.sampled_from(
    ["url", "command", "args", "bind", "expose", "tools", "value", "env", "file", "cwd", "type", "p"]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(["http://[", "~\0", "${", "\ud800"])
TREES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3))


@given(st.dictionaries(KEYS, TREES, max_size=2), st.text("{}[]\"'\\/*&!:,-#<\t\n a", max_size=4), st.integers(0, 80))
def test_any_file_loads_or_gets_a_one_line_message(tmp_path_factory, entry, slip, place):
    text = json.dumps({"mcpServers": {"a": {"command": "x", **entry}}})
    (file := tmp_path_factory.getbasetemp() / "any.json").write_text(text[:place] + slip + text[place:])
    try:
        assert load_settings(file).servers
    except SettingsError as error:
        assert str(error).isprintable()
