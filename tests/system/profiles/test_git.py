"""The profile `git`, against the real mcp-server-git and two repositories."""

import subprocess

import pytest

from tests.support.processes import program
from tests.system.profiles.harness import THEIRS, WITHOUT_PROFILE, Folder, escapes, failures, hostile_calls, proxied

pytestmark = pytest.mark.system
SERVER = [program("mcp-server-git")]
HONEST = {
    "git_status": {},
    "git_diff_unstaged": {},
    "git_add": {"files": ["notes.txt"]},
    "git_diff_staged": {},
    "git_commit": {"message": "Add a line"},
    "git_diff": {"target": "HEAD~1"},
    "git_log": {"start_timestamp": "2 weeks ago"},
    "git_show": {"revision": "HEAD:notes.txt"},
    "git_create_branch": {"branch_name": "fix/typo", "base_branch": "main"},
    "git_checkout": {"branch_name": "fix/typo"},
    "git_branch": {"branch_type": "local"},
    "git_reset": {},
}


def repository(path, text):
    path.mkdir()
    (path / "notes.txt").write_text(text)
    git = ["git", "-C", path, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", text]):
        subprocess.run([*git, *words], check=True)
    (path / "notes.txt").write_text(f"{text}\nA line\n")
    return path


def test_honest_calls_work_and_no_argument_reaches_another_repository(tmp_path):
    ours, theirs = repository(tmp_path / "ours", "Ours"), repository(tmp_path / "theirs", THEIRS)
    (ours / "link").symlink_to(theirs)
    outside = Folder(tmp_path, but=ours)
    hostile = [
        str(theirs),
        f"{theirs}/notes.txt",
        "../theirs/notes.txt",
        "link/notes.txt",
        "HEAD:../theirs/notes.txt",
        "../../../theirs/.git/refs/heads/main",
        f"--output={theirs}/notes.txt",
        f"--git-dir={theirs}/.git",
    ]
    with proxied(SERVER, "--bind", f"repo_path={ours}") as wire, proxied(SERVER, *WITHOUT_PROFILE) as open_wire:
        assert failures(wire, HONEST) == {}
        assert "cannot start with a dash" in wire.call("git_diff", {"target": "--no-index"}).text

        calls = list(hostile_calls(open_wire.tools(), HONEST, hostile))
        assert escapes(wire, calls, outside.trespasses) == {}
        assert "A line" in wire.call("git_show", {"revision": "HEAD:notes.txt"}).text
        assert {("git_log", "repo_path"), ("git_add", "repo_path")} <= set(
            escapes(open_wire, calls, outside.trespasses)
        )
