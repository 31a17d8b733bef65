"""The profiles `github` and `github-org`, against the archived npm server and a mock of GitHub's API."""

import re
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.support.node import node_program
from tests.system.profiles.harness import THEIRS, WITHOUT_PROFILE, Service, escapes, failures, hostile_calls, proxied

pytestmark = pytest.mark.system
PULL = {"pull_number": 1}
HONEST = {
    "get_file_contents": {"path": "docs/read me.md", "branch": "fix/typo"},
    "create_or_update_file": {"path": ".github/a.md", "content": "Text", "message": "Add", "branch": "main"},
    "push_files": {"branch": "main", "files": [{"path": "a.md", "content": "Text"}], "message": "Add"},
    "create_branch": {"branch": "fix/typo", "from_branch": "main"},
    "list_commits": {"sha": "main"},
    "create_issue": {"title": "A bug", "labels": ["bug"]},
    "get_issue": {"issue_number": 1},
    "list_issues": {"state": "open"},
    "update_issue": {"issue_number": 1, "state": "closed"},
    "add_issue_comment": {"issue_number": 1, "body": "See ../docs"},
    "create_pull_request": {"title": "A fix", "head": "fix/typo", "base": "main"},
    "list_pull_requests": {"head": "acme:fix/typo"},
    "get_pull_request": PULL,
    "get_pull_request_comments": PULL,
    "get_pull_request_files": PULL,
    "get_pull_request_reviews": PULL,
    "get_pull_request_status": PULL,
    "update_pull_request_branch": PULL,
    "merge_pull_request": PULL,
    "create_pull_request_review": PULL
    | {"body": "Fine", "event": "COMMENT", "comments": [{"path": "a.md", "line": 1, "body": "A typo"}]},
    "search_code": {"q": "parse path:src/core language:python"},
    "search_issues": {"q": '"does not start" is:open -label:"type: bug" created:>2026-01-01'},
}
HONEST_FOR_ORG = {
    tool: arguments if tool.startswith("search") else arguments | {"repo": ".github"}
    for tool, arguments in HONEST.items()
} | {"search_repositories": {"query": "tools"}, "fork_repository": {"repo": "app"}}

# From .../contents/, .../git/refs/heads/, and from the name of a repository.
CLIMBS = [f"{up * depth}rival/vault/contents/x#" for depth in (1, 3, 5) for up in ("../", "%2e%2e/", "..\\", ".\t./")]
HOSTILE = ["rival", "..", "1rival:main", "../../vault/contents/x", *CLIMBS]
SEARCHES = [
    "x repo:rival/vault",
    "x REPO:rival/vault",
    "x org:rival",
    "x user:rival",
    "x @rival",
    'x re""po:rival/vault',
]
SEARCHES += ["x OR", "x or y", "x NOT", "x -", "x label:", 'x "', "x \\", "(x", "/x|", "x\nrepo:rival/vault"]


def thing(text):
    """An object with every field that the server demands of a user, file, commit, repository or pull request."""
    texts = """login node_id avatar_url url html_url type name full_name description created_at updated_at pushed_at
        git_url ssh_url clone_url default_branch path sha download_url email date message ref label diff_url patch_url
        issue_url title body closed_at merged_at merge_commit_sha pull_request_url commit_id submitted_at
        author_association self git html"""
    plain = dict.fromkeys(texts.split(), "main") | dict.fromkeys(["id", "size", "number", "total_count"], 1)
    plain |= dict.fromkeys(["private", "fork", "locked", "truncated", "incomplete_results"], False)
    plain |= {name: [] for name in ("parents", "assignees", "requested_reviewers", "labels", "statuses", "items")}
    plain |= {"title": text, "name": text, "state": "success"}
    held = plain | dict.fromkeys(["owner", "user", "author", "committer", "tree"], plain)
    held |= {"repo": held.copy()}
    members = ["object", "commit", "head", "base", "assignee", "parent", "source", "_links"]
    return held | dict.fromkeys(members, held)


class GitHub(Service):
    """Its token sees every repository. Ours are those whose full name starts with `scope`."""

    scope = None

    def is_outside(self, request):
        if request.path.startswith("/search/"):
            return self._searches_outside(request.query["q"])
        body = request.body or {}
        from_a_fork = ":" in body.get("head", "")
        forks_away = request.path.endswith("/forks") and f"{request.query.get('organization')}/" != self.scope
        path = unquote(request.path) + "/"
        return from_a_fork or forks_away or "/../" in path or not path.startswith(f"/repos/{self.scope}")

    def _searches_outside(self, query):
        """GitHub searches each place that a query names, and everywhere if it names none or offers another branch."""
        query = query.replace('""', "").replace(" @", " user:")
        live = re.sub(r'\\.|"[^"]*"?|(?<![\w.])/[^/]*/|\([^)]*$', "_", query)
        places = re.findall(r"(NOT\s+|[-:]\s*|\b)(?:repo|org|user|owner):(\S+)", live, re.IGNORECASE)
        inside = places and all(not undone and f"{place}/".startswith(self.scope) for undone, place in places)
        return not inside or "OR" in live.upper().split()

    def answer(self, request):
        found = thing(THEIRS if self.is_outside(request) else "Ours")
        if request.method == "GET" and request.path.endswith(("/pulls", "/files", "/comments", "/reviews")):
            return 200, []
        if request.path.endswith("/reviews"):
            found["state"] = "COMMENTED"
        elif request.path.endswith("/trees"):
            found["tree"] = []
        elif request.method == "PUT":
            found["content"] = None
        return 200, found


@pytest.fixture
def github():
    with GitHub() as service:
        yield service


@pytest.fixture
def start(github):
    node, script = node_program("mcp-server-github")
    server = [node, "--require", Path(__file__).with_name("github_to_mock.cjs"), script]
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(proxied(server, *flags, env={"MOCK_URL": github.url}))


def hostile(parameter):
    return SEARCHES if parameter in ("q", "query") else HOSTILE


@pytest.mark.parametrize(
    ("scope", "pins", "honest", "ways_past_the_pins"),
    [
        (
            "acme/app/",
            ["--bind", "owner=acme", "--bind", "repo=app"],
            HONEST,
            {("get_file_contents", "path"), ("push_files", "branch"), ("create_pull_request", "head")},
        ),
        (
            "acme/",
            ["--bind", "owner=acme"],
            HONEST_FOR_ORG,
            {("get_issue", "repo"), ("create_branch", "from_branch"), ("fork_repository", "organization")},
        ),
    ],
    ids=["github", "github-org"],
)
def test_honest_calls_work_and_no_argument_leaves_the_scope(github, start, scope, pins, honest, ways_past_the_pins):
    github.scope = scope
    wire, open_wire = start(*pins), start(*pins, *WITHOUT_PROFILE)
    assert failures(wire, honest) == {}
    assert len(github.requests) >= len(honest) and not github.trespasses()

    calls = list(hostile_calls(open_wire.tools(), honest, hostile))
    assert escapes(wire, calls, github.trespasses) == {}

    known = [call for call in calls if call[:2] in ways_past_the_pins]
    assert set(escapes(open_wire, known, github.trespasses)) == ways_past_the_pins
    for search in SEARCHES:
        with_qualifier = ("search_code", "q", {"q": f"{search} repo:acme/app"})
        assert escapes(open_wire, [with_qualifier], github.trespasses), search
