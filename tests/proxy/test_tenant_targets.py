"""Values in a server's URL and headers: each tenant has its own path, key, session and list of tools."""

import subprocess

import pytest

from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.policy.context import Context
from mcp_secure_params.policy.files import ValueFiles
from mcp_secure_params.policy.sources import Header, RequestValues
from tests.support.deployment import Replica, json_lines, until
from tests.support.notebook import SCHEMA, Notebook, note, refusal
from tests.support.processes import free_port
from tests.support.wire import ERAS, LEGACY, MODERN


def settings(directory, url, limits=None, **rules):
    (directory / "keys").mkdir(exist_ok=True)
    for tenant in ("acme", "globex", "initech"):
        (directory / "keys" / tenant).write_text(f"key-of-{tenant}\n")
    server = {
        "url": url.replace("/mcp", "/${value:tenant}/mcp"),
        "headers": {"Authorization": "Bearer ${value:key}"},
        "values": {"tenant": {"header": "X-Tenant"}, "key": {"file": "keys/${value:tenant}"}},
    }
    return {"mcpServers": {"vendor": server | rules}, "limits": limits or {}}


def of(proxy, tenant, era=MODERN):
    return proxy.wire({"X-Tenant": tenant}, era)


def tools_by_path(seen):
    return [{"name": name, "inputSchema": SCHEMA} for name in ("note", f"only_{seen.path.split('/')[1]}")]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("server_era", ERAS)
def test_tenants_share_no_key_session_or_list(tmp_path, server_era, era):
    with Notebook(server_era) as server, Replica(tmp_path, settings(tmp_path, server.url)) as proxy:
        server.tools = tools_by_path
        assert server.seen == []
        with of(proxy, "acme", era) as acme, of(proxy, "globex", era) as globex:
            assert [list(each.tools()) for each in (acme, globex)] == [["note", "only_acme"], ["note", "only_globex"]]
            assert [note(wire, text) for wire, text in ((acme, "a"), (globex, "g"))] == [[[None, "a"]], [[None, "g"]]]
            assert globex.call("only_acme", {}).error["data"]["reason"] == "unknown_tool"
    assert {(each.path, each.headers["authorization"]) for each in server.seen} == {
        (f"/{tenant}/mcp", f"Bearer key-of-{tenant}") for tenant in ("acme", "globex")
    }


def test_a_key_that_is_rotated_takes_effect(tmp_path):
    with Notebook(MODERN) as server, Replica(tmp_path, settings(tmp_path, server.url)) as proxy:
        note(of(proxy, "acme"), "before")
        (tmp_path / "keys/acme").write_text("the-next-key")
        until(lambda: note(of(proxy, "acme"), "x") and server.ran[-1].headers["authorization"] == "Bearer the-next-key")


def test_no_value_reaches_an_error_or_the_log_and_none_bends_the_url(tmp_path):
    with Notebook(MODERN) as server, Replica(tmp_path, settings(tmp_path, server.url)) as proxy:
        for tenant in ("..", "acme/../globex", "nobody"):
            assert of(proxy, tenant).call("note", {}).error["code"] == -32602
        assert server.seen == []
        note(of(proxy, "acme"), "x")
        server.before = lambda seen: refusal(200, seen.message["id"], f"{seen.headers['authorization']} at {seen.path}")
        errors = [of(proxy, "acme").request(method, {"name": "note"}).error for method in ("tools/call", "tools/list")]
        errors.append(of(proxy, "globex").call("note", {}).error)
        server.__exit__()
        errors += [of(proxy, "acme").call("note", {}).error for _ in range(2)]
        server.__enter__()
    assert "{tenant}/mcp cannot be reached" in errors[-1]["message"]
    assert not any(tenant in f"{errors}{proxy.log.read_text()}" for tenant in ("acme", "globex"))


def test_the_rules_are_judged_when_the_server_is_first_reached(tmp_path):
    with Notebook(MODERN) as server, Replica(tmp_path, settings(tmp_path, server.url, hide=["nite"])) as proxy:
        assert "rules" in of(proxy, "acme").call("note", {}).error["message"] and not server.ran
        until(lambda: "has no tool 'nite'" in proxy.log.read_text())
        proxy.reload(settings(tmp_path, server.url, bind={"text": "bound"}))
        until(lambda: "result" in of(proxy, "acme").call("note", {}).message)
        assert server.ran[0].message["params"]["arguments"] == {"text": "bound"}


def test_a_call_that_fails_before_it_is_admitted_is_audited_under_its_tenant(tmp_path):
    with Notebook(MODERN) as server, Replica(tmp_path, settings(tmp_path, server.url)) as proxy:
        note(of(proxy, "acme"), "x")
        of(proxy, "acme").call("no_such_tool", {})
        (tmp_path / "keys/acme").unlink()
        until(lambda: "error" in of(proxy, "acme").call("note", {}).message)
        proxy.stop()
    records = json_lines(proxy.audit)
    assert {each["reason"] for each in records} == {None, "unknown_tool", "missing_value"}
    assert len({each["secure"]["tenant"] for each in records}) == 1


def test_a_claim_grants_a_header_only_as_json_spells_it():
    def read(sent):
        context = Context(Caller("alice", {"orgs": [None, 7, {}, "acme"]}), headers={"x-tenant": sent})
        return Header("X-Tenant", in_claim=("orgs",)).read("tenant", RequestValues({}, context, ValueFiles(), {}))

    assert [read("7"), read("acme")] == ["7", "acme"]
    for sent in ("None", "{}"):
        with pytest.raises(Refusal, match="does not grant"):
            read(sent)


def test_a_tool_that_is_hidden_from_one_tenant_is_logged_once(tmp_path):
    def tools(seen):
        return [{"name": "note", "inputSchema": SCHEMA if "acme" in seen.path else {"type": "object"}}]

    with Notebook(MODERN) as server, Replica(tmp_path, settings(tmp_path, server.url, bind={"text": "x"})) as proxy:
        server.tools = tools
        assert [of(proxy, each).call("note", {}).status for each in ("acme", "globex") * 3] == [200, 400] * 3
    assert proxy.log.read_text().count("hiding 'note'") == 1


def test_only_so_many_tenants_are_kept(tmp_path):
    with Notebook(LEGACY) as server, Replica(tmp_path, settings(tmp_path, server.url, {"tenant_links": 2})) as proxy:
        order = ["acme", "globex", "acme", "initech", "acme", "globex"]
        assert [len(note(of(proxy, tenant), "x")) for tenant in order] == [1, 1, 2, 1, 3, 1]
        until(lambda: len(server.sessions) == 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"url": "https://example.com/${value:tenat}"}, "tenat"),
        ({"url": "ftp://example.com/${value:tenant}"}, "expected a URL"),
        ({"url": "https://example.com/${value:org}", "expose": ["org"]}, "only with a call"),
    ],
)
def test_a_template_that_no_request_could_fill_stops_the_start(tmp_path, change, cause):
    replica = Replica(tmp_path, settings(tmp_path, f"http://127.0.0.1:{free_port()}/mcp") | {})
    replica.configure({"mcpServers": {"vendor": settings(tmp_path, "")["mcpServers"]["vendor"] | change}})
    done = subprocess.run([*replica.command, "--check"], capture_output=True, text=True)
    assert done.returncode != 0 and cause in done.stderr


def test_the_summary_holds_no_value_of_the_tenant_who_came_first(tmp_path):
    with Notebook(MODERN) as server, Replica(tmp_path, settings(tmp_path, server.url, only=["note"])) as proxy:
        server.tools = lambda seen: [{"name": name, "inputSchema": SCHEMA} for name in ("note", "acme-export")]
        note(of(proxy, "acme"), "x")
    log = proxy.log.read_text()
    assert "-export" in log and "acme" not in log
