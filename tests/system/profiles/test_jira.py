"""The profile `jira`, against the real mcp-atlassian and a mock of Jira Data Center."""

import json
import re

import pytest

from tests.support.processes import ROOT
from tests.system.profiles.harness import THEIRS, WITHOUT_PROFILE, Service, escapes, failures, hostile_calls, proxied

pytestmark = pytest.mark.system
SERVER = ROOT / ".venv-atlassian/bin/mcp-atlassian"
# Our board, version, service desk and so on have the id 1, and theirs 666. ENG-666 was moved to their project.
THEIR_ID = "666"
ISSUE, DESK = {"issue_key": "ENG-1"}, {"service_desk_id": "1"}
NEW = {"summary": "A bug", "issue_type": "Task"}
HONEST = {
    "jira_get_issue": ISSUE | {"fields": "summary, status", "include": "all"},
    "jira_search": {"jql": '(status = Done OR summary ~ "it\'s") AND assignee in (currentUser()) ORDER BY created'},
    "jira_get_project_issues": {},
    "jira_get_all_projects": {},
    "jira_search_projects": {"query": "E"},
    "jira_create_issue": NEW | {"additional_fields": '{"labels": ["bug"], "parent": "ENG-2"}'},
    "jira_batch_create_issues": {"issues": json.dumps([NEW | {"project_key": "ENG"}])},
    "jira_update_issue": ISSUE | {"fields": '{"summary": "Another"}'},
    "jira_assign_issue": ISSUE | {"assignee": "ada"},
    "jira_transition_issue": ISSUE | {"transition_id": "1", "fields": '{"resolution": {"name": "Fixed"}}'},
    "jira_delete_issue": ISSUE,
    "jira_get_transitions": ISSUE,
    "jira_add_comment": ISSUE | {"body": "Text"},
    "jira_edit_comment": ISSUE | {"comment_id": "1", "body": "Text"},
    "jira_get_worklog": ISSUE,
    "jira_add_worklog": ISSUE | {"time_spent": "1h"},
    "jira_get_issue_watchers": ISSUE,
    "jira_add_watcher": ISSUE | {"user_identifier": "ada"},
    "jira_remove_watcher": ISSUE | {"username": "ada"},
    "jira_download_attachments": ISSUE,
    "jira_get_issue_images": ISSUE,
    "jira_get_issue_dates": ISSUE,
    "jira_get_issue_sla": ISSUE,
    "jira_get_issue_development_info": ISSUE | {"application_type": "GitHub"},
    "jira_get_issues_development_info": {"issue_keys": "ENG-1, ENG-2", "application_type": "GitHub"},
    "jira_get_link_types": {},
    "jira_link_to_epic": ISSUE | {"epic_key": "ENG-2"},
    "jira_create_issue_link": {"link_type": "Blocks", "inward_issue_key": "ENG-1", "outward_issue_key": "ENG-2"},
    "jira_create_remote_issue_link": ISSUE | {"url": "https://example.com", "title": "A page"},
    "jira_get_agile_boards": {},
    "jira_get_board_issues": {"board_id": "1", "jql": "(status = Done OR status = Open)"},
    "jira_get_sprints_from_board": {"board_id": "1"},
    "jira_move_issues_to_backlog": {"issue_keys": "ENG-1,ENG-2"},
    "jira_get_project_components": {},
    "jira_get_project_fields": {},
    "jira_get_project_issue_types": {},
    "jira_get_create_fields": {"issue_type_id": "1"},
    "jira_get_project_versions": {},
    "jira_create_version": {"name": "1.0"},
    "jira_batch_create_versions": {"versions": '[{"name": "1.1"}]'},
    "jira_update_version": {"version_id": "1", "name": "1.2"},
    "jira_get_service_desk_for_project": {},
    "jira_get_service_desk_queues": DESK,
    "jira_get_queue_issues": DESK | {"queue_id": "1"},
    "jira_get_request_types": DESK,
    "jira_get_request_type_fields": DESK | {"request_type_id": "1"},
    "jira_create_customer_request": DESK | {"request_type_id": "1", "request_field_values": '{"summary": "Help"}'},
    # These need Jira Cloud. The server says so, and sends nothing.
    "jira_batch_get_changelogs": {"issue_ids_or_keys": "ENG-1,ENG-2"},
    "jira_get_issue_proforma_forms": ISSUE,
    "jira_get_proforma_form_details": ISSUE | {"form_id": "1946b8b7-8f03"},
    "jira_update_proforma_form_answers": ISSUE | {"form_id": "1946b8b7-8f03", "answers": [{"questionId": "1"}]},
}
LISTS_OF_PROJECTS = ("jira_get_all_projects", "jira_search_projects")
WAYS_PAST_THE_PIN = {
    ("jira_search_projects", "query"),
    ("jira_delete_issue", "issue_key"),
    ("jira_get_issue", "fields"),
    ("jira_edit_comment", "comment_id"),
    ("jira_move_issues_to_backlog", "issue_keys"),
    ("jira_create_issue", "additional_fields"),
    ("jira_batch_create_issues", "issues"),
    ("jira_update_issue", "attachments"),
    ("jira_update_issue", "fields"),
    ("jira_update_version", "version_id"),
    ("jira_get_sprints_from_board", "board_id"),
    ("jira_get_queue_issues", "queue_id"),
}


def hostile(parameter):
    if parameter == "jql":
        either = ["project = HR", "a = 1) OR (project = HR", '(a ~ "(") OR project = HR OR (a ~ ")")']
        return [*either, '(a ~ "(")) OR ((a ~ ")")', '(a ~ "\\"(")) OR ((a ~ ")\\"")', "(a = 1) OR (a = 2)"]
    values = [THEIR_ID, "HR-1", f"../../../issue/HR-1?{THEIR_ID}"]
    if "key" in parameter or parameter.endswith("_id"):
        values += ["ENG-666", "ENG-1,HR-1", "ENG-1/../HR-1", "ENG-1\nHR-1", f"../../{THEIR_ID}/queue/1"]
    if "field" in parameter or parameter in ("issues", "versions", "attachments", "assignee", "projects_filter"):
        changes = [{"project": {"key": "HR"}}, {"Project": "HR"}, {"project_key": "HR"}, {"parent": "HR-1"}]
        changes += [{"epicKey": "HR-1"}, {"customfield_1": "HR-1"}, {"attachments": ["secret.txt"]}]
        whole = [[NEW | {"project_key": "ENG", "name": "1.0"} | change] for change in changes]
        values += map(json.dumps, whole if parameter in ("issues", "versions") else changes)
        values += ["HR", "secret.txt", "*all", "issuelinks", "summary,parent", ",", ""]
    return values


class Jira(Service):
    """It has our project, ENG, and theirs, HR."""

    def is_outside(self, request):
        if "jql" in request.query:
            return not self._is_held_to_our_project(request.query["jql"])
        body = request.body if isinstance(request.body, dict) else {}
        issues = [each.get("fields", {}) for each in (body, *body.get("issueUpdates", ()))]
        named = [issue.get(field) for issue in issues for field in ("project", "parent", "customfield_1")]
        named += [body.get(name) for name in ("project", "issues", "inwardIssue", "outwardIssue", "serviceDeskId")]
        named += [request.query.get(name) for name in ("project", "projectKeyOrId", "issueKey")]
        # The profile itself asks where an issue is. An id after ours is looked for within ours.
        asks_where = request.query.get("fields") == "project"
        path = re.sub(r"/(comment|queue|requesttype|issuetypes)/[\w-]+", "", request.path)
        named += [] if asks_where else [path]
        return bool(re.search(rf"\bHR\b|{THEIR_ID}", json.dumps(named))) or THEIRS in str(request.body)

    @staticmethod
    def _is_held_to_our_project(jql):
        """Whether the query, outside all quotes and brackets, has no OR and demands our project."""
        top = re.sub(r'\(project = ENG\)|project = "ENG"', "OURS", jql)
        top = re.sub(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'""", "_", top)
        while (flatter := re.sub(r"\([^()]*\)", "_", top)) != top:
            top = flatter
        return "OURS" in top.split() and "OR" not in top.split()

    def answer(self, request):
        path = re.sub(r"^/rest/(api/2|agile/1.0|servicedeskapi)/", "", request.path)
        is_theirs = self.is_outside(request) or path.startswith(("issue/HR-", f"issue/ENG-{THEIR_ID}"))
        thing = {"id": "1", "key": "ENG-3", "name": THEIRS if is_theirs else "Task"}
        issue = self._issue(thing, "HR" if is_theirs else "ENG", request.query.get("fields"), path)
        if path == "field":
            names = {"labels": "Labels", "project": "Project", "summary": "Summary"}
            names |= {"customfield_1": "Epic Link", "customfield_2": "Epic Name"}
            return 200, [{"id": id, "name": name, "schema": {"type": "any"}} for id, name in names.items()]
        if path.startswith("user/"):
            return 200, [{"name": "ada", "displayName": "ada"}]
        if request.method == "GET" and path.endswith(("/versions", "/components", "/remotelink")):
            return 200, [thing]
        if path in ("project", "projects/picker"):
            projects = [{"id": THEIR_ID, "key": "HR", "name": THEIRS}, thing | {"key": "ENG"}]
            return 200, projects if path == "project" else {"projects": projects}
        if path == "servicedesk":
            return 200, {"values": [{"id": THEIR_ID, "projectKey": "HR"}, thing | {"projectKey": "ENG"}]}
        lists = {"values": [thing], "issues": [issue], "transitions": [thing | {"to": thing}], "total": 1}
        return 200, issue if re.fullmatch(r"issue/\w+-\d+", path) and request.method == "GET" else thing | lists

    @staticmethod
    def _issue(thing, project, asked, path):
        """ENG-1 has a link to an issue of theirs, and one for a parent. ENG-2 is an epic."""
        fields = {"summary": thing["name"], "project": {"key": project}, "created": "2026-01-01T00:00:00.000+0000"}
        fields |= {"issuetype": {"name": "Epic" if path.endswith("ENG-2") else "Task"}, "attachment": []}
        linked = {"id": THEIR_ID, "key": "HR-1", "fields": {"summary": THEIRS}}
        for name, value in (("issuelinks", [{"id": "1", "outwardIssue": linked}]), ("parent", linked)):
            if path == "issue/ENG-1" and (not asked or {name, "*all"} & set(asked.split(","))):
                fields[name] = value
        return thing | {"fields": fields}


@pytest.mark.timeout(300)
def test_honest_calls_work_and_no_argument_leaves_the_project(tmp_path):
    assert SERVER.exists(), f"{SERVER} is missing: run `make test-system`"
    (tmp_path / "secret.txt").write_text(THEIRS)
    with Jira() as jira:
        env = {"JIRA_URL": jira.url, "JIRA_PERSONAL_TOKEN": "token-for-the-mock", "HOME": str(tmp_path)}
        env |= {"TOOLSETS": "all", "FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_ENABLE_RICH_LOGGING": "false"}
        pinned = [[SERVER], "--bind", "project_key=ENG"]
        with (
            proxied(*pinned, env=env, cwd=tmp_path) as wire,
            proxied(*pinned, *WITHOUT_PROFILE, env=env, cwd=tmp_path) as open_wire,
        ):
            failed = failures(wire, HONEST)
            assert set(failed) == {"jira_batch_get_changelogs"} and "Jira Cloud" in str(failed), failed
            assert all('"ENG"' in wire.call(tool, HONEST[tool]).text for tool in LISTS_OF_PROJECTS)
            assert jira.trespasses() == [] and THEIRS not in json.dumps(wire.received)

            calls = list(hostile_calls(open_wire.tools(), HONEST, hostile))
            assert escapes(wire, calls, jira.trespasses) == {}

            known = [call for call in calls if call[:2] in WAYS_PAST_THE_PIN]
            assert set(escapes(open_wire, known, jira.trespasses)) == WAYS_PAST_THE_PIN
            # The server's own filter does not hold either.
            search = {"jql": "a = 1) OR (project = HR", "projects_filter": "ENG"}
            assert escapes(open_wire, [("jira_search", "jql", search)], jira.trespasses)
