"""The proxy as users start it: a subprocess, on stdio or on a port."""

import os
import sys
from contextlib import contextmanager

from tests.support.processes import ROOT, free_port, listening, program
from tests.support.wire import connect

TRANSPORTS = ("stdio", "http")


def proxy_command(target, *flags):
    """`target` is a URL or a command."""
    server = [target] if isinstance(target, str) else ["--", *target]
    return [program("mcp-secure-params"), "proxy", *map(str, flags), *map(str, server)]


@contextmanager
def http_proxy(target, *flags, env=None, **popen_options):
    """Yield the URL of a listening proxy, and its process."""
    port = free_port()
    command = proxy_command(target, "--listen", port, *flags)
    with listening(command, port, env=os.environ | (env or {}), **popen_options) as process:
        yield f"http://127.0.0.1:{port}/mcp", process


@contextmanager
def through_proxy(transport, era, target, *flags, env=None, stderr=None, **wire_options):
    """Yield a wire to a new proxy in front of `target`."""
    if transport == "stdio":
        command = proxy_command(target, *flags)
        with connect(command, era, env=os.environ | (env or {}), stderr=stderr, **wire_options) as wire:
            yield wire
    else:
        with http_proxy(target, *flags, env=env, stderr=stderr) as (url, _), connect(url, era, **wire_options) as wire:
            yield wire


def scripted_command(*options):
    """The command of the server in scripted.py."""
    return [sys.executable, "-I", str(ROOT / "tests/support/scripted.py"), *map(str, options)]


@contextmanager
def scripted_server(transport, *options):
    """Yield the scripted server as a target: its command, or the URL at which it listens."""
    if transport == "stdio":
        yield scripted_command(*options)
        return
    port = free_port()
    with listening(scripted_command("--port", port, *options), port):
        yield f"http://127.0.0.1:{port}/mcp"
