"""Connects to a server, and finds out which era to speak with it.

A modern server answers `server/discover`, and a legacy one `initialize`. The era of the client is tried first. A server
that is failing says nothing of its era: then the handshake fails too, or its outcome is marked as in doubt.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from mcp_secure_params.core.protocol import Json, declares_extension, object_at, without
from mcp_secure_params.transport.connection import Connection, Receiver, Reply
from mcp_secure_params.transport.messages import ConnectionLost, OldSseServer, TransportError, notification
from mcp_secure_params.upstream.eras import (
    LEGACY,
    MODERN,
    SERVER_INFO,
    Introduction,
    modern_headers,
    modern_params,
    without_tasks,
)
from mcp_secure_params.upstream.upstream import Upstream

# A first `uvx` or `npx` run downloads the server before it can answer.
START_SECONDS = 120.0
# Some legacy servers ignore a method that they do not know. After this long, they are sent `initialize` as well.
SILENCE_SECONDS = 4.0
# The same wait, for a server that is known to be up.
PROBE_SECONDS = 1.0
# A `server/discover` that meets a passing failure is repeated after each of these pauses.
PROBE_PAUSES = (0.05, 0.2)

# With these a server, or a gateway before it, turns away any request.
_UNAVAILABLE = frozenset({408, 429, 502, 503, 504})
# These may pass too, but some legacy servers give them to every method that they do not know.
_UNCLEAR = frozenset({401, 403, *range(500, 600)}) - _UNAVAILABLE


@dataclass(slots=True)
class OpenConnection:
    """A connection that is ready for requests, and what the server said of itself."""

    connection: Connection
    version: str
    result: Json
    """The result of `server/discover` or `initialize`, without the keys that only one of them has."""
    server_info: Json
    modern: bool
    has_extension: bool
    keeps_state: bool
    """Whether one request may leave something behind for the next: true of a legacy session or child."""
    era_in_doubt: bool = False
    """Whether it is legacy only because `server/discover` failed in a way that may pass."""
    only_modern: bool = False
    """Whether the server has turned out to be modern even for a legacy client."""

    @property
    def capabilities(self) -> Json:
        return object_at(self.result, "capabilities")


async def open_connection(
    upstream: Upstream, introduction: Introduction, receiver: Receiver, ids: Iterator[int], *, legacy: bool = False
) -> OpenConnection:
    """Speak the era of `introduction` if the server does, or else the other. Raises TransportError.

    `ids` numbers the requests. `legacy` says that the server is known to be a legacy one.
    """

    async def attempt(way: Callable[[Handshake], Awaitable[OpenConnection]]) -> OpenConnection:
        connection = await upstream.connect(receiver)
        try:
            return await way(Handshake(upstream, connection, introduction, ids))
        except BaseException:
            await connection.close()
            raise

    # A stdio server keeps to the era of its first request, and may die of the other, so each attempt starts anew.
    ways = [] if legacy else [Handshake.either_era]
    if not legacy and introduction.version != MODERN:
        ways.insert(0, Handshake.legacy_if_equal)
    try:
        async with asyncio.timeout(START_SECONDS):
            for way in ways:
                with suppress(_WrongEra):
                    return await attempt(way)
            return await attempt(Handshake.legacy)
    except TimeoutError:
        raise TransportError(f"{upstream} did not answer within {START_SECONDS:g} s; is it an MCP server?") from None


class _WrongEra(Exception):
    """The server may do better in the other era."""


class _Refused(TransportError):
    """The server is there, and will not be initialized."""


class Handshake:
    """The first requests on one connection."""

    def __init__(self, upstream: Upstream, connection: Connection, introduction: Introduction, ids: Iterator[int]):
        self._upstream, self._connection, self._introduction, self._ids = upstream, connection, introduction, ids

    async def either_era(self) -> OpenConnection:
        """Modern if the server can be, and otherwise legacy."""
        if self._connection.is_one_stream:
            return await self._either_era_on_one_stream()
        try:
            modern = await self._discover_patiently()
        except TransportError as error:
            if error.status not in _UNCLEAR:
                raise
            opened = await self.legacy()
            opened.era_in_doubt = True
            return opened
        return modern or await self.legacy()

    async def legacy_if_equal(self) -> OpenConnection:
        """Legacy, unless only modern clients get the server's secure tools, as with Toolbox."""
        one_stream = self._connection.is_one_stream
        try:
            opened = await self.legacy()
        except TransportError as error:
            if isinstance(error, ConnectionLost | OldSseServer) or error.status in _UNAVAILABLE:
                raise
            raise _WrongEra from None
        # Over stdio Toolbox stays in the era of its first request, where only its name shows that it has more to offer.
        if one_stream and not opened.has_extension and opened.server_info.get("name") == "Toolbox":
            raise _WrongEra
        try:
            if await self.modern_is_better(opened):
                raise _WrongEra
        except (TransportError, TimeoutError) as error:
            if one_stream and isinstance(error, TransportError):
                raise _WrongEra from None  # it died of the probe
            opened.era_in_doubt = not one_stream
        return opened

    async def modern_is_better(self, legacy: OpenConnection) -> bool:
        """Whether to give up a legacy connection. Raises TransportError or TimeoutError if that cannot be told now."""
        client_is_modern = self._introduction.version == MODERN
        # Without a session a server cannot remember that we declared the extension.
        if not client_is_modern and legacy.has_extension and legacy.keeps_state:
            return False
        modern = await asyncio.wait_for(self._discover_patiently(), PROBE_SECONDS)
        return modern is not None and (client_is_modern or modern.has_extension)

    async def legacy(self) -> OpenConnection:
        client = self._introduction
        bridged = client.version == MODERN
        params = {
            **client.params,
            "protocolVersion": LEGACY[-1] if bridged else client.version,
            "capabilities": without_tasks(client.capabilities) if bridged else client.capabilities,
            "clientInfo": client.info,
        }
        reply = await self._connection.request(self._request("initialize", params))
        result = object_at(reply.message, "result")
        if (version := result.get("protocolVersion")) not in LEGACY:
            raise _Refused(f"{self._upstream} {_why_not(reply)}", reply.status, reply.headers)
        self._connection.use_version(version)
        await self._connection.send(notification("notifications/initialized"))
        return self._opened(version, result, object_at(result, "serverInfo"))

    async def _either_era_on_one_stream(self) -> OpenConnection:
        probe = asyncio.create_task(self._discover())
        try:
            if not (await asyncio.wait([probe], timeout=SILENCE_SECONDS))[0]:
                # A slow starter answers the probe first, or else refuses this.
                with suppress(_Refused):
                    legacy = await self.legacy()
                    return (probe.done() and probe.result()) or legacy
            return await probe or await self.legacy()
        except _Refused:
            raise
        except TransportError:
            raise _WrongEra from None
        finally:
            if not probe.cancel():
                probe.exception()

    async def _discover_patiently(self) -> OpenConnection | None:
        for pause in PROBE_PAUSES:
            try:
                return await self._discover()
            except TransportError as error:
                if error.status is None or error.status in (401, 403):
                    raise
            await asyncio.sleep(pause)
        return await self._discover()

    async def _discover(self) -> OpenConnection | None:
        """None if the server's answer shows that it is not modern. Raises TransportError if it shows nothing."""
        message = self._request("server/discover", modern_params({}, self._introduction))
        try:
            reply = await self._connection.request(message, modern_headers("server/discover", {}))
        except TransportError as error:
            if error.status is None or error.status in _UNAVAILABLE | _UNCLEAR:
                raise
            return None
        if reply.status in _UNAVAILABLE | _UNCLEAR:
            raise TransportError(f"{self._upstream} answered HTTP {reply.status}", reply.status, reply.headers)
        result = object_at(reply.message, "result")
        versions = result.get("supportedVersions")
        if not (isinstance(versions, list) and MODERN in versions):
            return None
        return self._opened(MODERN, result, object_at(object_at(result, "_meta"), SERVER_INFO))

    def _request(self, method: str, params: Json) -> Json:
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def _opened(self, version: str, result: Json, server_info: Json) -> OpenConnection:
        modern = version == MODERN
        return OpenConnection(
            self._connection,
            version,
            without(result, "protocolVersion", "serverInfo", "supportedVersions", "resultType", "ttlMs", "cacheScope"),
            server_info or {"name": "unnamed", "version": "0"},
            modern=modern,
            has_extension=declares_extension(object_at(result, "capabilities")),
            keeps_state=not modern and self._connection.has_session,
        )


def _why_not(reply: Reply) -> str:
    if reply.status in (401, 403):
        return f"refused us (HTTP {reply.status}); check the credentials in its headers"
    if error := object_at(reply.message, "error"):
        return f"refused to initialize: {str(error.get('message'))[:200]}"
    return f"speaks none of the protocol versions {LEGACY[0]} to {MODERN}"
