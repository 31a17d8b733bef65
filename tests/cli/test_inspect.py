"""`inspect`, of a server and of a host's file."""

import json
import os
import re
import subprocess

import pytest

from mcp_secure_params.cli.hosts import HostFile, target_of
from mcp_secure_params.cli.inspect.names import free_form_of, scope_of
from mcp_secure_params.core.notation.shapes import BLANK
from tests.cli.running import PATIENT, TEXT, listing, pasted, run, scripted_entry, seen, tool
from tests.support.node import node_program
from tests.support.processes import program
from tests.support.proxy import scripted_command, scripted_server
from tests.support.wire import connect

SHOP = (
    tool("query", "Runs SQL for the given tenant_id.", tenant_id=TEXT, query=TEXT, api_key=TEXT, page_token=TEXT),
    tool("export", "Writes to the bucket.", {"bucket": TEXT}, tenantId=TEXT, path=TEXT),
    tool("profile", user_id=TEXT),
    tool("broken", secure={"x": TEXT}, x=TEXT),
)


def report_of(*words, **options):
    [report] = json.loads(run("inspect", "--json", *PATIENT, *words, **options).stdout)
    return report


def proposed(report):
    return {candidate["name"]: len(candidate["tools"]) for candidate in report["candidates"] if candidate["proposed"]}


@pytest.mark.system
def test_the_line_for_mcp_server_git_pins_repo_path_when_pasted(tmp_path):
    subprocess.run(["git", "init", "-q", "-b", "pinned", repository := tmp_path / "my repo"], check=True)
    done = run("inspect", *PATIENT, "--", program("mcp-server-git"), columns=80)
    *report, line = done.stdout.splitlines()
    assert done.returncode == 1 and max(map(len, report)) <= 80 and "repo_path  coordinate  on 12 of 12" in done.stdout
    with connect(pasted(line, repository)) as wire:
        assert "repo_path" not in json.dumps(wire.request("tools/list").result)
        assert "On branch pinned" in wire.call("git_status", {}).text


@pytest.mark.system
def test_owner_and_repo_are_proposed_for_server_github():
    report = report_of("--", *node_program("mcp-server-github"))
    assert proposed(report) == {"owner": 21, "repo": 21} and "search_code" in report["uncovered"]
    assert "proxy --profile github --bind owner=VALUE --bind repo=VALUE -- " in report["command"]
    with connect(pasted(report["command"], "acme", "shop")) as wire:
        tools = wire.request("tools/list").result["tools"]
    assert not any({"owner", "repo"} & it["inputSchema"]["properties"].keys() for it in tools)
    ruled = report_of("--bind", "owner=acme", "--bind", "repo=shop", "--", *node_program("mcp-server-github"))
    assert (ruled["profile"], ruled["counts"]["open"], ruled["counts"]["closed"]) == ("github", 0, 26 - len(tools))


@pytest.mark.system
def test_the_draft_for_server_memory_needs_only_its_blanks(tmp_path):
    server, draft = node_program("mcp-server-memory"), tmp_path / "policy.yaml"
    done = run("inspect", *PATIENT, "--draft", draft, "--", *server)
    assert done.returncode == 1 and "Tools: 9 open." in done.stdout
    draft.write_text(draft.read_text().replace(BLANK, "acme-*"))
    call = "call", *PATIENT, "--policy", draft, "--tool", "open_nodes", "--arguments"
    env = {"MEMORY_FILE_PATH": str(tmp_path / "memory")}
    runs = [run(*call, json.dumps({"names": [name]}), "--", *server, env=env) for name in ("acme-1", "globex-1")]
    assert [done.returncode for done in runs] == [0, 3]


def test_each_kind_of_finding_is_reported_and_no_tool_is_called(tmp_path):
    with scripted_server("http", *listing(tmp_path, *SHOP), "--page", 2) as url:
        report = report_of(url, "--header", "Authorization: Bearer hunter2")
        with connect(url) as wire:
            journal = seen(wire.call("profile", {"script": [["journal"]]}).text)["journal"]
    assert [entry["message"].get("method") for entry in journal].count("tools/call") == 1
    assert {"name": "export", "model": ["tenantId", "path"], "host": ["bucket"]}.items() <= report["tools"][1].items()
    assert proposed(report) == {"tenant_id": 1, "tenantId": 1, "api_key": 1}
    assert {"name": "user_id", "kind": "tenant", "tools": ["profile"], "proposed": False} in report["candidates"]
    assert [(it["name"], it["tools"]) for it in report["giveaways"]] == [
        ("bucket", ["export"]),
        ("tenant_id", ["query"]),
    ]
    assert [(it["name"], it["kind"]) for it in report["unconfined"]] == [("query", "SQL"), ("path", "path")]
    assert (report["uncovered"], report["side_doors"]) == (["profile"], ["resources", "prompts", "completions"])
    assert "both inputSchema and" in report["unsafe"]["broken"]
    assert "--bind-secret api_key=API_KEY" in report["command"]
    assert report["command"].endswith(f"--header 'Authorization: ***' {url}")


def test_a_server_s_words_drive_neither_the_terminal_nor_the_shell(tmp_path):
    names = {"$(touch x) tenant": TEXT, "\x1b[2J\n\u202e token": TEXT, "[/red] \ud83d": True, "org": TEXT}
    server = scripted_command(*listing(tmp_path, tool("\x1b]0;[link=x]\x07", **names), tool("b", **names)))
    done = run("inspect", "--", *server, env={"FORCE_COLOR": "1"})
    text = re.sub(r"\x1b\[[0-9;]*m", "", done.stdout)
    assert text.replace("\n", "").isprintable() and "\\x1b]0;[link=x]\\x07" in text and "[/red]" in text
    assert pasted(text.splitlines()[-1], "a")[1:] == ["proxy", "--bind", "org=a", "--", *server]
    assert run("inspect", "--json", "--", *server).stdout.isascii()


def test_schemas_that_are_not_valid_are_reported(tmp_path):
    odd = [{"name": "a"}, {"name": "b", "inputSchema": {"$ref": "https://x.invalid/", "properties": {"tenant": 1}}}]
    report = report_of("--", *scripted_command(*listing(tmp_path, *odd, tool("c", n={"type": [[]], "format": {}}))))
    assert report["unsafe"].keys() == {"a", "b"}


def test_each_server_of_a_file_is_inspected_and_its_line_wraps_it(tmp_path):
    servers = {
        "dead": {"command": "no-such-server"},
        "my shop": scripted_entry(),
        "off": {"command": "no-such-server", "disabled": True},
        "asks": {"command": "x", "env": {"KEY": "${input:key}"}},
        "odd": [],
    }
    (file := tmp_path / "mcp.json").write_text(json.dumps({"servers": servers}))
    done = run("inspect", file)
    assert done.returncode == 1 and "dead: error: cannot start no-such-server" in done.stdout
    assert "off: disabled" in done.stdout and "only the host can fill in ${input:key}" in done.stdout
    [line] = [line for line in done.stdout.splitlines() if "mcp-secure-params wrap" in line]
    subprocess.run([*pasted(line, "acme"), "--write"], env=os.environ | {"TOKEN": "t"}, check=True)
    again = run("inspect", file, "--server", "my shop", env={"TOKEN": "t"})
    assert again.returncode == 1 and "sql (SQL)" in again.stdout and "Tools: 1 open, 2 closed." in again.stdout


@pytest.mark.parametrize(
    ("name", "text", "filled"),
    [
        ("claude_desktop_config.json", "${WHO} $WHO", "${WHO} $WHO"),
        (".mcp.json", "${WHO} ${ABSENT:-x} $WHO", "me x $WHO"),
        (".cursor/mcp.json", "${env:WHO} ${workspaceFolderBasename}", "me app"),
        (".vscode/mcp.json", "${workspaceFolder}${/}x", "ROOT/x"),
        (".gemini/settings.json", "$WHO ${WHO} $ABSENT", "me me $ABSENT"),
    ],
)
def test_variables_are_filled_in_as_each_host_does(tmp_path, monkeypatch, name, text, filled):
    monkeypatch.setenv("WHO", "me")
    (file := tmp_path / "app" / name).parent.mkdir(parents=True)
    file.write_text(json.dumps({"mcpServers": {"a": {"command": "x", "args": [text, 80]}}}))
    target = target_of(HostFile(file).entry(None, None))
    assert target.argv == ("x", filled.replace("ROOT", str(tmp_path / "app")), "80")


def test_an_env_file_and_a_directory_are_relative_to_the_workspace(tmp_path):
    (tmp_path / ".env").write_text("# comment\nA='from file'\nB=lost\n")
    entry = {"command": "x", "envFile": ".env", "env": {"B": "own", "C": None}, "cwd": "sub"}
    file = HostFile(tmp_path / ".vscode/settings.json", json.dumps({"mcp": {"servers": {"a": entry}}}))
    target = target_of(file.entry("a", None))
    assert (target.env, target.cwd) == ({"A": "from file", "B": "own"}, str(tmp_path / "sub"))


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("tenant", "tenant_id tenantId TenantID tenantid org owner workspace_slug aws_account_id customer-ids"),
        ("coordinate", "repo repo_path projectId database db_name region base_url cwd working_directory"),
        ("credential", "token access_token apiKey APIKey x-api-key password connection_string client_secret"),
        (None, "page_token max_tokens key name id path url new_owner user_agent repo_description entityNames 東京"),
    ],
)
def test_names_are_told_apart(kind, names):
    assert {name: scope_of(name, TEXT) for name in names.split()} == dict.fromkeys(names.split(), kind)


def test_a_schema_or_a_description_settles_what_a_name_cannot():
    assert scope_of("pin", {"writeOnly": True}) == "credential" and scope_of("user", {"type": "boolean"}) is None
    assert free_form_of("query", TEXT, "Runs a SELECT") == "SQL" and free_form_of("query", TEXT, "Searches") == "search"
    assert free_form_of("command", TEXT, "") == "code" and free_form_of("command", {"enum": ["a"]}, "") is None
