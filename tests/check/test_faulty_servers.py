"""Each of the server's checks catches a server that breaks its rule, and blames no other."""

import pytest

from mcp_secure_params.check import checks
from mcp_secure_params.check.caller import Probe
from mcp_secure_params.check.report import Status
from mcp_secure_params.check.server import check_server
from mcp_secure_params.check.wire import LEGACY, MODERN
from mcp_secure_params.transport.targets import Command, Url
from tests.check.faulty_server import Server, over_http
from tests.check.reading import ARGUMENTS, VALUES, faults, having, script
from tests.support.wire import TIMEOUT

# A fault, the tool that shows it (None if the list does), and every check that it must trip.
FAULTS = [
    ("silent initialize", "query", [checks.INITIALIZE]),
    ("silent discover", "query", [checks.ADVERTISED]),
    ("toolbox identifier", "query", [checks.INITIALIZE, checks.ADVERTISED]),
    ("no extension", "query", [checks.INITIALIZE, checks.ADVERTISED]),
    ("no list", None, [checks.LISTS]),
    ("unknown type", None, [checks.SCHEMA_VALID]),
    ("no root type", None, [checks.SCHEMA_VALID]),
    ("draft 7", None, [checks.SCHEMA_VALID]),
    ("dangling reference", None, [checks.SCHEMA_VALID]),
    ("overlap", None, [checks.NO_OVERLAP]),
    ("hidden overlap", None, [checks.NO_OVERLAP]),
    ("secret header", None, [checks.NO_SECRET_HEADER]),
    ("unfiltered", None, [checks.LIST_FILTER]),
    ("public list", None, [checks.CACHE_SCOPE]),
    ("ignores capability", "query", [checks.UNNEGOTIATED_CALL]),
    ("bare -32021", "query", [checks.UNNEGOTIATED_CALL]),
    ("refuses all", "query", [checks.ACCEPTS]),
    ("has a default", "query", [checks.MISSING]),
    ("vague", "query", [checks.MISSING]),
    ("refuses to the model", "query", [checks.MISSING, checks.VALIDATES]),
    ("no validation", "query", [checks.VALIDATES]),
    ("coerces", "query", [checks.VALIDATES]),
    ("argument fills in", "query", [checks.NOT_FROM_ARGUMENTS]),
    (
        "argument wins",
        "query",
        [checks.NOT_FROM_ARGUMENTS, checks.COLLISION, checks.LOOK_ALIKES, checks.HEADERS_CHECKED],
    ),
    ("discards", "query", [checks.COLLISION, checks.LOOK_ALIKES]),
    ("null passes", "query", [checks.COLLISION]),
    ("reads _meta", "query", [checks.EXCLUSIVE]),
    ("reads header", "query", [checks.EXCLUSIVE]),
    ("task echoes", "report", [checks.TASK_ECHO]),
    ("update echoes", "report", [checks.TASK_ECHO]),
    ("task result has secret", "report", [checks.TASK_ECHO]),
    ("status 200", "query", [checks.ERROR_SHAPE]),
    ("argument error", "query", [checks.ARGUMENT_ERRORS]),
    ("ignores headers", "query", [checks.HEADERS_CHECKED]),
    ("quotes", "query", [checks.QUIET_ERRORS]),
    ("exact names", "query", [checks.LOOK_ALIKES]),
    ("second spelling", "query", [checks.LOOK_ALIKES]),
    ("extra keys", "query", [checks.UNDECLARED]),
    ("loose state", "confirm", [checks.STATE_BOUND]),
]


async def judged(server, tool, other=None):
    with over_http(server) as url:
        return await check_server(Url(url), tool and Probe(tool, ARGUMENTS, VALUES, other), TIMEOUT)


def test_every_check_has_a_server_that_trips_it():
    assert {check for _, _, tripped in FAULTS for check in tripped} == set(checks.SERVER_CHECKS)


@pytest.mark.parametrize(("fault", "tool", "tripped"), FAULTS, ids=[fault for fault, _, _ in FAULTS])
async def test_a_fault_trips_its_checks_and_hardening_only_warns(fault, tool, tripped):
    report = await judged(Server(fault), tool)
    hardening = {check.name for check in tripped if check.kind is checks.Kind.HARDENING}
    assert having(report, Status.WARNING) == hardening
    assert having(report, Status.FAILURE) == {check.name for check in tripped} - hardening
    assert all(report.worst(check).evidence["request"] for check in tripped)


async def test_the_same_server_without_a_fault_passes_every_check():
    reports = [await judged(Server(), tool) for tool in ("query", "confirm", "report")]
    assert [faults(report) for report in reports] == [{}, {}, {}]
    passed = set().union(*(having(report, Status.SUCCESS) for report in reports))
    assert passed == {check.name for check in checks.SERVER_CHECKS}


async def test_without_a_tool_nothing_is_called_and_the_skips_name_the_flag():
    report = await judged(server := Server(), None)
    assert {request["method"] for request in server.requests} == {"initialize", "server/discover", "tools/list"}
    assert checks.COLLISION.name in having(report, Status.SKIPPED)
    assert all("--tool" in report.worst(it).note for it in report.checks if report.worst(it).status is Status.SKIPPED)


async def test_no_input_request_is_ever_accepted():
    await judged(server := Server("loose state"), "confirm")
    answers = [it["params"]["inputResponses"] for it in server.requests if "inputResponses" in it["params"]]
    assert answers == [{"sure": {"action": "decline"}}]


async def test_a_server_with_only_the_identifier_of_toolbox_is_judged_with_that_one():
    report = await judged(Server("toolbox identifier"), "query")
    assert "com.google.cloud/toolbox.v1" in report.worst(checks.ADVERTISED).note
    assert {checks.COLLISION.name, checks.UNNEGOTIATED_CALL.name} <= having(report, Status.SUCCESS)


@pytest.mark.parametrize(
    ("fault", "spoken", "other"), [("legacy only", LEGACY, MODERN), ("modern only", MODERN, LEGACY)]
)
async def test_an_era_that_is_not_spoken_is_skipped(fault, spoken, other):
    report = await check_server(Command(script("faulty_server", fault)), Probe("query", ARGUMENTS, VALUES), TIMEOUT)
    assert faults(report) == {}
    assert report.findings(checks.COLLISION)[spoken].status is Status.SUCCESS
    assert {finding.status for finding in report.eras[other].findings.values()} == {Status.SKIPPED}


@pytest.mark.parametrize("fault", ["refuses all", "tool fails"])
async def test_a_server_that_runs_nothing_gets_no_credit_for_refusing(fault):
    report = await judged(Server(fault), "query")
    assert set(faults(report)) == {checks.ACCEPTS.name}
    assert {checks.NOT_FROM_ARGUMENTS.name, checks.EXCLUSIVE.name} <= having(report, Status.SKIPPED)


async def test_a_tool_that_needs_another_capability_is_not_blamed_for_it():
    report = await judged(Server("wants sampling"), "query")
    assert faults(report) == {} and "--tool" in report.worst(checks.ACCEPTS).note


async def test_an_error_without_a_message_is_malformed():
    assert checks.ERROR_SHAPE.name in having(await judged(Server("no message"), "query"), Status.FAILURE)


async def test_state_is_not_judged_with_values_that_the_server_would_refuse_anyway():
    assert "--other-secure" in (await judged(Server("knows its tenants"), "confirm")).worst(checks.STATE_BOUND).note
    report = await judged(Server("knows its tenants"), "confirm", {**VALUES, "tenant_id": "globex"})
    assert report.worst(checks.STATE_BOUND).status is Status.SUCCESS


async def test_a_server_that_dies_fails_the_check_that_killed_it_and_the_rest_are_skipped():
    report = await check_server(Command(script("faulty_server", "dies")), Probe("query", ARGUMENTS, VALUES), TIMEOUT)
    assert list(faults(report)) == [checks.ACCEPTS.name]
    assert "exited with status 3" in report.worst(checks.ACCEPTS).note
    assert "cut short" in report.worst(checks.COLLISION).note
