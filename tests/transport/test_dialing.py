"""Which way a request would take, and which line would start a batch file. Nothing is dialled or run."""

import os
from urllib.parse import urlsplit

import httpx2
import pytest
from httpx2._utils import URLPattern, get_environment_proxies

from mcp_secure_params.transport.child import batch_command_line
from mcp_secure_params.transport.dialing import Origin

URLS = """http://10.1.2.3/ http://10.1.2.3:9000/ http://192.0.2.1/ http://[fd00::1]/ http://[fd00::1]:9000/ http://host/
http://host:9000/ https://host:9000/ http://a.internal/ http://b.a.internal:9000/ http://internal/ http://xinternal/
https://A.Internal/""".split()  # noqa: SIM905
ENTRIES = """* 10.0.0.0/8 10.1.2.3/8 10.1.2.3 10.1.2.3:9000 10.0.0.0/99 fd00::/8 fd00::1 [fd00::1] [fd00::1]:9000 host
host:9000 host:x *.internal .internal internal INTERNAL a.internal .internal:9000 http://host https://host:9000
all://*.internal http://internal host/path other,*,host ,""".split()  # noqa: SIM905


@pytest.mark.parametrize("entry", [*ENTRIES, " other , host "])
def test_no_proxy_means_what_it_does_to_the_sdks_client(entry, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ALL_PROXY", "http://proxy.invalid")
    monkeypatch.setenv("NO_PROXY", entry)
    mounts = sorted((URLPattern(pattern), proxy) for pattern, proxy in get_environment_proxies().items())
    for url in URLS:
        theirs = next((proxy for pattern, proxy in mounts if pattern.matches(httpx2.URL(url))), None)
        assert bool(Origin.of(urlsplit(url)).proxy) == bool(theirs), url


@pytest.mark.parametrize(
    ("argument", "written"),
    [
        ("@scope/server", "@scope/server"),
        ("", '""'),
        ("db://h/x?a=1&b=2", '"db://h/x?a=1&b=2"'),
        ('a" & calc', '"a"" & calc"'),
        ("%PATH%", '"%%cd:~,%PATH%%cd:~,%"'),
        ("C:\\a b\\", '"C:\\a b\\\\"'),
        ('\\"^|', '"\\\\""^|"'),
    ],
)
def test_an_argument_of_a_batch_file_stays_text(argument, written):
    assert batch_command_line([r"C:\Program Files\npx.cmd", argument]) == rf'"C:\Program Files\npx.cmd" {written}'


def test_a_line_break_cannot_be_given_to_a_batch_file():
    with pytest.raises(ValueError, match="line break"):
        batch_command_line(["npx.cmd", "a\nb"])
