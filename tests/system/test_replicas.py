"""Two replicas behind nginx, which share only the key."""

import asyncio
import json
import re
import shutil
from collections import Counter
from contextlib import contextmanager

import pytest

from mcp_secure_params.core.masking import MARKER
from tests.support.deployment import ASKABLE, BY_CLAIM, Ledger, Replica, json_lines
from tests.support.issuer import Issuer, SigningKey
from tests.support.processes import ROOT, free_port, listening
from tests.support.wire import LEGACY, MODERN, Wire, connect

pytestmark = pytest.mark.system

CALLS, TENANTS, CONNECTIONS = 100_000, 1000, 32
# A call that takes this long has hung: the proxy's own limit is ten minutes.
PROMPT_SECONDS = 30
NEIGHBOURS = "neighbour's order"


@pytest.fixture
def issuer():
    with Issuer(key=SigningKey("RS256")) as issuer:
        yield issuer


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path) as ledger:
        yield ledger


@pytest.fixture
def settings(issuer, ledger):
    return {"auth": issuer.auth, "mcpServers": {"orders": {"url": ledger.url, **BY_CLAIM}}}


@pytest.fixture
def replicas(tmp_path, settings):
    with Replica(tmp_path / "first", settings) as first, Replica(tmp_path / "second", settings) as second:
        yield first, second


@contextmanager
def nginx(directory, replicas):
    """Yield the port of an nginx that is configured as the deployment page says."""
    port, (site,) = free_port(), re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)
    for number, replica in enumerate(replicas, 1):
        site = site.replace(f"10.0.0.{number}:8080", f"127.0.0.1:{replica.port}")
    site = site.replace("listen 80;", f"listen 127.0.0.1:{port};")
    scratch = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = "daemon off; master_process off; pid nginx.pid; error_log nginx.log; events {}"
    (directory / "nginx.conf").write_text(f"{main} http {{ access_log off; {scratch}\n{site} }}")
    binary = shutil.which("nginx") or "/usr/sbin/nginx"
    with listening([binary, "-p", directory, "-c", "nginx.conf", "-e", "nginx.log"], port):
        yield port


class Load:
    """Call number n is for tenant n % TENANTS. `outcomes` has what the server saw, or the HTTP status of a failure."""

    def __init__(self, port, bearers, calls=CALLS):
        self.port, self.bearers, self.calls, self.outcomes = port, bearers, calls, {}
        self._numbers, self._wire = iter(range(calls)), Wire(MODERN)

    async def drive(self):
        writer = None
        for number in self._numbers:
            if writer is None:
                reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            writer.write(self._request(number))
            async with asyncio.timeout(PROMPT_SECONDS):
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            reply = json.loads(body) if b"application/json" in head else {}
            assert reply.get("id") in (number, None)
            result = reply.get("result")
            self.outcomes[number] = self.outcome(result) if result else int(head[9:12])
            if b"connection: close" in head:
                writer = writer.close()
        if writer:
            writer.close()

    async def reached(self, share):
        while len(self.outcomes) < share * self.calls:
            await asyncio.sleep(0.01)

    def asked(self, number):
        return "tools/call", {"name": "echo", "arguments": {"note": str(number)}}

    def outcome(self, result):
        return json.loads(result["content"][0]["text"])

    def _request(self, number):
        method, params = self.asked(number)
        body = json.dumps(self._wire.message(method, params, id=number))
        return (
            f"POST /mcp HTTP/1.1\r\nhost: mcp.example.com\r\nauthorization: {self.bearers[number % TENANTS]}\r\n"
            "content-type: application/json\r\naccept: application/json, text/event-stream\r\n"
            f"mcp-protocol-version: {MODERN}\r\nmcp-method: {method}\r\nmcp-name: {params.get('name')}\r\n"
            f"content-length: {len(body)}\r\n\r\n{body}"
        ).encode()


@pytest.mark.timeout(600)
async def test_no_call_crosses_tenants_or_runs_twice_while_everything_changes(
    tmp_path, issuer, ledger, settings, replicas
):
    old, new, (survivor, victim) = issuer.keys[0], SigningKey("RS256"), replicas
    before, after = ([issuer.bearer(f"u{n}", key=key, org=f"t{n}") for n in range(TENANTS)] for key in (old, new))

    async def disturb(load):
        await load.reached(0.2)
        issuer.keys, load.bearers = [old, new], after
        await load.reached(0.3)
        settings["mcpServers"]["orders"]["bind"] = BY_CLAIM["bind"] | {"key": "reloaded"}
        for replica in replicas:
            replica.reload(settings)
        await load.reached(0.5)
        assert all(isinstance(outcome, dict) for outcome in load.outcomes.values()), "rotation or reload dropped a call"
        ledger.process.kill()
        ledger.close()
        await asyncio.to_thread(ledger.__enter__)
        await load.reached(0.75)
        victim.process.kill()

    with nginx(tmp_path, replicas) as port:
        load = Load(port, before)
        await asyncio.gather(disturb(load), *(load.drive() for _ in range(CONNECTIONS)))
    survivor.stop()

    results = {number: outcome for number, outcome in load.outcomes.items() if isinstance(outcome, dict)}
    failures = Counter(outcome for outcome in load.outcomes.values() if not isinstance(outcome, dict))
    print(f"{len(results)} results; failures by HTTP status: {dict(failures)}")
    assert len(load.outcomes) == CALLS and len(results) > 0.95 * CALLS and 401 not in failures
    assert all((each["note"], each["tenant"]) == (str(n), f"t{n % TENANTS}") for n, each in results.items())
    assert all(results[number]["key"] == "reloaded" for number in range(CALLS - TENANTS, CALLS))

    ran = [(int(call["note"]), call["tenant"]) for call in ledger.calls]
    assert all(tenant == f"t{number % TENANTS}" for number, tenant in ran)
    assert len(ran) == len(dict(ran)) and dict(ran).keys() >= results.keys()

    trails = [json_lines(replica.audit) for replica in replicas]
    assert min(map(len, trails)) > 0.2 * CALLS
    assert CALLS - CONNECTIONS * 2 <= sum(map(len, trails)) <= CALLS  # less what the killed replica had been sent
    pairs = {(each["caller"], each["secure"]["tenant"]) for trail in trails for each in trail if each["secure"]}
    assert len(pairs) == len({fingerprint for _, fingerprint in pairs}) == TENANTS


class VendorLoad(Load):
    """In each round, every tenant sends the same kind of request."""

    KINDS = ("own order", "list", NEIGHBOURS, "admin's tool", "neighbour's tool", "own order")

    def kind(self, number):
        return self.KINDS[number // TENANTS]

    def asked(self, number):
        own, neighbour = f"t{number % TENANTS}", f"t{(number + 1) % TENANTS}"
        kind = self.kind(number)
        name = {"admin's tool": "confirm", "neighbour's tool": f"only_{neighbour}"}.get(kind, "echo")
        note = f"{neighbour if kind == NEIGHBOURS else own} {number}"
        return ("tools/list", {}) if kind == "list" else ("tools/call", {"name": name, "arguments": {"note": note}})

    def outcome(self, result):
        return result


@pytest.mark.timeout(600)
async def test_no_call_key_or_list_crosses_where_each_tenant_has_its_own_key(tmp_path, issuer, ledger):
    (keys := tmp_path / "keys").mkdir()
    for number in range(TENANTS):
        (keys / f"t{number}").write_text(f"old-key-of-t{number}")
    vendor = {
        "url": ledger.url.replace("/mcp", "/${value:org}/mcp"),
        "headers": {"Authorization": "Bearer ${value:credential}"},
        "values": {"org": {"claim": "org"}, "credential": {"file": f"{keys}/${{value:org}}"}},
        "confine": {"note": {"owned": {"tool": "order", "at": "owner", "is": "${value:org}"}}},
        "hide": ["order"],
        "tools": {"confirm": {"require": {"role": "admin"}}},
    }
    settings = {"auth": issuer.auth, "mcpServers": {"vendor": vendor}}
    bearers = [issuer.bearer(f"u{n}", org=f"t{n}", role="admin" if n % 2 else "member") for n in range(TENANTS)]

    async def disturb(load):
        await load.reached(0.3)
        for number in range(TENANTS):
            (keys / "next").write_text(f"new-key-of-t{number}")
            (keys / "next").replace(keys / f"t{number}")
        first.reload(settings)
        await load.reached(0.6)
        second.process.kill()

    with (
        Replica(tmp_path / "first", settings) as first,
        Replica(tmp_path / "second", settings) as second,
        nginx(tmp_path, (first, second)) as port,
    ):
        load = VendorLoad(port, bearers, len(VendorLoad.KINDS) * TENANTS)
        await asyncio.gather(disturb(load), *(load.drive() for _ in range(CONNECTIONS)))

    answered = {number: outcome for number, outcome in load.outcomes.items() if outcome != 502}
    assert len(answered) >= load.calls - CONNECTIONS
    for number, outcome in answered.items():
        kind, own, is_admin = load.kind(number), f"t{number % TENANTS}", number % 2
        if kind == "list":
            extra = {tool["name"] for tool in outcome["tools"]} - {"echo", "hold", "report", "fail"}
            assert extra == ({f"only_{own}", "confirm"} if is_admin else {f"only_{own}"})
        elif kind == "own order" or (kind == "admin's tool" and is_admin):
            seen = json.loads(outcome["content"][0]["text"])
            assert (seen["note"], seen["account"], seen["key"]) == (f"{own} {number}", own, MARKER)
        else:
            assert outcome["isError"] if kind == NEIGHBOURS else outcome == 400

    calls = ledger.calls
    assert all(call["account"] == f"t{int(call['note'].split()[1]) % TENANTS}" for call in calls)
    assert all(call["key"].endswith(f"-key-of-{call['account']}") for call in calls)
    assert all(call["key"].startswith("new") for call in calls[-TENANTS:])
    ran = [call for call in calls if call["tool"] != "order"]
    assert all(call["owner"] == call["account"] for call in ran) and len({call["note"] for call in ran}) == len(ran)


async def test_a_replica_that_is_stopped_under_load_finishes_and_records_its_calls(tmp_path, issuer, ledger, replicas):
    async def stop_one(load):
        await load.reached(0.2)
        await asyncio.to_thread(replicas[0].stop)

    with nginx(tmp_path, replicas) as port:
        load = Load(port, [issuer.bearer(f"u{n}", org=f"t{n}") for n in range(TENANTS)], calls=8000)
        await asyncio.gather(stop_one(load), *(load.drive() for _ in range(CONNECTIONS)))
    replicas[1].stop()
    # nginx may send into a connection just as it closes. It answers 502, and such a call has not run.
    unsent = [outcome for outcome in load.outcomes.values() if not isinstance(outcome, dict)]
    assert set(unsent) <= {502} and len(unsent) <= CONNECTIONS
    assert sum(len(json_lines(each.audit)) for each in replicas) == len(ledger.calls) == load.calls - len(unsent)


def test_an_input_round_and_a_task_begun_on_one_replica_finish_on_the_other(issuer, replicas):
    here, there = (replica.wire(issuer.headers(org="acme"), capabilities=ASKABLE) for replica in replicas)
    state, task = here.call("confirm").result["requestState"], {"taskId": here.call("report").result["taskId"]}
    replicas[0].process.kill()

    stranger = replicas[1].wire(issuer.headers("bob", org="acme"), capabilities=ASKABLE)
    assert stranger.request("tasks/get", task).error["code"] == -32602
    confirmed = there.call("confirm", requestState=state, inputResponses={"sure": {"action": "accept"}})
    finished = there.request("tasks/get", task).result
    assert json.loads(confirmed.text) == json.loads(finished["result"]["content"][0]["text"]) == {"tenant": "acme"}


def test_plain_legacy_calls_need_no_affinity(tmp_path, issuer, replicas):
    headers = issuer.headers(org="acme")
    with nginx(tmp_path, replicas) as port, connect(f"http://127.0.0.1:{port}/mcp", LEGACY, headers=headers) as wire:
        assert [json.loads(wire.call("echo").text) for _ in range(4)] == [{"tenant": "acme"}] * 4
    for replica in replicas:
        replica.stop()
        assert len(json_lines(replica.audit)) == 2
