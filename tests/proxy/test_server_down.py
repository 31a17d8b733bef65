"""Of several servers, one that is down is closed and tried again, and the others do not notice."""

import subprocess

import pytest

from tests.support.deployment import Replica, until
from tests.support.notebook import Notebook, note
from tests.support.processes import free_port
from tests.support.wire import MODERN


@pytest.fixture
def good():
    with Notebook(MODERN) as server:
        yield server


@pytest.fixture
def down():
    server = Notebook(MODERN)
    server.port = free_port()
    return server


def settings(good, down, *, good_rules=None, down_rules=None, **more):
    rules = {"bind": {"tenant": "acme"}}
    servers = {
        "good": {"url": good.url, **rules, **(good_rules or {})},
        "down": {"url": down.url, **(down_rules or rules)},
    }
    return {"mcpServers": servers, **more}


@pytest.mark.parametrize("workers", [1, 2])
def test_the_proxy_starts_and_serves_the_server_once_it_answers(tmp_path, good, down, workers):
    with Replica(tmp_path, settings(good, down, workers=workers)) as proxy:
        assert note(proxy.wire(path="/mcp/good"), "x") == [["acme", "x"]]
        assert "cannot be reached" in proxy.wire(path="/mcp/down").call("note", {}).error["message"]
        with down:
            until(lambda: "down: tenant is bound on 1 tool" in proxy.log.read_text())
            until(lambda: "result" in proxy.wire(path="/mcp/down").call("note", {"text": "x"}).message)
        assert down.ran[0].message["params"]["arguments"] == {"tenant": "acme", "text": "x"}


def test_a_reload_changes_the_rules_of_the_others(tmp_path, good, down):
    with Replica(tmp_path, settings(good, down)) as proxy:
        proxy.reload(settings(good, down, good_rules={"hide": ["note"]}))
        until(lambda: proxy.wire(path="/mcp/good").tools() == {})


def test_a_misspelt_rule_keeps_the_server_closed_when_it_answers(tmp_path, good, down):
    with Replica(tmp_path, settings(good, down, down_rules={"bind": {"tennant": "acme"}})) as proxy, down:
        until(lambda: "parameter 'tennant'" in proxy.log.read_text())
        assert "rules" in proxy.wire(path="/mcp/down").call("note", {"tenant": "globex"}).error["message"]
        assert not down.ran and note(proxy.wire(path="/mcp/good"), "x")


def test_check_still_fails(tmp_path, good, down):
    done = subprocess.run([*Replica(tmp_path, settings(good, down)).command, "--check"], capture_output=True, text=True)
    assert done.returncode == 1 and "cannot be reached" in done.stderr
