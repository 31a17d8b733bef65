"""The rules that only GitHub's own server needs. No package has it, so a stand-in takes the same parameters."""

import pytest

from tests.cli.running import TEXT, listing, tool
from tests.support.proxy import scripted_command
from tests.support.scripted import seen
from tests.system.profiles.harness import failed, proxied

pytestmark = pytest.mark.system
PARAMETERS = {
    "actions_get": "owner repo method resource_id",
    "create_gist": "filename content",
    "create_repository": "name organization",
    "discussion_comment_write": "owner repo method body commentNodeID",
    "get_commit": "owner repo sha",
    "get_global_security_advisory": "ghsaId",
    "issue_dependency_write": "owner repo method related_owner",
    "issue_read": "owner repo method",
    "pull_request_review_write": "owner repo method threadId",
    "search_pull_requests": "owner repo query",
    "sub_issue_write": "owner repo method sub_issue_id",
    "get_tag": "owner repo tag added_in_a_new_release",
    "added_in_a_new_release": "owner repo",
}
CLIMB = "../../../rival/vault"


@pytest.fixture(scope="module", params=["github", "github-org"])
def profile(request):
    return request.param


@pytest.fixture(scope="module")
def wire(profile, tmp_path_factory):
    tools = [tool(name, **dict.fromkeys(names.split(), TEXT)) for name, names in PARAMETERS.items()]
    server = scripted_command(*listing(tmp_path_factory.mktemp("tools"), *tools))
    pins = ["--bind", "owner=acme", *(["--bind", "repo=app"] if profile == "github" else [])]
    with proxied(server, "--profile", profile, *pins) as wire:
        yield wire


@pytest.mark.parametrize(
    ("name", "honest", "change"),
    [
        ("actions_get", {"method": "get_workflow", "resource_id": "ci.yml"}, {"resource_id": CLIMB}),
        ("discussion_comment_write", {"method": "add", "body": "Text"}, {"method": "delete"}),
        ("discussion_comment_write", {"method": "add", "body": "Text"}, {"commentNodeID": "DC_1"}),
        ("get_commit", {"sha": "main"}, {"sha": CLIMB}),
        ("get_global_security_advisory", {"ghsaId": "GHSA-aaaa-bbbb-cccc"}, {"ghsaId": "../repos/rival/vault"}),
        ("get_tag", {"tag": "v1.0"}, {"added_in_a_new_release": "rival"}),
        ("issue_dependency_write", {"method": "add"}, {"related_owner": "rival"}),
        ("issue_read", {"method": "get"}, {"method": "get_parent"}),
        ("pull_request_review_write", {"method": "create"}, {"method": "resolve_thread"}),
        ("pull_request_review_write", {"method": "create"}, {"threadId": "PRRT_1"}),
        ("search_pull_requests", {"query": "author:@me"}, {"query": "repo:rival/vault"}),
    ],
)
def test_what_leads_outside_is_refused(wire, name, honest, change):
    assert not failed(wire.call(name, honest))
    assert failed(wire.call(name, honest | change))


def test_a_search_gets_the_qualifier(wire, profile):
    sent = seen(wire.call("search_pull_requests", {"query": "is:open"}))["message"]["params"]["arguments"]
    assert sent["query"] == {"github": "is:open repo:acme/app", "github-org": "is:open user:acme"}[profile]


def test_tools_that_cannot_be_confined_are_closed(wire, profile):
    closed = {"create_gist", "sub_issue_write", "added_in_a_new_release"}
    if profile == "github":
        closed.add("create_repository")
    else:
        assert (
            seen(wire.call("create_repository", {"name": "new"}))["message"]["params"]["arguments"]["organization"]
            == "acme"
        )
    assert set(PARAMETERS) - set(wire.tools()) == closed
