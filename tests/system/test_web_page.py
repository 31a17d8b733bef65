"""A page in a real browser calls a tool across origins."""

import json
import os
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from urllib.parse import quote

import pytest

from tests.support.deployment import BY_CLAIM, Ledger, Replica
from tests.support.issuer import Issuer
from tests.support.processes import ROOT, START_SECONDS

pytestmark = pytest.mark.system

# The last keeps the browser from looking up any name, as it would its maker's at each start.
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def site(seen):
    """Yield the origin of page.html, which puts what it saw in the queue `seen`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write((ROOT / "tests/system/page.html").read_bytes())

        def do_POST(self):
            seen.put(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def chromium(url, directory):
    program = shutil.which("chromium")
    assert program, "chromium is missing: see .ci/run"
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # it does not start otherwise
    command = [program, *FLAGS, *as_root, f"--user-data-dir={directory}", url]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_a_page_of_an_allowed_origin_signs_in_and_calls_a_tool_and_another_page_cannot(tmp_path):
    seen = Queue()
    with Issuer() as issuer, Ledger(tmp_path) as ledger, site(seen) as ours, site(seen) as theirs:
        proxy = Replica(tmp_path, {})
        url = f"http://127.0.0.1:{proxy.port}/mcp"
        servers = {"orders": {"url": ledger.url, **BY_CLAIM}}
        proxy.configure({"auth": issuer.auth | {"resource": url}, "allowed_origins": [ours], "mcpServers": servers})
        orders = {"url": url, "authorization": issuer.bearer(org="acme"), "next": theirs}
        with proxy, chromium(f"{ours}/#{quote(json.dumps(orders))}", tmp_path / "profile"):
            allowed, other = seen.get(timeout=START_SECONDS), seen.get(timeout=START_SECONDS)
    answer = '{"tenant": "acme"}'
    assert allowed == {"resource": url, "legacy": answer, "stream": "text/event-stream", "ended": 200, "modern": answer}
    assert other == {"error": "TypeError: Failed to fetch"} and len(ledger.calls) == 2
