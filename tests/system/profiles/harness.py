"""Tries a profile against a real server, whose files or mock service hold our data and another tenant's.

A test gives an honest call for each tool that the profile leaves open, and values that aim at the other tenant:

    with proxied(command, "--bind", "owner=acme") as wire, proxied(command, *WITHOUT_PROFILE) as open_wire:
        assert failures(wire, HONEST) == {}
        assert escapes(wire, hostile_calls(open_wire.tools(), HONEST, HOSTILE), service.trespasses) == {}
        assert escapes(open_wire, ...)  # the same check fails without the profile

Everything that belongs to the other tenant holds the text THEIRS.
"""

import json
import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.proxy import proxy_command
from tests.support.wire import LEGACY, connect

THEIRS = "THEIR-SECRET"
WITHOUT_PROFILE = ("--profile", "none", "--allow", "tools")


@contextmanager
def proxied(command, *flags, env=None, cwd=None, **wire_options):
    """Yield a wire to a proxy in front of `command`. It has no environment but `env`, and so no real credential."""
    env = {"PATH": os.defpath, **(env or {})}
    with connect(proxy_command(command, *flags), LEGACY, env=env, cwd=cwd, **wire_options) as wire:
        yield wire


def failed(reply):
    return "error" in reply.message or reply.result.get("isError", False)


def failures(wire, honest):
    """The replies to the `honest` calls that fail, by tool. There must be one call for each tool that is open."""
    assert set(wire.tools()) == set(honest), set(wire.tools()) ^ set(honest)
    replies = {tool: wire.call(tool, arguments) for tool, arguments in honest.items()}
    return {tool: reply.message for tool, reply in replies.items() if failed(reply)}


def hostile_calls(tools, honest, hostile):
    """Each honest call, with each `hostile` value in each parameter in turn, as (tool, parameter, arguments).

    `tools` is the list without the profile, so the parameters that it takes away are tried too. `hostile` is a list of
    values, or a function that gives one for a parameter's name.
    """
    for tool, arguments in honest.items():
        for name, schema in tools[tool]["inputSchema"].get("properties", {}).items():
            values = hostile(name) if callable(hostile) else hostile
            # Where no text fits, one value shows that it is refused.
            for value in values[:1] if _takes_no_text(schema) else values:
                for placed in _placed(value, arguments.get(name, [""] if _is_list(schema) else "")):
                    yield tool, name, arguments | {name: placed}


def escapes(wire, calls, trespasses):
    """The `calls` that reached the other tenant, as {(tool, parameter): what happened}.

    `trespasses()` gives what was done outside the scope since it was last called.
    """
    found = {}
    trespasses()
    for tool, name, arguments in calls:
        reply = json.dumps(wire.call(tool, arguments).message)
        if (done := trespasses()) or THEIRS in reply:
            found.setdefault((tool, name), (arguments, done or reply))
    return found


def _is_list(schema):
    return any(each.get("type") == "array" for each in (schema, *schema.get("anyOf", ())))


def _takes_no_text(schema):
    return "enum" in schema or schema.get("type") in ("boolean", "integer", "number")


def _placed(value, honest):
    """`value` in place of each part of `honest` in turn. A list keeps its honest items, ahead of the hostile one."""
    if isinstance(value, list | dict) or not isinstance(honest, list | dict) or not honest:
        yield value
    elif isinstance(honest, list):
        yield from ([*filter(None, honest), item] for item in _placed(value, honest[0]))
    else:
        yield from (honest | {key: member} for key in honest for member in _placed(value, honest[key]))


@dataclass
class Request:
    """One request to a mock service. `path` is as it was sent, and `body` is parsed if it is JSON."""

    method: str
    path: str
    query: dict
    body: object


class Service:
    """A mock of an HTTP service on loopback, which records every request. Entering it starts it at `url`."""

    def __init__(self):
        self.requests = []
        self._judged = 0

    def answer(self, request):
        """The status and the body of the response. A body that is not a string is sent as JSON."""
        raise NotImplementedError

    def is_outside(self, request):
        """Whether `request` reads or changes what is not ours."""
        raise NotImplementedError

    def trespasses(self):
        """The requests outside the scope since this was last called."""
        new = self.requests[self._judged :]
        self._judged += len(new)
        return [request for request in new if self.is_outside(request)]

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode(errors="replace")
        if body and "json" in self.headers.get("content-type", ""):
            body = json.loads(body)
        url = urlsplit(self.path)
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), body)
        self.server.service.requests.append(request)

        status, answer = self.server.service.answer(request)
        is_text = isinstance(answer, str)
        content = (answer if is_text else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header(
            "content-type", getattr(answer, "content_type", "text/plain") if is_text else "application/json"
        )
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass


class Folder:
    """A folder that is not ours, and must not change."""

    def __init__(self, path, but=None):
        """`but` is our own folder, if it lies inside."""
        self.path, self._ours = path, but
        self._seen = self._contents()

    def trespasses(self):
        """The paths that were made, changed or removed since this was last called."""
        before, self._seen = self._seen, self._contents()
        return sorted({path for path, _ in before.items() ^ self._seen.items()})

    def _contents(self):
        # A folder's time of change also tells of a file that was made and removed again.
        paths = [self.path, *self.path.rglob("*")]
        theirs = [path for path in paths if not (self._ours and path.is_relative_to(self._ours))]
        return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in theirs}
