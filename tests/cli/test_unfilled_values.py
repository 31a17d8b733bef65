"""A value that the user gave is used or refused: never dropped, and never sent with a variable still in it."""

from pathlib import Path

import pytest

from mcp_secure_params.cli.arguments import UsageError, literal, refuse_unexpanded
from mcp_secure_params.cli.hosts import HostFile
from mcp_secure_params.cli.wrap.values import for_host
from tests.cli.running import assert_one_line, run
from tests.support.processes import free_port


@pytest.mark.parametrize(
    "text", ["${T}", "a/${env:T}/b", "${T:-CANARY}", "{env:T}", "$TENANT", "$PWD/x", "%TENANT%", "${"]
)
def test_a_variable_that_nobody_filled_in_is_refused(text):
    with pytest.raises(UsageError, match="--bind has") as raised:
        refuse_unexpanded(f"tenant={text}", "--bind")
    assert "CANARY" not in str(raised.value)


@pytest.mark.parametrize("text", ["$5", "pa$SWORD", "$ref", "100%", "a%20%2F", "{a: 1}", "$${T}", "$RECYCLE.BIN"])
def test_other_text_with_such_signs_stays_text(text):
    assert literal(f"tenant={text}", "--header") == f"tenant={text}".replace("$${", "${")


@pytest.mark.parametrize("command", [["proxy", "x"], ["wrap", "mcp.json"]], ids=lambda words: words[0])
def test_the_placeholder_of_inspect_is_never_a_value(command):
    assert_one_line(run(*command, "--bind", "tenant=VALUE"), 2, "--bind tenant=VALUE still has the placeholder")


def host(name):
    texts = {"opencode.json": '{"mcp": {"a": {"type": "local"}}}', "config.toml": "[mcp_servers.a]"}
    return HostFile(Path(name), texts.get(name, '{"mcpServers": {"a": {}}}')).entry("a", None).host


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        (".mcp.json", "${workspaceFolder}", "Claude Code does not fill in ${workspaceFolder}"),
        (".mcp.json", "${env:T}", "spell a variable as ${NAME}"),
        (".mcp.json", "$${T}", "would fill in"),
        ("claude_desktop_config.json", "${T}", "Claude Desktop does not fill in ${T}"),
        ("config.toml", "$TENANT", "Codex does not fill in $TENANT"),
        ("opencode.json", "${T}", "spell a variable as {env:NAME}"),
        ("opencode.json", "/srv/{env:T}", "leave a wider scope"),
        (".cursor/mcp.json", "${input:t}", "Cursor"),
        (".cursor/mcp.json", "/srv/${value:t}", "put the rule in a file"),
    ],
)
def test_wrap_refuses_a_value_that_would_not_arrive_as_meant(name, value, cause):
    with pytest.raises(UsageError) as raised:
        for_host(("--bind", f"tenant={value}"), host(name))
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (".mcp.json", "${T:-x}/${value:t}"),
        (".vscode/mcp.json", "${workspaceFolder}/${input:t}"),
        (".gemini/settings.json", "$TENANT"),
        ("opencode.json", "{env:T}"),
        ("config.toml", "/$${T}"),
    ],
)
def test_wrap_takes_the_hosts_own_variables(name, value):
    assert for_host(("--under", f"path={value}"), host(name)) == ("--under", f"path={value}")


def test_a_path_is_written_in_full(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = host(".vscode/mcp.json")
    with pytest.raises(UsageError, match="names no file"):
        for_host(("--policy", "p.yaml"), code)
    (tmp_path / "p.yaml").touch()
    assert for_host(("--policy", "./p.yaml"), code) == ("--policy", str(tmp_path / "p.yaml"))
    assert for_host(("--under", "path=."), code) == ("--under", f"path={tmp_path}")
    assert for_host(("--under", "path=data/${value:t}"), code) == ("--under", f"path={tmp_path}/data/${{value:t}}")
    assert for_host(("--audit", "${workspaceFolder}/a"), code) == ("--audit", "${workspaceFolder}/a")


def test_the_command_refuses_the_placeholder_and_writes_nothing(tmp_path):
    (file := tmp_path / ".mcp.json").write_text(text := '{"mcpServers": {"a": {"command": "s"}}}')
    assert_one_line(run("wrap", file, "--bind", "tenant=VALUE", "--write"), 2, "placeholder")
    assert file.read_text() == text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--secure", '{"tenant": "${TENANT}"}'], "--secure has the variable ${TENANT}"),
        (["--secure", '{"tenant": "a", "tenant": "b"}'], "the same key twice"),
        (["--server", ""], "--server has an empty value"),
        (["--header", "X-Tenant: a", "--header", "x-tenant: b"], "a header is given twice"),
    ],
)
def test_call_drops_no_value_and_sends_no_variable(words, cause):
    assert_one_line(run("call", "--tool", "t", *words, f"http://127.0.0.1:{free_port()}/mcp"), 2, cause)


@pytest.mark.parametrize(
    ("words", "env"),
    [
        (["--header", "A: Bearer ${TOKEN}", "URL"], {}),
        (["URL/${TOKEN}"], {}),
        (["--bind", "tenant=${TOKEN}", "URL"], {"TOKEN": "the proxy's own"}),
        (["--header-env", "A=V", "URL"], {"V": "Bearer ${TOKEN}"}),
        (["--url-env", "V"], {"V": "${TOKEN}/mcp"}),
        (["--bind-secret", "key=V", "URL"], {"V": "${TOKEN}"}),
    ],
)
def test_the_proxy_sends_no_variable_that_the_host_left_unfilled(words, env):
    url = f"http://127.0.0.1:{free_port()}/mcp"
    done = run("proxy", *(word.replace("URL", url) for word in words), "--check", env=env)
    assert_one_line(done, 2, "has the variable ${TOKEN}, which the host or the shell did not fill in")
