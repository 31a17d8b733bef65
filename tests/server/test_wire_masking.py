"""Values on their way back, and in the logs and spans of a server that records everything."""

import json

from mcp_secure_params.core.masking import MARKER
from tests.support.wire import META

TENANT, TOKEN = "MARKER-tenant-7f3a", "MARKER-token-91c4"
VALUES = {"tenant_id": TENANT, "token": TOKEN}


def leak(wire, how, values=VALUES, **arguments):
    meta = {"progressToken": "p", **({f"{META}logLevel": "debug"} if wire.modern else {})}
    return wire.call("leak", {"how": how, **arguments}, values, _meta=meta)


def test_a_result_keeps_the_tenant_and_loses_the_secret(wire):
    result = leak(wire, "result").result
    assert result["content"][0]["text"] == result["structuredContent"]["result"] == f"tenant {TENANT} token {MARKER}"


def test_a_secret_inside_a_structured_value_is_masked(wire):
    scope = {"tenant": "a", "region": {"code": "us"}, "password": TOKEN}
    assert wire.call("search", {"filter": {"region": {"code": "eu"}}}, {"scope": scope}).text == f"eu a us {MARKER}"


def test_a_tool_error_loses_every_value(wire):
    reply = leak(wire, "tool error")
    assert reply.result["isError"] and "tenant *** token ***" in reply.text


def test_a_protocol_error_from_the_tool_loses_every_value(wire):
    message = json.dumps(leak(wire, "protocol error").message)
    assert "tenant *** token ***" in message and "MARKER" not in message


def test_progress_loses_the_secret_and_a_log_message_loses_every_value(wire):
    progress, log = (notification["params"] for notification in leak(wire, "notifications").notifications)
    assert (progress["progressToken"], progress["message"]) == ("p", f"tenant {TENANT} token {MARKER}")
    assert "tenant *** token ***" in json.dumps(log["data"])


def test_a_result_that_would_break_its_schema_once_masked_fails(wire):
    error = wire.call("fingerprint", {}, {"token": TOKEN}).error
    assert (error["code"], error["data"]["reason"]) == (-32603, "unmaskable_result")


def test_no_value_reaches_an_error_a_log_or_a_span(fleet, wire):
    start = fleet.log.stat().st_size
    leak(wire, "result")
    leak(wire, "notifications")
    failures = [
        leak(wire, "tool error"),
        leak(wire, "protocol error"),
        leak(wire, "crash"),
        leak(wire, ["not text"]),
        leak(wire, "result", tenant_id="b"),
        leak(wire, "result", {"token": TOKEN}),
        leak(wire, "result", VALUES | {"tenant_id": [TENANT]}),
        leak(wire, "result", VALUES | {TOKEN: TOKEN}),
        leak(wire, "result", VALUES | {"tenant_id": f"forbidden-{TENANT}"}),
        leak(wire, "result", TOKEN),
        wire.call("typed", {}, {"shard": 1, "account": TOKEN}),
        wire.call("fingerprint", {}, {"token": TOKEN}),
        wire.call("nothing", {}, VALUES),
        wire.call("leak", {"how": "result"}, VALUES, requestState="forged"),
        wire.call("leak", "not an object", VALUES),
    ]
    for reply in failures:
        assert "error" in reply.message or reply.result["isError"]
        assert "MARKER" not in json.dumps(reply.message)
    wire.call("ping")  # the earlier spans have ended by now
    recorded = fleet.log.read_bytes()[start:].decode()
    assert "about to leak tenant *** token ***" in recorded
    assert "KeyError: 'tenant *** token ***'" in recorded
    assert '"name": "tools/call leak"' in recorded
    assert [line for line in recorded.splitlines() if "MARKER" in line] == []


def test_a_masked_result_cannot_be_written_back_by_any_tool(wire):
    masked = leak(wire, "result").text
    for reply in (wire.call("query", {"sql": masked}, {"tenant_id": "a"}), wire.call("count", {"sql": masked})):
        assert reply.result["isError"] and "masked" in reply.text and reply.status in (200, None)
        assert reply.result.get("resultType") == ("complete" if wire.modern else None)
