"""Each host's own spelling of an entry: how it is read, wrapped and restored."""

import json
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_secure_params.cli.arguments import UsageError
from mcp_secure_params.cli.hosts import HostFile, target_of
from mcp_secure_params.cli.wrap import launcher, wrap
from mcp_secure_params.cli.wrap.entries import unwrapped
from mcp_secure_params.config.loader import load_settings
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.transport.targets import Command, Url
from tests.cli.running import changed, wrapping

RULE = ("--bind", "tenant=acme")
TOML_BEFORE = '# 東京\nmodel = "o"\n\n[mcp_servers.b]\ncommand = "b"\n\n[projects."/x"]\ntrust_level = "trusted"\n\n'
CODEX = {
    "command": '[mcp_servers.a]\ncommand = "uvx" # one\nargs = ["x", "-y"] # two\n',
    "no args, no last newline": "[mcp_servers.a]\n  command='C:\\Program Files\\s.exe'",
    "empty args": '[mcp_servers."a"]\nargs = []\ncommand = "s"\nenv = {}\n',
    "long args": "[mcp_servers.a]\ncommand = 's'\nargs = [ # one\n  'x', # two\n  # three\n  \"#\",\n]\n",
    "env after another table": '[mcp_servers.a]\ncommand = "s"\n\n[tui]\nx = 1\n\n[mcp_servers.a.env]\nA = "1"\n',
    "url": '[mcp_servers.a]\nurl   = "https://h/mcp" # one\nenabled = true\n',
    "inline headers": "[mcp_servers.a]\nurl = 'https://h/?k=1'\nhttp_headers = {\"X-A\"='1', B = \"2\" }\n",
    "header table": '[mcp_servers.a]\nurl = "https://h"\n[mcp_servers.a.http_headers] # one\nX-A = "1"\n\n# two\n[t]\n',
    "dotted headers": '[mcp_servers.a]\nhttp_headers.A = "1"\nurl = "https://h"\nhttp_headers."B" = "2"\n',
    "token": "[mcp_servers.a]\nbearer_token_env_var='T' # one\nurl = 'https://h'\nenv_http_headers = { A = 'V' }",
    "variable table": '[mcp_servers.a]\nurl = "https://h"\n[mcp_servers.a.env_http_headers]\n# one\nA = "V"\n\n# two\n',
}
INLINE = {
    "inline": '[mcp_servers]\na = { command = "s" } # one\nb = { command = "b" }\n',
    "inline url": '[mcp_servers]\na = {url = "https://h", http_headers = { A = "1" }, enabled = true}\n',
    "dotted": 'mcp_servers.a.command = "s"\nmcp_servers.a.args = ["x"]\nmodel = "o"\n',
    "dotted, no args": '[mcp_servers]\na.command = "s"\nb.command = "b"\n',
}
FILES = {f"Codex, {name}": ("config.toml", TOML_BEFORE + entry) for name, entry in CODEX.items()}
FILES |= {f"Codex, {name}": ("config.toml", text) for name, text in INLINE.items()}
FILES |= {
    "Zed": (
        "settings.json",
        '// one\n{"context_servers": {\n "a": {"enabled": true, "command": "s", "args": []},}}',
    ),
    "Zed, url": ("settings.json", '{"context_servers": {"a": {"url": "https://h", "headers": {"A": "1"}}}}'),
    "OpenCode 1": ("opencode.json", '{"mcp": {"a": {"type": "local", "command": [\n  "s", // one\n  "x"\n]}}}'),
    "OpenCode 2": ("opencode.jsonc", '{"mcp": {"servers": {"a": {"type": "local", "command": ["s"]}}}}'),
    "OpenCode, url": (
        "opencode.json",
        '{"mcp": {"a": {\n "type": "remote",\n "url": "{env:U}",\n "oauth": false,\n "headers": {"A": "{env:T}"}\n}}}',
    ),
    "Windsurf": ("windsurf/mcp_config.json", '{"mcpServers": {"a": {"serverUrl": "https://h"}}}'),
}


@pytest.mark.parametrize("windows", [False, True], ids=["lf", "crlf-bom"])
@pytest.mark.parametrize(("name", "text"), FILES.values(), ids=FILES)
def test_wrapping_keeps_comments_and_undo_gives_back_every_byte(name, text, windows):
    text = "\ufeff" + text.replace("\n", "\r\n") if windows and "\n" in text else text
    once = changed(text, wrapping(RULE), name)
    assert all(word in once for word in (" one", " two", " three") if word in text)
    assert once.count("\r\n") in (0, once.count("\n")) and changed(once, wrapping(RULE), name) == once
    assert changed(changed(once, wrapping(("--hide", "x"), ("--read-only",)), name), unwrapped, name) == text


TEXTS = st.dictionaries(st.sampled_from(["A", "x-y", "a.b"]), st.sampled_from(["1", "V", "#'\"\\"]))
WORDS = st.lists(st.text() | st.sampled_from(["--", "proxy", "#", "]"]), max_size=4)
COMMANDS = st.fixed_dictionaries({"command": st.just("s")}, optional={"args": WORDS, "env": TEXTS})
URLS = st.fixed_dictionaries(
    {"url": st.sampled_from(["http://h", "https://h/?k=1"])},
    optional={"http_headers": TEXTS, "env_http_headers": TEXTS, "bearer_token_env_var": st.just("T")},
)


@settings(max_examples=40)
@given(COMMANDS | URLS)
def test_undo_restores_an_entry_whether_or_not_codex_has_rewritten_the_file(entry):
    file = {"mcp_servers": {"a": entry, "b": {"command": "b"}}}
    once = changed(text := tomlkit.dumps(file), wrapping(RULE), "config.toml")
    assert changed(once, unwrapped, "config.toml") == text
    assert tomllib.loads(changed(tomlkit.dumps(tomllib.loads(once)), unwrapped, "config.toml")) == file


def test_codex_passes_on_the_variables_that_its_headers_came_from():
    entry = tomllib.loads(changed(CODEX["token"], wrapping(RULE), "config.toml"))["mcp_servers"]["a"]
    assert entry["args"] == ["proxy", *RULE, "--header-env", "A=V", "--bearer-env", "T", "https://h"]
    assert entry["env_vars"] == ["V", "T"] and entry.keys() == {"command", "args", "env", "env_vars"}


def test_opencode_gets_a_local_entry():
    entry = json.loads(changed(FILES["OpenCode, url"][1], wrapping(RULE), "opencode.json"))["mcp"]["a"]
    assert entry["type"] == "local" and entry["command"][1:4] == ["proxy", *RULE] and "args" not in entry
    assert (entry["environment"]["MCP_URL"], entry["environment"]["MCP_HEADER_A"]) == ("{env:U}", "{env:T}")


@pytest.mark.parametrize("case", ["Codex, inline headers", "Codex, header table", "OpenCode, url"])
def test_the_diff_shows_no_header(tmp_path, capsys, case):
    name, text = FILES[case]
    (file := tmp_path / name).write_text(text.replace("1", "CANARY").replace("{env:T}", "CANARY"), encoding="utf-8")
    wrap(file, server="a", audit=Path("audit.jsonl"))
    assert "--audit" in (shown := capsys.readouterr().out) and "CANARY" not in shown.replace("?k=CANARY", "")


def target(name, text):
    return target_of(HostFile(Path.home() / name, text).entry("a", None))


def test_each_hosts_entry_is_reached_as_that_host_would(monkeypatch, tmp_path):
    for name, value in {"T": "token", "V": "${x}", "U": "https://h/mcp", "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "key").write_text("from file\n")
    assert target("config.toml", CODEX["token"]) == Url("https://h", {"A": "${x}", "Authorization": "Bearer token"})
    assert target("config.toml", CODEX["env after another table"]) == Command(("s",), {"A": "1"})
    assert target(*FILES["Zed"]) == Command(("s",))
    assert target(*FILES["OpenCode, url"]) == Url("https://h/mcp", {"A": "token"})
    local = {"type": "local", "command": ["s", "{env:T}", "${T}"], "environment": {"K": "{file:~/key}"}}
    found = target(".config/opencode/opencode.json", json.dumps({"mcp": {"a": local}}))
    assert found == Command(("s", "token", "${T}"), {"K": "from file"})


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("config.toml", '[mcp_servers.a]\ncommand = "C:\\Users\\CANARY"', "config.toml:2:.*single quotes"),
        ("config.toml", "[mcp_servers.a]\ncommand = \u201cCANARY\u201d", "curly quote"),
        ("config.toml", '[mcp_servers.a]\ncommand = "s"\ncommand = "CANARY"', "stands twice"),
        (
            "config.toml",
            '\n[mcp_servers.a]\ncommand = "s"\nargs = "CANARY"',
            "toml:2:1: a.args: expected a list",
        ),
        ("config.toml", "```toml\n" + CODEX["url"], "Markdown"),
        ("config.toml", CODEX["url"].replace("\n", "\r"), "CR alone"),
        ("config.toml", '[mcpServers.a]\ncommand = "s"', "lists no server"),
        ("config.toml", CODEX["token"].replace("'T'", "'CANARY'"), "must name a variable that is set"),
        ("settings.json", '{"context_servers": {"a": {"settings": {}}}}', "extension"),
        ("opencode.json", '{"mcp": {"a": {"type": "local", "command": "s CANARY"}}}', "expected a list"),
        ("opencode.json", '{"mcp": {"a": {"command": ["s"]}}}', '"type": "local"'),
        ("claude_desktop_config.json", '{"mcpServers": {"a": {"url": "https://h/${T:-CANARY}"}}}', "would not fill in"),
        (".mcp.json", '{"mcpServers": {"a": {"url": "https://h", "headers": {"a b": "CANARY"}}}}', "mcp.json:1:22: a"),
    ],
)
def test_a_faulty_entry_is_told_the_cause(name, text, cause):
    with pytest.raises((SettingsError, UsageError), match=cause) as raised:
        target(name, text)
    assert "CANARY" not in str(raised.value)


def test_the_proxy_and_the_commands_read_an_entry_alike(tmp_path):
    (tmp_path / ".env").write_text("A=from file\nB=lost\n")
    entry = {"command": "s", "args": ["${workspaceFolder}${/}x"], "env": {"B": "own"}, "cwd": "${workspaceFolder}"}
    (file := tmp_path / ".vscode/mcp.json").parent.mkdir()
    file.write_text(json.dumps({"servers": {"a": entry | {"envFile": "${workspaceFolder}/.env"}}}))
    expected = Command(("s", str(tmp_path / "x")), {"A": "from file", "B": "own"}, str(tmp_path))
    assert load_settings(file).servers["a"].target == expected == target_of(HostFile(file).entry("a", None))
    (tmp_path / ".env").write_text("A=1\nB: CANARY\n")
    with pytest.raises(SettingsError, match=r"line 2 of .*\.env is not NAME=value$"):
        load_settings(file)


@pytest.fixture
def origin(tmp_path, monkeypatch):
    """What the installer recorded of where we came from, for an installation that is in uv's cache."""
    recorded = {}
    (tmp_path / "CACHEDIR.TAG").touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "archive-v0/x"))
    monkeypatch.setattr(launcher, "distribution", lambda _: SimpleNamespace(read_text=lambda _: json.dumps(recorded)))
    monkeypatch.setenv("UV", "/bin/uv")
    return recorded


def test_from_uv_s_cache_the_entry_names_the_source_and_never_the_bare_name(origin):
    text = CODEX["command"]
    with pytest.raises(UsageError, match="runs from a cache"):
        changed(text, wrapping(RULE), "config.toml")
    origin |= {"url": "https://example.com/r", "vcs_info": {"vcs": "git", "commit_id": "c0ffee"}}
    entry = tomllib.loads(once := changed(text, wrapping(RULE), "config.toml"))["mcp_servers"]["a"]
    ours = "/bin/uv tool run --from git+https://example.com/r@c0ffee mcp-secure-params proxy"
    assert " ".join([entry["command"], *entry["args"]]).startswith(ours)
    assert changed(once, unwrapped, "config.toml") == text
    with pytest.raises(UsageError, match="would start its own python"):
        changed(text.replace("uvx", "python"), wrapping(RULE), "config.toml")


# Each entry beside what release 0.1.0 made of it.
WRAPPED_BY_0_1_0 = {
    '{"command": "s"}': '{"command": "/old/mcp-secure-params", "args": ["proxy", "--bind", "t=a", "s"]}',
    '{"command": "s", "args": ["x"], "env": {"PYTHONPATH": "p"}}': '{"command": "/old/python", "args": ["-E", "-P", '
    '"-m", "mcp_secure_params", "proxy", "--bind", "t=a", "--", "s", "x"], "env": {"PYTHONPATH": "p"}}',
    '{"type": "http", "url": "https://h?k", "headers": {"A": "${T}"}}': '{"type": "stdio", "command": '
    '"/old/mcp-secure-params", "args": ["proxy", "--bind", "t=a", "--url-env", "MCP_URL", "--header-env", '
    '"A=MCP_HEADER_A"], "env": {"MCP_SECURE_PARAMS_UNDO": "type=http url headers", "MCP_URL": "https://h?k", '
    '"MCP_HEADER_A": "${T}"}}',
}


@pytest.mark.parametrize(("entry", "old"), WRAPPED_BY_0_1_0.items(), ids=["program", "module", "url"])
def test_an_entry_that_the_first_release_wrapped_is_moved_and_undone(entry, old):
    text = f'{{"mcpServers": {{"a": {old}}}}}'
    assert changed(text, unwrapped) == text.replace(old, entry)
    assert "/old/" not in (again := changed(text, wrapping(RULE))) and "t=a" in again
