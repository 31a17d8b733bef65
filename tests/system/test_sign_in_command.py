"""`login`, the proxy and `logout`, with a real authorization server."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import pytest

from mcp_secure_params.core.masking import MARKER
from mcp_secure_params.upstream.sign_in.file import SignInFile
from tests.cli.running import PATIENT, run
from tests.support.oidc import OidcProvider, log_in
from tests.support.processes import program
from tests.support.protected import protected_server
from tests.support.proxy import through_proxy

pytestmark = pytest.mark.system


def login(url):
    command, env = [program("mcp-secure-params"), "login", url], os.environ | {"BROWSER": "true"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env) as process:
        log_in(re.search(r"http://\S+", process.stderr.readline())[0], "alice")
        assert process.communicate(timeout=60) == (f"Signed in to {url}.\n", "")


def test_proxies_share_a_sign_in_through_renewals_a_revocation_and_a_logout(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    expired = set()

    def issued():
        return [event for event in provider.events if "access_token" in event]

    def judge(token):
        return 200 if token in {event["access_token"] for event in issued()} - expired else 401

    def expire():
        expired.update(event["access_token"] for event in issued())

    with ExitStack() as stack:
        provider = stack.enter_context(OidcProvider(tmp_path))
        server = stack.enter_context(protected_server(judge, provider.url))
        assert f"run: mcp-secure-params login {server.url}" in run("proxy", "--check", server.url).stderr
        login(server.url)
        assert run("call", "--tool", "whoami", *PATIENT, server.url).stdout == f"you are {MARKER}\n"

        log = stack.enter_context((tmp_path / "stderr").open("w+"))
        wires = [stack.enter_context(through_proxy("stdio", "2025-11-25", server.url, stderr=log)) for _ in range(3)]
        pool, replies = stack.enter_context(ThreadPoolExecutor()), []
        for renewals in (1, 2, 3):
            expire()
            replies += pool.map(lambda wire: wire.call("whoami", {}), wires)
            assert [event["event"] for event in provider.events].count("refresh_token") == renewals
        assert {reply.text for reply in replies} == {f"you are {MARKER}"}
        assert len({event["refresh_token"] for event in issued()}) == 4  # each was good for one use
        shown = str([vars(reply) for reply in replies]) + (tmp_path / "stderr").read_text()
        assert "notifications/message" in shown and not any(event["access_token"] in shown for event in issued())

        held = SignInFile(server.url).read()
        form = {"token": held.refresh_token, "client_id": held.client_id}
        httpx2.post(held.revocation_endpoint, data=form, trust_env=False).raise_for_status()
        expire()
        assert f"run: mcp-secure-params login {server.url}" in str(vars(wires[0].call("whoami", {})))
        login(server.url)
        assert wires[0].call("whoami", {}).text == f"you are {MARKER}"

        done = run("logout", server.url)
        assert (done.returncode, done.stderr) == (0, "") and not SignInFile(server.url).path.exists()
        assert [event["event"] for event in provider.events].count("revoked") == 2
        assert "needs a sign-in" in str(vars(wires[1].call("whoami", {})))
