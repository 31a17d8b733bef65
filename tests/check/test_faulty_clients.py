"""Each of the client's checks catches a client that breaks its rule, and blames no other."""

import pytest

from mcp_secure_params.check import checks
from mcp_secure_params.check.client import check_client
from mcp_secure_params.check.report import Status
from mcp_secure_params.check.wire import LEGACY, MODERN
from tests.check.reading import faults, having, script
from tests.support.wire import TIMEOUT

FAULTS = {
    "silent tools/call": [checks.DECLARED],
    "silent initialize": [checks.INITIALIZE],
    "keeps overlap": [checks.DROPS_OVERLAP, checks.DROPS_HIDDEN_OVERLAP],
    "drops the whole list": [checks.DROPS_OVERLAP],
    "shallow names": [checks.DROPS_HIDDEN_OVERLAP],
    "merges": [checks.ARGUMENTS_PASSED, checks.ONLY_DECLARED],
    "loses an argument": [checks.ARGUMENTS_PASSED],
    "loses a value": [checks.VALUES_PASSED],
    "sends text": [checks.VALUES_PASSED],
    "retries bare": [checks.RETRANSMITS],
    "retries with a fresh token": [checks.RETRANSMITS],
    "never retries": [checks.RETRANSMITS],
    "no header": [checks.MIRRORS],
    "sends all": [checks.ONLY_DECLARED],
    "passes collision on": [checks.STOPS_COLLISION],
}


def test_every_check_has_a_client_that_trips_it():
    assert {check for tripped in FAULTS.values() for check in tripped} == set(checks.CLIENT_CHECKS)


def test_the_proposal_names_sixteen_checks():
    assert len({it.id for it in checks.SERVER_CHECKS + checks.CLIENT_CHECKS if it.kind is checks.Kind.NAMED}) == 16


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_trips_its_checks_and_hardening_only_warns(fault):
    report = await check_client(script("faulty_client", fault), TIMEOUT)
    hardening = {check.name for check in FAULTS[fault] if check.kind is checks.Kind.HARDENING}
    assert having(report, Status.WARNING) == hardening
    assert having(report, Status.FAILURE) == {check.name for check in FAULTS[fault]} - hardening
    assert all(report.worst(check).evidence for check in FAULTS[fault])


async def test_the_same_client_without_a_fault_passes_every_check():
    report = await check_client(script("faulty_client", "none"), TIMEOUT)
    assert report.counts() == {Status.SUCCESS: len(checks.CLIENT_CHECKS)}


async def test_an_era_that_is_not_spoken_is_skipped():
    report = await check_client(script("faulty_client", "legacy only"), TIMEOUT)
    assert faults(report) == {}
    assert {finding.status for finding in report.eras[LEGACY].findings.values()} == {Status.SUCCESS}
    assert {finding.status for finding in report.eras[MODERN].findings.values()} == {Status.SKIPPED}
