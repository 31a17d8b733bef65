import gzip
import json

import pytest

from mcp_secure_params.cli.arguments import UsageError
from mcp_secure_params.cli.audit import audit
from tests.cli.running import assert_one_line, run
from tests.support.deployment import KEY

# As release 0.1.0 wrote them under KEY. Old trails must stay searchable.
FINGERPRINTS = {
    "acme": "c6542d975e555a9b64c51260e62b1f6a",
    "'42'": "1c380492bd8ea3e8ee1d7f4f2b34ae46",
    "42": "64f39c0d63d6107373b66dc433671b53",
    "42.0": "ba7649d43845666891d29787f2d06c97",
    "True": "7ad2b8307e53a85751cbc060deaea087",
    "object": "752263925589b367bbb407463d2004a8",
}


@pytest.fixture
def trail(tmp_path, monkeypatch):
    monkeypatch.setenv(*next(iter(KEY.items())))
    (path := tmp_path / "audit.jsonl").write_text("".join(map(line, FINGERPRINTS)))
    return path


def line(caller):
    secure = {"tenant": FINGERPRINTS[caller], "region": FINGERPRINTS["acme"]}
    return json.dumps({"version": 1, "caller": caller, "secure": secure}, separators=(",", ":")) + "\n"


def callers(printed):
    return [json.loads(each)["caller"] for each in printed.splitlines()]


def test_the_command_prints_one_tenants_lines_and_needs_the_key(trail):
    done = run("audit", trail, "--value", "tenant=acme")
    assert (done.returncode, done.stdout, done.stderr) == (0, line("acme"), "")
    keyless = run("audit", trail, "--value", "tenant=acme", env=dict.fromkeys(KEY, ""))
    assert_one_line(keyless, 2, "MCP_SECURE_PARAMS_KEY is not set")


@pytest.mark.parametrize(
    ("values", "found"),
    [
        (["tenant=42"], ["'42'", "42", "42.0"]),
        (["tenant=42.0"], ["42", "42.0"]),
        (["tenant=042"], []),
        (["tenant=True"], ["True"]),
        (["tenant=1"], []),
        (['tenant={"b": [1], "a": "é"}'], ["object"]),
        (["tenant=acme", "region=acme"], ["acme"]),
        (["tenant=acme", "region=other"], []),
        (["tenant=1e999"], []),
    ],
)
def test_a_value_is_found_whatever_type_it_had(trail, capsys, values, found):
    assert audit([trail], value=values) == (0 if found else 1)
    assert callers(capsys.readouterr().out) == found


def test_when_nothing_is_found_the_likely_cause_is_named(trail, capsys):
    assert audit([trail], value=["tenant_id=acme"]) == audit([trail], value=["tenant=nobody"]) == 1
    wrong_name, wrong_value = capsys.readouterr().err.splitlines()
    assert "they have: region, tenant" in wrong_name and "check that MCP_SECURE_PARAMS_KEY" in wrong_value


def test_rotated_torn_and_resaved_files_are_read(trail, capsys):
    text = "\ufeff" + line("acme").replace("\n", "\r\n") + '{"version":1,"ti\n\n    ' + line("acme")
    (packed := trail.with_suffix(".1.gz")).write_bytes(gzip.compress(text.encode()))
    assert audit([packed, trail], value=["tenant=acme"]) == 0
    printed = capsys.readouterr()
    assert callers(printed.out) == ["acme"] * 3 and "skipped: 1" in printed.err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("none", None, "No such file"), ("text", b"\xff\xfehello\n", "not an audit trail"), ("a.gz", b"{}", "Not a gzip")],
)
def test_a_file_that_is_no_trail_is_an_error(trail, name, content, cause):
    if content:
        trail.with_name(name).write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        audit([trail.with_name(name)], value=["tenant=acme"])
