"""A real OpenID provider (npm's `oidc-provider`) on loopback, and a user who logs in to it. For system tests."""

import json
import re
import subprocess
from contextlib import ExitStack

import httpx2

from tests.support.node import node_script
from tests.support.processes import ROOT, START_SECONDS, free_port, listening

SCOPES = ["orders:read", "orders:write"]
MACHINE = {"client_id": "nightly", "client_secret": "the secret of the nightly job"}
"""The client that may use client credentials. Every other client registers itself."""
ORGS = {"alice": "acme", "bob": "globex", "nightly": "initech"}
"""The `org` claim of each user and client."""


class OidcProvider(ExitStack):
    """Its access tokens are JWTs for whatever `resource` was asked for, and last `seconds`.

    It refuses a login that asks for no scope. Refresh tokens can be revoked; as at most providers, JWTs cannot.
    """

    def __init__(self, directory, seconds=3600):
        super().__init__()
        self._port, self._seconds = free_port(), seconds
        self._log = directory / f"oidc-{self._port}.log"
        self.url = f"http://127.0.0.1:{self._port}"

    def __enter__(self):
        settings = {"port": self._port, "orgs": ORGS, "scopes": SCOPES, "machine": MACHINE, "seconds": self._seconds}
        command = [*node_script(ROOT / "tests/system/oidc_provider.js"), json.dumps(settings)]
        log = self.enter_context(self._log.open("w"))
        self.enter_context(listening(command, self._port, stdout=log, stderr=subprocess.STDOUT))
        return self

    @property
    def events(self):
        """What has happened. Each `event` is "registered", "revoked", or a grant type beside its token response."""
        return [json.loads(line) for line in self._log.read_text().splitlines() if line.startswith('{"event"')]


def log_in(url, user):
    """Do as a browser would: open `url`, sign in as `user`, consent, and follow the redirect back to the client."""
    with httpx2.Client(follow_redirects=True, timeout=START_SECONDS, trust_env=False) as browser:
        page = browser.get(url)
        while prompt := re.search(r'name="prompt" value="(\w+)"', page.text):
            page = browser.post(page.url, data={"prompt": prompt[1], "login": user, "password": "any"})
        return page
