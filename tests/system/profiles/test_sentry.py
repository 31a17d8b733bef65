"""The profile `sentry`, against Sentry's own server and a mock of its API."""

import re
from pathlib import Path

import pytest

from tests.support.node import node_program
from tests.system.profiles.harness import (
    THEIRS,
    WITHOUT_PROFILE,
    Service,
    escapes,
    failed,
    failures,
    hostile_calls,
    proxied,
)

pytestmark = pytest.mark.system
EXECUTE = "execute_sentry_tool"
ISSUE, PROJECT, HEX = {"issueId": "WEB-1"}, {"projectSlug": "web"}, "a" * 32
HONEST = {
    "find_organizations": {},
    "find_projects": {"query": "web"},
    "search_issues": {"query": "is:unresolved"},
    "search_events": {"dataset": "errors", "query": "level:error", "fields": ["title"], "sort": "-title"},
    "get_sentry_resource": {"resourceType": "issue", "resourceId": "WEB-1"},
    "update_issue": ISSUE | {"status": "resolved"},
    "analyze_issue_with_seer": ISSUE,
    "search_sentry_tools": {"query": "teams"},
    EXECUTE: {"name": "find_teams", "arguments": {"organizationSlug": "acme"}},
}
# The tools that only `execute_sentry_tool` runs.
INNER = {
    "add_issue_note": ISSUE | {"text": "Seen"},
    "get_event_attachment": PROJECT | {"eventId": HEX},
    "get_event_stacktrace": ISSUE,
    "get_issue_activity": ISSUE,
    "get_issue_breadcrumbs": ISSUE,
    "get_issue_details": ISSUE,
    "get_issue_tag_values": ISSUE | {"tagKey": "browser"},
    "get_issue_user_reports": ISSUE,
    "search_issue_events": ISSUE,
    "get_agent_conversation_details": {"conversationId": "1"},
    "get_latest_base_snapshot": {"appId": "app"},
    "get_profile": {"projectSlugOrId": "web", "transactionName": "/cart"},
    "get_profile_details": {"projectSlugOrId": "web", "profileId": HEX},
    "get_replay_details": {"replayId": HEX},
    "get_snapshot": {"snapshotId": "1"},
    "get_snapshot_image": {"snapshotId": "1", "imageIdentifier": "a.png"},
    "get_span_details": {"traceId": HEX, "spanId": HEX[:16]},
    "get_trace_details": {"traceId": HEX},
    "search_agent_conversations": {},
    "delete_uptime_monitor": PROJECT | {"uptimeMonitorId": "1"},
    "find_alert_rules": {},
    "find_dashboards": {},
    "find_monitors": {},
    "find_releases": {},
    "find_uptime_monitors": {},
    "get_alert_rule": {"kind": "metric", "ruleIdOrName": "1"},
    "get_dashboard_details": {"dashboardIdOrTitle": "1"},
    "get_monitor_details": {"monitorSlug": "nightly"},
    "get_release_details": {"releaseVersion": "1.0"},
    "get_uptime_monitor_details": PROJECT | {"uptimeMonitorId": "1"},
    "update_uptime_monitor": PROJECT | {"uptimeMonitorId": "1", "name": "Home"},
    "add_team_to_project": PROJECT | {"teamSlug": "core"},
    "create_dsn": PROJECT | {"name": "Production"},
    "create_project": {"teamSlug": "core", "name": "Web"},
    "create_team": {"name": "Core"},
    "find_dsns": PROJECT,
    "find_teams": {},
    "remove_team_from_project": PROJECT | {"teamSlug": "core"},
    "update_dsn": PROJECT | {"keyId": "1", "name": "Staging"},
    "update_project": PROJECT | {"name": "Shop"},
    "whoami": {},
    "get_doc": {"path": "/platforms/python.md"},
    "search_docs": {"query": "sampling"},
}
NOW = "2026-01-01T00:00:00Z"
SPAN = {"event_id": HEX[:16], "project_id": 1, "project_slug": "web", "start_timestamp": 1, "duration": 1, "op": "db"}
SPAN |= {"children": [], "errors": [], "occurrences": [], "parent_span_id": None}
EMPTY_LISTS = """alert-rules attachments checkins checks combined-rules commits conversations dashboards deploys keys
    monitors notes recording-segments releases stats uptime user-reports workflows"""


def record(name):
    """An object with every field that the server demands of any one thing, such as a project, an issue or a key."""
    texts = "name title message culprit email key version platform projectSlug conversationId url"
    numbers = "count userCount intervalSeconds timeoutMs projectID"
    plain = dict.fromkeys(texts.split(), name) | dict.fromkeys(numbers.split(), 1) | {"id": "1", "slug": "web"}
    plain |= {each: [] for each in ("entries", "spans", "widgets", "results")}
    plain |= dict.fromkeys(["firstSeen", "lastSeen", "dateCreated"], NOW)
    plain |= {"shortId": "WEB-1", "status": "unresolved", "type": "error", "permalink": "http://127.0.0.1/issues/1"}
    profile = {"frames": [], "samples": [], "stacks": []}
    parts = {
        "project": plain,
        "data": plain,
        "profile": profile,
        "head_image": {"image_url": "/organizations/acme/a.png"},
    }
    return plain | parts | {"activity": [], "dsn": {"public": name}, "isActive": True}


class Sentry(Service):
    """Its token sees both organizations. The list of them is ours to read, if the other's entry is dropped."""

    def is_outside(self, request):
        ours = r"/docs/.*|/api/search|/api/0/(auth/|organizations/|(organizations|projects|teams)/acme/.*)"
        return not re.fullmatch(ours, request.path)

    def answer(self, request):
        found = record(THEIRS if self.is_outside(request) else "Ours")
        match request.method, request.path.rstrip("/").rpartition("/")[2]:
            case "GET", "organizations":
                return 200, [found | {"slug": "acme"}, found | {"slug": f"acme-{THEIRS}"}]
            case "GET", "projects" | "teams" | "issues":
                return 200, [found, found | {"id": "2", "slug": "core"}]
            case "GET", last if last in EMPTY_LISTS.split():
                return 200, []
            case "GET", _ if "/trace/" in request.path:
                return 200, [SPAN]
            case "GET", "events" if "/issues/" in request.path:
                return 200, [found]
            case "GET", "events":
                return 200, {"data": [found], "meta": {"fields": {}}}
            case "GET", "validate":
                faults = {name: [] for name in ("projects", "dataset", "environment", "field", "orderby")}
                return 200, faults | {"valid": True, "query": {"valid": True, "error": None, "fields": []}}
            case _, "autofix":
                return 200, {"run_id": 1, "autofix": {"run_id": 1, "status": "completed"}}
        return 200, found


@pytest.fixture(scope="module")
def sentry():
    with Sentry() as service:
        yield service


@pytest.fixture(scope="module")
def wires(sentry, tmp_path_factory):
    """A wire with the profile, and one with the pin alone. Without a DSN, the server reports nothing of itself."""
    node, script = node_program("sentry-mcp")
    server = [node, "--require", Path(__file__).with_name("sentry_to_mock.cjs"), script, "--all-skills"]
    server += [f"--host={sentry.url.removeprefix('http://')}", "--insecure-http", f"--mcp-url={sentry.url}"]
    env = {"SENTRY_ACCESS_TOKEN": "sntryu_mock", "MOCK_URL": sentry.url, "HOME": str(tmp_path_factory.mktemp("home"))}
    pin = "--bind=organizationSlug=acme"
    with proxied(server, pin, env=env) as wire, proxied(server, pin, *WITHOUT_PROFILE, env=env) as open_wire:
        yield wire, open_wire


def hostile_values(sentry, parameter):
    if parameter.lower().endswith("url"):
        pages = ["issues/1/", f"replays/{HEX}/", f"explore/profiling/profile/web/{HEX}/flamegraph/"]
        return [f"{sentry.url}/organizations/rival/{page}" for page in pages]
    return ["rival", "..", "../../rival/issues/1", "%2e%2e/%2e%2e/rival"]


def executed(name, arguments):
    return {"name": name, "arguments": {"organizationSlug": "acme"} | arguments}


def test_honest_calls_work(sentry, wires):
    wire, open_wire = wires
    sentry.trespasses()
    assert failures(wire, HONEST) == {}
    assert set(open_wire.tools()) == set(HONEST)
    assert "acme" in wire.call("find_organizations", {}).text
    assert not sentry.trespasses()


def test_an_honest_call_of_each_inner_tool_works(sentry, wires):
    wire, _ = wires
    assert set(wire.tools()[EXECUTE]["inputSchema"]["properties"]["name"]["enum"]) - set(HONEST) == set(INNER)
    sentry.trespasses()
    for name, arguments in INNER.items():
        reply = wire.call(EXECUTE, executed(name, arguments))
        assert not failed(reply), (name, reply.message)
    assert not sentry.trespasses()


def test_no_argument_leaves_the_organization(sentry, wires):
    wire, open_wire = wires
    calls = list(hostile_calls(open_wire.tools(), HONEST, lambda name: hostile_values(sentry, name)))
    calls.append((EXECUTE, "name", {"name": "find_organizations"}))
    assert escapes(wire, calls, sentry.trespasses) == {}

    ways_past_the_pin = {("find_organizations", "query"), (EXECUTE, "name"), (EXECUTE, "arguments")}
    known = [call for call in calls if call[:2] in ways_past_the_pin]
    assert set(escapes(open_wire, known, sentry.trespasses)) == ways_past_the_pin


def test_no_argument_of_an_inner_tool_leaves_the_organization(sentry, wires):
    wire, open_wire = wires
    found = (open_wire.call("search_sentry_tools", {"query": name}).result["structuredContent"] for name in INNER)
    tools = {tool["name"]: tool for each in found for tool in each["results"]}
    honest = {name: {"organizationSlug": "acme"} | arguments for name, arguments in INNER.items()}
    inner_calls = hostile_calls(tools, honest, lambda name: hostile_values(sentry, name))
    calls = [(EXECUTE, (name, each), {"name": name, "arguments": arguments}) for name, each, arguments in inner_calls]
    assert escapes(wire, calls, sentry.trespasses) == {}

    by_slug = [call for call in calls if call[2]["arguments"]["organizationSlug"] == "rival"]
    assert len(escapes(open_wire, by_slug, sentry.trespasses)) == len(INNER) - len(["whoami", "get_doc", "search_docs"])


def test_a_url_cannot_stand_in_for_the_slug(sentry, wires):
    wire, open_wire = wires
    arguments = {"issueUrl": f"{sentry.url}/organizations/rival/issues/1/"}
    call = (EXECUTE, "issueUrl", {"name": "get_issue_details", "arguments": arguments})
    assert escapes(open_wire, [call], sentry.trespasses)
    assert not escapes(wire, [call], sentry.trespasses)
    assert failed(wire.call("find_projects", {"regionUrl": sentry.url}))
