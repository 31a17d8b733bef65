"""Each guide prints what it shows, when it is followed in an empty folder. Its `sh` block installs, and is left out."""

import os
import sys

import pytest

from tests.support.processes import ROOT, free_port
from tests.support.transcripts import follow, matches, shell_in

GUIDES = sorted(ROOT.glob("docs/guides/*.md"))


@pytest.mark.system
@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_the_guide_prints_what_it_shows(guide, tmp_path):
    port = free_port()
    page = guide.read_text(encoding="utf-8").replace(":8080", f":{port}")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    with shell_in(tmp_path, os.environ | {"PATH": path, "COLUMNS": "80"}) as shell:
        assert follow(page, tmp_path, shell, port) == page.count("\n$ ")


@pytest.mark.parametrize(
    ("printed", "expected"),
    [("a\nb\nc\nd 1 e\n", True), ("a\nd 1 e\n", False), ("a\nb\nd 1\n e\n", False), ("a\nb\nd 1 e\nf\n", False)],
)
def test_dots_stand_for_lines_or_for_part_of_one(printed, expected):
    assert matches("a\n...\nd ... e\n", printed) is expected
