"""`wrap`, on files as each host and its users write them."""

import json
import os
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_secure_params.cli.arguments import UsageError
from mcp_secure_params.cli.hosts import HostFile
from mcp_secure_params.cli.wrap.entries import unwrapped
from tests.cli.running import assert_one_line, changed, run, scripted_entry, seen, wrapping
from tests.support.processes import program
from tests.support.proxy import scripted_server
from tests.support.wire import connect

US = program("mcp-secure-params")
RULE = ("--bind", "tenant=acme")
BEFORE, AFTER = '// 東京 😀\n{"other": [1.0, "//"], "mcpServers": {\n  "a": ', ', /* b */ "b": {"command": "b"},\n}}'
ENTRIES = {
    "command": '{\n "command": "uvx", // one\n "args": [ // two\n  "a\\/b", /* three */\n  80,\n ],\n}',
    "no args": '{\n\t"command": "C:\\\\Program Files\\\\s.exe" // one\n}',
    "empty args": '{"type":"stdio","args":[],"command":"s","env":{}}',
    "same words": '{"command": "proxy", "args": ["--", "proxy"]}',
    "Claude Code": '{"type": "http", "url": "${BASE:-https://h}/mcp", "headers": {"Authorization": "Bearer ${T}"}}',
    "Cursor": '{\n    "url": "https://h/mcp?key=k" // one\n  }',
    "VS Code": '{\n "url": "http://h", // one\n "type": "http",\n "headers": { // two\n  "K": "${input:k}",\n }\n}',
    "Gemini CLI": '{"httpUrl": "https://h", "headers": {"a-b": "$T", "a_b": "2"}, "timeout": 5000, "trust": false}',
    "leftovers": '{"type": "streamable-http", "url": "https://h", "args": [], "env": {}}',
    "no headers": '{"url": "https://h", "headers": {}}',
}


def saved(tmp_path, **servers):
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}, indent=2))
    return file


def entry_in(file, name="a"):
    return json.loads(file.read_text())["mcpServers"][name]


def started(entry, era="2025-11-25"):
    """As a host on the desktop starts it: with a short PATH, and no other variable of the user's."""
    env = {"PATH": os.defpath} | entry.get("env", {})
    return connect([entry["command"], *entry["args"]], era, env=env, cwd="/")


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf-bom"])
@pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)
def test_only_the_entry_changes_and_undo_gives_back_every_byte(entry, newline):
    mark = "\ufeff" if newline != "\n" else ""
    before, entry, after = (part.replace("\n", newline) for part in (mark + BEFORE, entry, AFTER))
    once = changed(before + entry + after, wrapping(RULE))
    assert once.startswith(before) and once.endswith(after) and once.count("\n") == once.count(newline)
    assert all(comment in once for comment in ("// one", "// two", "/* three */") if comment in entry)
    assert changed(once, wrapping(RULE)) == once
    twice = changed(once, wrapping(("--hide", "drop")))
    assert twice.count(US) == 1 and changed(twice, unwrapped) == before + entry + after


WORDS = st.text() | st.sampled_from(["--", "proxy", "--bind", "//", "/*", "${X}"])
TEXTS = st.dictionaries(st.sampled_from(["A", "url", "MCP_URL", "MCP_HEADER_A", "x-y"]), st.sampled_from(["1", "${T}"]))
COMMANDS = st.fixed_dictionaries({"command": st.just("s")}, optional={"args": st.lists(WORDS), "env": TEXTS})
URLS = st.builds(
    lambda key, url, rest: {key: url, **rest},
    st.sampled_from(["url", "httpUrl", "serverUrl"]),
    st.sampled_from(["http://h", "https://h/?k=${K}"]),
    st.fixed_dictionaries({}, optional={"type": st.just("http"), "headers": TEXTS, "env": TEXTS, "args": st.just([])}),
)


@given(COMMANDS | URLS, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_undo_restores_an_entry_after_the_host_has_rewritten_the_file(entry, indent, sort):
    file = {"mcpServers": {"a": entry}}
    text = changed(json.dumps(file, indent=indent, sort_keys=sort, ensure_ascii=sort), wrapping(RULE))
    assert json.loads(changed(json.dumps(json.loads(text), indent=1, sort_keys=not sort), unwrapped)) == file


def test_comments_in_what_must_move_or_go_are_kept():
    entry = '{"url": "https://h", "headers": { // one\n "A": "1" /* two */}, "env": {"B": "2"}}'
    text = changed(BEFORE + entry + AFTER, wrapping(RULE)).replace('"--bind"', '// three\n"--bind"')
    assert all(comment in changed(text, unwrapped) for comment in ("// one", "/* two */", "// three"))


def test_nothing_is_written_without_write_and_no_credential_is_shown(tmp_path):
    args = ["postgres://postgres:postgres@db/x", "--api-key", "CANARY", "--token=CANARY", "server-postgres"]
    entry = {"command": "npx", "args": args, "env": {"X": "CANARY", "Y": "${Y}", "Z": "${Z:-CANARY}"}}
    (file := tmp_path / "mcp.json").write_text(text := json.dumps({"mcpServers": {"a": entry, "b": {"url": "CANARY"}}}))
    done = run("wrap", file, "--server", "a", *RULE)
    assert done.returncode == 0 and file.read_text() == text and "add --write" in done.stdout
    assert "CANARY" not in done.stdout and '"Y": "${Y}"' in done.stdout and '"server-postgres"' in done.stdout
    assert '"proxy", "--bind", "tenant=acme", "--", "npx", "postgres://postgres:***@db/x"' in done.stdout


def test_a_wrapped_command_starts_with_a_short_path_and_another_python_s_variables(tmp_path):
    (tmp_path / "cyclopts.py").write_text("raise SystemExit('the server has its own version of this')")
    file = saved(tmp_path, a=scripted_entry(env={"KEY": "canary-key", "PYTHONPATH": str(tmp_path)}))
    assert run("wrap", file, *RULE, "--bind-secret", "token=KEY", "--write").returncode == 0
    with started(entry_in(file)) as wire:
        arguments = seen(wire.call("query", {}).text)["message"]["params"]["arguments"]
    assert arguments == {"tenant": "acme", "token": "canary-key"}


def test_a_wrapped_url_gets_its_headers_and_no_secret_is_an_argument(tmp_path):
    with scripted_server("http") as url:
        headers = {"Authorization": "Bearer CANARY", "X-Team": "a"}
        file = saved(tmp_path, a={"type": "http", "url": f"{url}?key=CANARY", "headers": headers})
        assert "CANARY" not in run("wrap", file, *RULE, "--write").stdout
        entry = entry_in(file)
        assert (entry["type"], entry["command"]) == ("stdio", US) and "CANARY" not in str(entry["args"])
        with started(entry) as wire:
            report = seen(wire.call("query", {}).text)
    assert (report["headers"]["authorization"], report["headers"]["x-team"]) == ("Bearer CANARY", "a")
    assert report["message"]["params"]["arguments"] == {"tenant": "acme"}


def test_wrapping_again_adds_rules_and_replaces_those_for_the_same_name(tmp_path):
    options = ["--bind=a=1", "--expose", "b", "--on-collision", "discard", "--hide", "t"]
    file = saved(tmp_path, a={"command": "/moved/mcp-secure-params", "args": ["proxy", *options, "--", "s", "--bind"]})
    run("wrap", file, "--bind", "b=2", "--bind", "c=3", "--on-collision", "reject", "--hide", "t", "--write")
    rules = "--bind a=1 --bind b=2 --on-collision reject --hide t --bind c=3"
    assert entry_in(file) == {"command": US, "args": f"proxy {rules} -- s --bind".split()}
    assert "already wrapped" in run("wrap", file, "--bind", "a=1", "--write").stdout


def test_bounds_of_one_kind_are_replaced_together_and_a_pin_replaces_them_all():
    def options(text):
        return " ".join(json.loads(text)["mcpServers"]["a"]["args"][1:-1])

    first = wrapping(("--urls", "u=https://a"), ("--urls", "u=https://b"), ("--one-of", "u=x"))
    text = changed('{"mcpServers": {"a": {"command": "s"}}}', first)
    assert options(text) == "--urls u=https://a --urls u=https://b --one-of u=x"
    assert options(changed(text, wrapping(("--urls", "u=https://c")))) == "--urls u=https://c --one-of u=x"
    assert options(changed(text, wrapping(("--bind", "u=x")))) == "--bind u=x"


def test_every_rule_flag_is_taken_and_relative_paths_work_from_anywhere(tmp_path):
    (tmp_path / "policy.yaml").write_text("bind: {tenant: acme}")
    text = json.dumps({"mcpServers": {"a": scripted_entry()}})
    (file := tmp_path / "mcp.json").write_text(text)
    flags = "--policy policy.yaml --under sql=data --one-of token=a,b --only query --only ping --free ping --shared"
    done = run("wrap", "mcp.json", *flags.split(), "--profile", "none", "--write", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (tmp_path / "data").mkdir()
    with started(entry_in(file)) as wire:
        arguments = seen(wire.call("query", {"sql": "x", "token": "a"}).text)["message"]["params"]["arguments"]
    assert arguments == {"tenant": "acme", "sql": str(tmp_path / "data/x"), "token": "a"}
    run("wrap", file, "--read-only", "--write")
    assert "--read-only" in entry_in(file)["args"] and run("wrap", file, "--undo", "--write").returncode == 0
    assert file.read_text() == text


def test_an_entry_that_was_wrapped_by_hand_is_recognised(tmp_path):
    args = ["--from", "./clone", "mcp-secure-params", "proxy", "https://h", "--header", "A: b", *RULE]
    file = saved(tmp_path, a={"command": "uvx", "args": args})
    run("wrap", file, "--hide", "t", "--write")
    assert entry_in(file)["command"] == "uvx" and entry_in(file)["args"].count("proxy") == 1
    run("wrap", file, "--undo", "--write")
    assert entry_in(file) == {"type": "http", "url": "https://h", "headers": {"A": "b"}}
    assert "is not wrapped" in run("wrap", file, "--undo").stdout


def test_a_project_of_claude_code_is_chosen_and_a_large_file_is_no_obstacle(tmp_path):
    scope = {"mcpServers": {"a": {"command": "s", "args": []}}}
    original = {**scope, "projects": {str(tmp_path): {"history": ["x" * 5_000_000], **scope}, "/empty": {}}}
    (file := tmp_path / ".claude.json").write_text(json.dumps(original, indent=2))
    assert_one_line(run("wrap", file, *RULE), 2, f"add --project with none or {tmp_path}")
    run("wrap", file, *RULE, "--project", ".", "--write", cwd=tmp_path)
    after = json.loads(file.read_text())
    assert after["projects"][str(tmp_path)]["mcpServers"]["a"]["command"] == US and entry_in(file)["command"] == "s"


def test_a_link_stays_a_link_and_the_file_keeps_its_mode(tmp_path):
    file = saved(tmp_path, a={"command": "s"})
    file.chmod(0o640)
    (link := tmp_path / "link.json").symlink_to(file)
    with file.open() as reader:
        run("wrap", link, *RULE, "--write")
        assert US not in reader.read()  # the file was replaced, and never half written
    assert link.is_symlink() and entry_in(file)["command"] == US and stat.S_IMODE(file.stat().st_mode) == 0o640
    assert sorted(tmp_path.iterdir()) == [link, file]


def test_what_the_host_wrote_meanwhile_is_not_lost(tmp_path):
    read = HostFile(file := saved(tmp_path, a={"command": "s"}))
    saved(tmp_path, a={"command": "newer"})
    with pytest.raises(UsageError, match="has changed since it was read"):
        read.save("{}")
    assert entry_in(file) == {"command": "newer"} and list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("entry", "words", "cause"),
    [
        ('{"command": "s"}', ["--server", "a"], "give a rule"),
        ('{"command": "s"}', RULE, "choose with --server among 'a', 'b'"),
        ('{"command": "s"}', ["--server", "A", *RULE], "did you mean 'a'?"),
        ('{"command": "s"}', ["--server", "a", "--undo", *RULE], "--undo takes the whole proxy away"),
        ('{"command": "s"}', ["--server", "a", "--bind", "tenant="], "neither part empty"),
        ('{"command": "s"}', ["--server", "a", "--bind-secret", "k=CANARY"], "must name a variable"),
        ('{"command": "s" "args": ["CANARY"]}', None, "mcp.json:3:24: not valid JSON"),
        ('{"command": "s", "command": "t"}', None, "keep one of them"),
        ('{"command": "npx -y CANARY"}', None, "the program alone"),
        ('{"command": "s", "args": "CANARY"}', None, "a.args: expected a list"),
        ('{"command": "s", "url": "https://h"}', None, "has both command and url"),
        ('{"type": "sse", "url": "https://h"}', None, "HTTP+SSE"),
        ('{"url": "unix:///tmp/s"}', None, "http:// or https://"),
        ('{"url": "https://h", "oauth": {"clientSecret": "CANARY"}}', None, "only the host can sign in"),
        ('{"command": "mcp-secure-params", "args": ["proxy", "--config", "p.yaml"]}', None, "rules are in that file"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(tmp_path, entry, words, cause):
    (file := tmp_path / "mcp.json").write_text(text := BEFORE + entry + AFTER, encoding="utf-8")
    done = run("wrap", file, "--write", *(words or ["--server", "a", *RULE]))
    assert_one_line(done, 2, cause)
    assert "CANARY" not in done.stderr and file.read_text(encoding="utf-8") == text
