import pytest

from mcp_secure_params.core.errors import Refusal, SettingsError
from mcp_secure_params.policy.rules.urls import URLS
from tests.support.rules import Judge

DOCS = "https://docs.example.com"
JUDGE = Judge(
    URLS,
    [
        f"{DOCS}/guide/",
        f"{DOCS}/api",
        "https://*.example.org",
        "http://192.0.2.1:8080",
        "http://[2001:db8::1]",
        "https://bücher.example",
    ],
)


@pytest.mark.parametrize(
    "url",
    [
        *(f"{DOCS}/guide/", f"{DOCS}/guide/a?next=../b&c=%2F#d", f"{DOCS}/guide/%7Ea/caf%C3%A9;v=1", f"{DOCS}/api"),
        *(f"{DOCS}/api/v1", "https://a.b.example.org/@scope%2Fname", "http://192.0.2.1:8080/", "http://[2001:db8::1]/"),
        "https://a.example.org/web/2020/https://example.com/",
    ],
)
def test_a_url_in_its_usual_form_is_sent_as_it_is(url):
    assert JUDGE.check(url) == url


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("HTTPS://Docs.Example.com:443/guide/a/../b c", f"{DOCS}/guide/b%20c"),
        (f"{DOCS}/%67uide/é", f"{DOCS}/guide/%C3%A9"),
        ("https://BÜCHER.example", "https://xn--bcher-kva.example/"),
        ("http://[2001:db8:0::1]", "http://[2001:db8::1]/"),
    ],
)
def test_any_other_is_sent_as_a_browser_would_write_it(url, sent):
    assert JUDGE.check(url) == sent


@pytest.mark.parametrize(
    "url",
    [
        *(f"{DOCS}/", f"{DOCS}/guide", f"{DOCS}/guides/", f"{DOCS}/api2", f"{DOCS}/api;x", f"{DOCS}/Guide/"),
        *(f"{DOCS}/guide/{rest}" for rest in ("../x", "%2e%2e/x", "..%2fx", "..;/x", "%252e%252e/x", "a%2Fb", "a%00")),
        *(f"{DOCS}/guide%2Fa", f"{DOCS}\\guide/", f"{DOCS}/gui\tde/", f"{DOCS}:444/guide/", f"{DOCS}./guide/"),
        *(f"{DOCS}.evil.test/guide/", f"{DOCS}@evil.test/guide/", "https://a@docs.example.com/guide/"),
        *("http://docs.example.com/guide/", "https:docs.example.com/guide/", "https:///docs.example.com/guide/"),
        *("//docs.example.com/guide/", f"blob:{DOCS}/guide/", "file:///guide/", "https://d%6fcs.example.com/guide/"),
        *("https://example.org", "https://.example.org", "https://evilexample.org", "https://a;.example.org"),
        *("https://evil.test\\.example.org", "https://evil.test#.example.org", "https://faß.example.org"),
        *("http://0xc0.0.2.1:8080", "http://3221225985:8080", "http://192.0.513:8080", "http://192.0.2.1.:8080"),
        *("", 7, f"{DOCS}/guide/\ud800", f"{DOCS}/guide/{'a' * 9000}", f"https://{'é' * 8000}.example.org"),
    ],
    ids=lambda url: ascii(url)[:60],
)
def test_what_is_outside_or_ambiguous_is_refused(url):
    assert JUDGE.sent(url) is None


def test_a_value_is_one_label_or_one_segment():
    judge = Judge(URLS, "https://${value:tenant}.example.com/u/${value:user}", tenant="acme", user="a;b@c")
    assert judge.check("https://acme.example.com/u/a;b@c/d") == "https://acme.example.com/u/a%3Bb%40c/d"
    assert "acme" not in judge.refusal("https://globex.example.com/u/a;b@c/d")
    assert "example" not in str(judge.rule.shown())


def test_a_whole_value_is_a_url_or_a_list_of_them():
    judge = Judge(URLS, "${value:sites}", sites=["https://a.example", "https://b.example/x/"])
    assert judge.sent("https://b.example/x/1") and not judge.sent("https://b.example/y")
    assert Judge(URLS, "${value:sites}", sites=[]).sent("https://a.example") is None


@pytest.mark.parametrize("site", ["https://*.hunter2.example", "hunter2.example", "https://hunter2.example/?a"])
def test_a_value_that_is_no_plain_url_refuses_the_call(site):
    with pytest.raises(Refusal, match="'site'") as refused:
        Judge(URLS, "${value:site}", site=site).check("https://a.hunter2.example/")
    assert "hunter2" not in str(refused.value)


def test_the_place_below_the_prefix_is_what_a_lenient_server_reads():
    assert JUDGE.relative(f"{DOCS}/guide//%61dmin;x/a%20b/?c") == "admin/a b"
    assert JUDGE.relative("https://a.example.org/.git%2Fconfig") == ".git/config"
    assert JUDGE.relative(f"{DOCS}/api") == ""


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ([], "at least one"),
        (["https://a.example", "example.com"], r"\[1\]: must be a whole URL"),
        ("https://example.com/*", r"a \* only"),
        ("https://a*.example.com", r"a \* only"),
        ("https://example.com/?a=b", "query"),
        ("https://me:hunter2@example.com", "password"),
    ],
)
def test_a_mistake_is_named(setting, message):
    with pytest.raises(SettingsError, match=message):
        Judge(URLS, setting)
