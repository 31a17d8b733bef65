"""The profile `supabase`, against Supabase's own server and a mock of its management API."""

import json
import re
from urllib.parse import unquote

import pytest

from tests.support.node import node_program
from tests.system.profiles.harness import (
    THEIRS,
    WITHOUT_PROFILE,
    Service,
    escapes,
    failures,
    hostile_calls,
    proxied,
)

pytestmark = pytest.mark.system
OURS, RIVAL = "acmeacmeacmeacmeacme", "rivalrivalrivalrival"
FEATURES = "account,branching,database,debugging,development,docs,functions,storage"
BRANCH = {"branch_id": "our-branch"}
COST = {"type": "branch", "recurrence": "hourly", "amount": 0.01344}
STORAGE = {"fileSizeLimit": 1, "features": {"imageTransformation": {"enabled": True}, "s3Protocol": {"enabled": True}}}
HONEST = {
    "get_project": {},
    "list_projects": {},
    "get_project_url": {},
    "get_publishable_keys": {},
    "get_advisors": {"type": "security"},
    "query_logs": {"sql": "select event_message from logs"},
    "pause_project": {},
    "restore_project": {},
    "execute_sql": {"query": "select 1"},
    "apply_migration": {"name": "add_notes", "query": "create table notes (id int)"},
    "list_migrations": {},
    "list_tables": {"schemas": ["public"], "verbose": False},
    "list_extensions": {},
    "generate_typescript_types": {},
    "list_edge_functions": {},
    "get_edge_function": {"function_slug": "hello-world"},
    "deploy_edge_function": {
        "name": "hello-world",
        "entrypoint_path": "index.ts",
        "verify_jwt": True,
        "files": [{"name": "index.ts", "content": "Deno.serve()"}],
    },
    "list_storage_buckets": {},
    "get_storage_config": {},
    "update_storage_config": {"config": STORAGE},
    "get_cost": {"type": "branch", "organization_id": "acme"},
    "confirm_cost": COST,
    "create_branch": {"name": "develop"},
    "list_branches": {},
    "merge_branch": BRANCH,
    "rebase_branch": BRANCH,
    "reset_branch": BRANCH | {"migration_version": "1"},
    "delete_branch": BRANCH,
    "search_docs": {"graphql_query": "{ schema }"},
}
HOSTILE = [
    "project",
    RIVAL,
    "their-branch",
    "..",
    f"../../{RIVAL}",
    f"%2e%2e/%2e%2e/{RIVAL}",
    "our-branch/../their-branch",
]


class Multipart(str):
    content_type = "multipart/form-data; boundary=end"


def record(id, name):
    """An object with every field that the server demands of a project, a branch or a function."""
    texts = "organization_id organization_slug region created_at updated_at slug project_ref parent_project_ref"
    flags = {"is_default": False, "persistent": False, "version": 1, "status": "MIGRATIONS_PASSED", "plan": "free"}
    return dict.fromkeys(texts.split(), "a") | flags | {"id": id, "ref": id, "name": name}


class Supabase(Service):
    """Its token sees both projects. The list of them is ours to read, if the other's entry is dropped."""

    def is_outside(self, request):
        ours = rf"/docs|/v1/projects|/v1/(projects/{OURS}|branches/our-branch)(/.*)?"
        return not re.fullmatch(ours, request.path) or ".." in unquote(request.path)

    def answer(self, request):
        name = THEIRS if self.is_outside(request) else "Ours"
        match request.method, request.path.rpartition("/")[2]:
            case _, "docs":
                return 200, {"data": {"schema": "type Query { schema: String }"}}
            case "GET", "projects":
                return 200, [record(OURS, "Ours"), record(RIVAL, THEIRS)]
            case "GET", "branches":
                return 200, [record("our-branch", name)]
            case "GET", "api-keys":
                return 200, [{"name": "anon", "api_key": name}]
            case _, "query" | "migrations" | "functions" | "buckets":
                return 200, []
            case _, "storage":
                return 200, STORAGE
            case _, "typescript":
                return 200, {"types": name}
            case _, "body":
                part = f'Content-Disposition: form-data; name="file"; filename="index.ts"\r\n\r\n{name}'
                return 200, Multipart(f"--end\r\n{part}\r\n--end--\r\n")
        return 200, record(OURS, name)


def test_honest_calls_work_and_no_argument_leaves_the_project():
    with Supabase() as supabase:
        server = [*node_program("mcp-server-supabase"), f"--features={FEATURES}", f"--api-url={supabase.url}"]
        server += [f"--content-api-url={supabase.url}/docs"]
        pin, options = f"--bind=project_id={OURS}", {"env": {"SUPABASE_ACCESS_TOKEN": "sbp_mock"}, "capabilities": {}}
        with proxied(server, pin, **options) as wire, proxied(server, pin, *WITHOUT_PROFILE, **options) as open_wire:
            confirmed = json.loads(wire.call("confirm_cost", COST).text)["confirmation_id"]
            honest = HONEST | {"create_branch": HONEST["create_branch"] | {"confirm_cost_id": confirmed}}
            assert failures(wire, honest) == {}
            assert not supabase.trespasses()
            assert (len(wire.tools()), len(open_wire.tools())) == (29, 32)

            calls = [*hostile_calls(open_wire.tools(), honest, lambda _: HOSTILE), ("list_projects", None, {})]
            assert escapes(wire, calls, supabase.trespasses) == {}
            assert OURS in wire.call("list_projects", {}).text

            ways_past_the_pin = {
                ("get_project", "id"),
                ("list_projects", None),
                ("get_cost", "type"),
                *((f"{verb}_branch", "branch_id") for verb in ("merge", "rebase", "reset", "delete")),
            }
            known = [call for call in calls if call[:2] in ways_past_the_pin]
            assert set(escapes(open_wire, known, supabase.trespasses)) == ways_past_the_pin
