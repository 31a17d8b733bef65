"""The demo, as a user runs it."""

import os
import subprocess

import pytest

from tests.support.processes import program


@pytest.mark.parametrize(("columns", "encoding"), [(80, "utf-8"), (120, "cp1252")])
def test_one_screen_shows_the_leak_the_refusal_and_the_honest_query(tmp_path, columns, encoding):
    (tmp_path / "mcp.py").write_text("raise SystemExit('the working directory was imported')")
    environment = os.environ | {"COLUMNS": str(columns), "PYTHONIOENCODING": encoding, "NO_COLOR": "1"}
    run = subprocess.run(
        [program("mcp-secure-params"), "demo"], cwd=tmp_path, env=environment, capture_output=True, encoding=encoding
    )
    assert (run.returncode, run.stderr) == (0, "")
    lines = run.stdout.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= columns
    assert "scripted model" in lines[0]

    middle = len(lines[0]) // 2
    ordinary, secure = "\n".join(line[:middle] for line in lines), "\n".join(line[middle:] for line in lines)
    for words in ("query, instance", "leaked: CEO, 910000", "result: 1042, c-7, sent", "Payroll leaked"):
        assert words in ordinary
    for words in (
        'instance="checkout"',
        "refused",
        "no such table",
        "result: 1042, c-7, sent",
        "Payroll stayed private",
    ):
        assert words in secure
    for words in ("leaked: c-2, delivered, 9 Elm Row", "result: c-7, sent", "The address leaked"):
        assert words in ordinary
    for words in ("refused: not available to you", "result: c-7, sent", "The address stayed private"):
        assert words in secure
    assert "910000" not in secure and "Elm Row" not in secure
    assert [path.name for path in tmp_path.iterdir()] == ["mcp.py"]
