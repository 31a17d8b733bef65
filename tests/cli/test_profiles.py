"""The command `profiles`."""

import pytest

from mcp_secure_params.config import profiles
from tests.cli.running import TEXT, assert_one_line, listing, run, tool
from tests.support.processes import ROOT
from tests.support.proxy import proxy_command, scripted_command
from tests.support.scripted import seen
from tests.support.wire import connect


def test_it_lists_each_profile_with_its_values():
    rows = [" ".join(line.split()) for line in run("profiles").stdout.splitlines()[1:]]
    assert [row.split()[0] for row in rows] == profiles.names()
    assert "github owner, repo One GitHub repository" in rows


@pytest.mark.parametrize("name", ["gitlab", "../profiles/git"])
def test_an_unknown_name_is_answered_with_the_known_ones(name):
    assert_one_line(run("profiles", name), 2, "filesystem, git, github")


def test_a_printed_profile_can_be_changed_and_used_as_a_policy(tmp_path):
    printed = run("profiles", "github").stdout
    assert printed.startswith("# Keeps GitHub's own server")
    (copy := tmp_path / "mine.yaml").write_text(printed.replace("delete_repository, ", ""))
    tools = [tool(name, owner=TEXT, repo=TEXT, path=TEXT) for name in ("get_file_contents", "delete_repository")]
    server = scripted_command(*listing(tmp_path, *tools))
    with connect(proxy_command(server, "--policy", copy, "--bind", "owner=acme", "--bind", "repo=app")) as wire:
        assert list(wire.tools()) == ["get_file_contents"]
        sent = seen(wire.call("get_file_contents", {"path": "a.md"}))["message"]["params"]["arguments"]
        assert sent == {"owner": "acme", "repo": "app", "path": "a.md"}
        assert wire.call("get_file_contents", {"path": "../../other/contents/a.md"}).result["isError"]


@pytest.mark.parametrize("name", profiles.names())
def test_the_docs_give_each_profiles_values(name):
    values = ", ".join(f"`{value}`" for value in profiles.made_for(profiles.load(name)).needs)
    rows = (ROOT / "docs/profiles.md").read_text(encoding="utf-8").splitlines()
    assert any(row.startswith(f"| [`{name}`]") and f"| {values} |" in row for row in rows)
