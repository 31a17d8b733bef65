"""The transports for a URL, a command and a server in the same process."""

import os
import ssl
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio.to_thread
import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client import Transport
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer, Server

from mcp_secure_params.core.masking import Masker

# The SDK's own: a server may hold a response stream open.
HTTP_TIMEOUT = httpx2.Timeout(30, read=300)
# Bounds the memory that a child takes by never ending a line.
MAX_LINE = 1024 * 1024
# A child's last words are worth a wait, but a grandchild may hold its stderr open for good.
DRAIN_SECONDS = 1


@asynccontextmanager
async def http(url: str, auth: httpx2.Auth | None, keep_open: bool, tls: ssl.SSLContext) -> AsyncIterator[Any]:
    """Each session has its own cookies and sockets. They share `tls`, since loading one blocks for 25 ms."""
    async with (
        httpx2.AsyncClient(auth=auth, timeout=HTTP_TIMEOUT, verify=tls) as client,
        streamable_http_client(url, http_client=client, keep_open_on_network_error=keep_open) as streams,
    ):
        yield streams


def in_memory(server: Server[Any] | MCPServer, raise_exceptions: bool) -> Transport:
    """The streams by which the SDK reaches a server in the same process in its legacy mode."""
    from mcp.client._memory import InMemoryTransport  # not public, so only that mode depends on it

    return InMemoryTransport(server, raise_exceptions=raise_exceptions)


@asynccontextmanager
async def stdio(server: StdioServerParameters, masker: Callable[[], Masker]) -> AsyncIterator[Any]:
    """The child's stderr reaches ours masked, since servers log what they are called with."""
    source, sink = os.pipe()
    relay = threading.Thread(target=_relay, args=(source, server.encoding, masker), name="mcp-stderr", daemon=True)
    relay.start()
    try:
        with open(sink, "w") as errlog:
            async with stdio_client(server, errlog) as streams:
                yield streams
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(relay.join, DRAIN_SECONDS)


def _relay(source: int, encoding: str, masker: Callable[[], Masker]) -> None:
    with open(source, encoding=encoding, errors="replace") as lines:
        while line := lines.readline(MAX_LINE):
            # If ours is closed or absent, the child must still not block on a full pipe.
            with suppress(OSError, ValueError, AttributeError):
                sys.stderr.write(masker().text(line))
                sys.stderr.flush()
