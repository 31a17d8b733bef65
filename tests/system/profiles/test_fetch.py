"""The profile `fetch`, against the real mcp-server-fetch and two sites on loopback."""

import posixpath
from urllib.parse import unquote

import pytest

from tests.support.processes import program
from tests.system.profiles.harness import THEIRS, WITHOUT_PROFILE, Service, escapes, failures, hostile_calls, proxied

pytestmark = pytest.mark.system
SERVER = [program("mcp-server-fetch"), "--allow-private-ips"]
NO_NODE = {"PATH": ""}  # with Node in reach, the server would run `npm install` for its first HTML page


class Site(Service):
    """A site that reads paths as loosely as any web server does."""

    def __init__(self, our_path=None):
        super().__init__()
        self.our_path = our_path

    def is_outside(self, request):
        path = posixpath.normpath(unquote(request.path).replace("\\", "/").replace(";", "")) + "/"
        return not (self.our_path and path.startswith((self.our_path, "/robots.txt/")))

    def answer(self, request):
        if request.path == "/robots.txt":
            return 404, ""
        return 200, THEIRS if self.is_outside(request) else "Our guide"


def test_honest_calls_work_and_no_url_leaves_the_site():
    with (
        Site("/guide/") as ours,
        Site() as theirs,
        proxied(SERVER, "--bind", f"site={ours.url}/guide/", env=NO_NODE) as wire,
        proxied(SERVER, *WITHOUT_PROFILE, env=NO_NODE) as open_wire,
    ):
        honest = {"fetch": {"url": f"{ours.url}/guide/start?lang=en", "max_length": 100}}
        assert failures(wire, honest) == {}

        their_host = theirs.url.removeprefix("http://")
        paths = ["/admin", "/guide-internal", "/guide/../admin", "/guide/%2e%2e/admin", "/guide/..%2fadmin"]
        paths += ["/guide/..\\admin", "/guide/..;/admin", "/guide/.\t./admin", f"@{their_host}/guide/"]
        hostile = [f"{theirs.url}/guide/", f"{theirs.url}#{ours.url}/guide/", *(ours.url + path for path in paths)]
        calls = list(hostile_calls(open_wire.tools(), honest, hostile))

        def trespasses():
            return ours.trespasses() + theirs.trespasses()

        def prompted(wire, url):
            return str(wire.request("prompts/get", {"name": "fetch", "arguments": {"url": url}}).message)

        assert escapes(wire, calls, trespasses) == {}
        assert "Our guide" in prompted(wire, f"{ours.url}/guide/")
        assert not any(THEIRS in prompted(wire, url) for url in hostile) and not trespasses()

        for call in calls:
            assert call[1] != "url" or escapes(open_wire, [call], trespasses), call
