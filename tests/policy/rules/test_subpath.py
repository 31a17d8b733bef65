import pytest

from mcp_secure_params.core.errors import Refusal, SettingsError
from mcp_secure_params.policy.rules.subpath import SUBPATH
from tests.support.rules import Judge

ANY = Judge(SUBPATH, ".")


@pytest.mark.parametrize(
    "path",
    [
        *("", ".", "/", "README.md", "src/", "feature/x", "release/v1.2.3", ".github/workflows/ci.yml", "a..b", "..a"),
        *(
            "My Notes/50% done.txt",
            "100%",
            "a%20b",
            "50%effort",
            "日本語/何\uff1f.md",
            "app/[...slug]/$id.tsx",
            "@types/c++",
        ),
        *("logs/12:30.txt", "notes.txt~", "main...dev", "👩\u200d💻.png", "wait…"),
    ],
)
def test_ordinary_names_are_sent_as_they_are(path):
    assert ANY.check(path) == path


@pytest.mark.parametrize(
    "path",
    [
        *("..", "../x", "a/../b", "a/..", "a/...", "a/.. /b", "%2e%2e/x", ".%2E/x", "%252e%252e/x", "%%32e%%32e/x"),
        *("..%2fx", "a%2Fb", "a\\b", "a%5cb", "%c0%ae%c0%ae/x", "%u002e%u002e/x", "\uff0e\uff0e/x", "..\uff0fx"),
        *(
            ".\t./x",
            ".\u200b./x",
            "a\nb",
            "a\0",
            "a%00",
            "a?ref=x",
            "a%3Fb",
            "a#b",
            "a;b",
            "%2eenv",
            "m%61in",
            "\ud800",
        ),
        *("/etc/passwd", "//evil.test", ".//etc", "a//b", " /etc", "a ", "~", "~root/x", "C:x", "https://evil.test"),
        *("a" * 4097, "%" + "25" * 2000, 7, ["a"]),
    ],
    ids=lambda path: ascii(path)[:30],
)
def test_what_could_climb_out_or_end_the_path_is_refused(path):
    assert ANY.sent(path) is None


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("docs/acme", "docs/acme"),
        ("./docs/./acme/a", "docs/acme/a"),
        ("/", "docs/acme"),
        ("docs/acme-2/a", None),
        ("docs/ACME/a", None),
        ("docs", None),
        (".", None),
        ("", None),
    ],
)
def test_a_path_starts_with_the_whole_segments_of_its_root(path, sent):
    assert Judge(SUBPATH, "docs/${value:tenant}/", tenant="acme").sent(path) == sent


@pytest.mark.parametrize("tenant", ["", ".", "..", "a/b"])
def test_a_value_is_one_segment(tenant):
    with pytest.raises(Refusal):
        Judge(SUBPATH, "docs/${value:tenant}", tenant=tenant).check("docs/a/b")


def test_a_root_that_climbs_admits_nothing():
    assert Judge(SUBPATH, "${value:root}", root="../x").sent("/") is None
    with pytest.raises(SettingsError, match=r"'\.\.' segment"):
        Judge(SUBPATH, "../x")


def test_the_place_below_the_root_is_decoded():
    assert Judge(SUBPATH, "docs").relative("./docs/a%20b/./.env/") == "a b/.env"
    assert ANY.relative("/") == ""


def test_only_a_real_root_is_a_scope():
    assert [Judge(SUBPATH, root).rule.scoping for root in (".", "/", "docs", "${value:a}")] == [
        False,
        False,
        True,
        True,
    ]


def test_the_model_is_shown_constants_only():
    assert "docs/public" in Judge(SUBPATH, "docs/public").rule.shown()["description"]
    judge = Judge(SUBPATH, "docs/${value:tenant}", tenant="acme")
    assert not any(word in f"{judge.rule.shown()} {judge.refusal('x')}" for word in ("acme", "docs", "tenant"))
