import os
import random
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.notation.node import node_of
from mcp_secure_params.policy.rules.under import UNDER
from tests.support.rules import Judge


@pytest.fixture
def root(tmp_path):
    """The folder of one tenant, beside another's, with links of every kind."""
    root = tmp_path.resolve() / "acme"
    (root / "sub/deep").mkdir(parents=True)
    (root.parent / "acme-2").mkdir()
    (root.parent / "acme-2/file").write_text("theirs")
    (root.parent / "acme-2/link").symlink_to(root.parent / "acme-2")
    (root / "file").write_text("ours")
    links = {"in": "sub/deep", "out": "../acme-2", "up": "..", "loop": "loop", "dangling": "../acme-2/new"}
    for name, target in (links | {"whole": root / "sub", "caf\u00e9": "../acme-2", "later": "sub/new"}).items():
        (root / name).symlink_to(target)
    return root


@pytest.fixture
def judge(root):
    return Judge(UNDER, f"{root.parent}/${{value:tenant}}", tenant="acme")


@pytest.mark.parametrize(
    ("path", "inside"),
    [
        *(("", ""), (".", ""), ("file", "file"), ("new/er", "new/er"), ("sub//./deep/", "sub/deep"), ("in/..", "sub")),
        *(("whole/a", "sub/a"), ("later", "sub/new"), ("up/acme/file", "file"), ("../acme/file", "file")),
        *(("new/../file", "file"), ("~root", "~root"), ("a b/50% é%20(1).txt", "a b/50% é%20(1).txt"), ("5$", "5$")),
    ],
)
def test_the_server_is_sent_the_resolved_path(root, judge, path, inside):
    assert judge.check(path) == judge.check(f"{root}/{path}") == str(root / inside)
    assert judge.relative(path) == inside


def test_all_that_is_outside_gets_one_answer(root, judge):
    paths = ["..", "/", "out/file", "out/new", "dangling", "loop", "loop/../out", "new/../out/file", "file/../out"]
    paths += [f"{root}-2/file", f"{root}-3/file", f"{root}-2/link/../acme", f"{root}-2/none/../../acme", "a" * 300]
    assert {judge.refusal(path) for path in paths} == {"must be a path inside the allowed folder"}


@pytest.mark.parametrize(
    "path",
    [
        *(
            "out ",
            "out\ufeff",
            'out"',
            ".. /acme-2",
            "..\\acme-2",
            "%2e%2e/acme-2",
            "%6fut/file",
            "\uff0e\uff0e/acme-2",
        ),
        *(
            ".$NONE./acme-2",
            "${HOME}",
            "$(id)",
            "cafe\u0301/file",
            "a\0",
            "a\nb",
            "\ud800",
            "file:///etc",
            7,
            "a/" * 3000,
        ),
    ],
    ids=lambda path: ascii(path)[:30],
)
def test_what_a_server_could_read_as_another_path_is_refused(judge, path):
    assert judge.sent(path) is None


def test_a_file_that_has_a_dollar_in_its_name_can_be_opened(root, judge):
    (root / "Outer$Inner.class").touch()
    assert judge.check("Outer$Inner.class") == f"{root}/Outer$Inner.class"


def test_a_planted_name_does_not_open_a_way_out(root, judge):
    (root / ".$NONE.").mkdir()
    (root / "\u212a").symlink_to("../acme-2")
    assert judge.sent(".$NONE./acme-2/file") is None
    assert judge.sent("K/file") is None


def test_nothing_that_is_admitted_opens_a_file_outside(root, judge):
    chance, admitted = random.Random(0), 0
    names = [*os.listdir(root), "..", "..", ".", "", "deep", "new", "acme", "acme-2", "link"]
    for _ in range(1200):
        path = chance.choice(["", f"{root}/"]) + "/".join(chance.choices(sorted(names), k=chance.randrange(1, 6)))
        if sent := judge.sent(path):
            admitted += 1
            assert sent == os.path.realpath(sent) == os.path.realpath(root / path), path
            assert Path(sent).is_relative_to(root), path
            assert not os.path.isfile(sent) or Path(sent).read_text() == "ours", path
    assert 100 < admitted < 1100


def test_a_link_beyond_the_longest_path_is_not_missed(root, judge, monkeypatch):
    """`os.path.realpath` cannot read a link that is so deep, and takes it for a folder."""
    monkeypatch.chdir(root)
    for _ in range(20):
        os.mkdir("d" * 250)
        os.symlink("d" * 250, "s")
        os.chdir("s")
    os.symlink(root.parent / "acme-2", "exit")
    assert Path(root, "s/" * 20, "exit/file").read_text() == "theirs"
    assert judge.sent("s/" * 20 + "exit/file") is None


def test_links_that_multiply_are_refused(root, judge):
    (root / "l0").symlink_to(".")
    for level in range(1, 30):
        (root / f"l{level}").symlink_to("/".join([f"l{level - 1}"] * 100))
    assert judge.sent("l29") is None


def test_the_folder_may_be_a_link_or_in_the_home_folder(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    judge = Judge(UNDER, "~/in")
    assert judge.check("a") == judge.check("~/in/a") == f"{root}/sub/deep/a"
    assert judge.sent("~") is None


def test_a_relative_folder_starts_at_the_policy_and_a_relative_value_here(root, monkeypatch):
    monkeypatch.chdir(root / "sub")
    for setting, folder in [("deep", "deep"), ("${value:v}/a", "deep/a"), ("${value:v}", "sub/deep")]:
        judge = Judge(UNDER, setting, v="deep")
        judge.rule = UNDER.read(replace(node_of(setting), file=root / "policy.yaml"))
        assert judge.check(".") == str(root / folder)


@pytest.mark.parametrize("tenant", ["", "..", "acme/sub"])
def test_a_value_is_one_segment(root, tenant):
    with pytest.raises(Refusal):
        Judge(UNDER, f"{root.parent}/${{value:tenant}}", tenant=tenant).check("a")


def test_the_model_is_shown_constants_only(root, judge):
    assert str(root) in Judge(UNDER, str(root)).rule.shown()["description"]
    assert str(root.parent) not in str(judge.rule.shown())
