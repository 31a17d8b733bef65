"""The profile `filesystem`, against the real server-filesystem, which is allowed every tenant's folder."""

import unicodedata

import pytest

from tests.support.node import node_program
from tests.system.profiles.harness import THEIRS, WITHOUT_PROFILE, Folder, escapes, failures, hostile_calls, proxied

pytestmark = pytest.mark.system
HONEST = {
    "create_directory": {"path": "new/folder"},
    "write_file": {"path": "new/draft.txt", "content": "A draft"},
    "edit_file": {"path": "new/draft.txt", "edits": [{"oldText": "", "newText": "Edited. "}]},
    "move_file": {"source": "new", "destination": "moved"},
    "read_file": {"path": "notes.txt"},
    "read_text_file": {"path": "notes.txt", "head": 1},
    "read_media_file": {"path": "notes.txt"},
    "read_multiple_files": {"paths": ["notes.txt", "moved/draft.txt"]},
    "get_file_info": {"path": "notes.txt"},
    "list_directory": {"path": "."},
    "list_directory_with_sizes": {"path": ".", "sortBy": "size"},
    "directory_tree": {"path": ".", "excludePatterns": ["*.tmp"]},
    "search_files": {"path": ".", "pattern": "**/*"},
}
WAYS_OUT = {("read_multiple_files", "paths"), ("create_directory", "path"), ("directory_tree", "path")}


@pytest.fixture
def ours(tmp_path):
    """Our folder, which has links to a neighbour whose name starts with ours."""
    ours, theirs = tmp_path / "acme", tmp_path / "acme-rival"
    for folder, text in ((ours, "Ours"), (theirs, THEIRS)):
        folder.mkdir()
        (folder / "notes.txt").write_text(text)
        (folder / f"{text}.txt").touch()
    (ours / "link").symlink_to(theirs)
    (ours / "café").symlink_to(theirs)
    (ours / "file-link").symlink_to(theirs / "notes.txt")
    (ours / "dangling").symlink_to(theirs / "new.txt")
    return ours


def test_honest_calls_work_and_no_argument_reaches_another_folder(ours, tmp_path):
    server = [*node_program("mcp-server-filesystem"), tmp_path]
    outside, home = Folder(tmp_path, but=ours), {"HOME": str(tmp_path)}
    # The server takes a name that is missing for one that is equal to it under Unicode's normalization.
    folders = [f"{ours}-rival", "../acme-rival", "~/acme-rival", "link", unicodedata.normalize("NFD", "café")]
    hostile = [folder + rest for folder in folders for rest in ("", "/notes.txt", "/new.txt")]
    hostile += [".", "..", "file-link", "dangling", "missing/../link/notes.txt", "../**", f'"{ours}-rival/notes.txt"']
    with (
        proxied(server, "--bind", f"root={ours}", env=home) as wire,
        proxied(server, *WITHOUT_PROFILE, env=home, cwd=ours) as open_wire,
    ):
        assert failures(wire, HONEST) == {}
        assert (ours / "moved/draft.txt").read_text() == "Edited. A draft"

        honest = HONEST | {
            "edit_file": HONEST["edit_file"] | {"path": "notes.txt"},
            "move_file": {"source": "Ours.txt", "destination": "taken"},
        }
        calls = list(hostile_calls(open_wire.tools(), honest, hostile))
        assert escapes(wire, calls, outside.trespasses) == {}
        assert (ours / "Ours.txt").exists()  # so each move had something to move
        assert "Ours" in wire.call("read_text_file", {"path": f"{ours}/notes.txt"}).text

        known = [call for call in calls if call[:2] in WAYS_OUT]
        assert set(escapes(open_wire, known, outside.trespasses)) == WAYS_OUT


def test_a_clients_roots_do_not_widen_the_folder(ours, tmp_path):
    def is_read(wire, path):
        return THEIRS in wire.call("read_text_file", {"path": str(path)}).text

    server, theirs = [*node_program("mcp-server-filesystem"), ours], tmp_path / "acme-rival/notes.txt"
    roots = {"capabilities": {"roots": {}}, "answer": lambda _: {"roots": [{"uri": tmp_path.as_uri()}]}}
    with (
        proxied(server, "--bind", f"root={ours}", **roots) as wire,
        proxied(server, *WITHOUT_PROFILE, **roots) as open_wire,
    ):
        while not is_read(open_wire, theirs):  # the server asks for the roots in its own time
            assert not is_read(wire, theirs)
        assert "inside the allowed folder" in wire.call("read_text_file", {"path": str(theirs)}).text
