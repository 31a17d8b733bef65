"""Connects to a server, and finds out which era to speak with it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from mcp_secure_params.core.protocol import Json, declares_extension, object_at, without
from mcp_secure_params.transport.connection import Connection, Receiver, Reply
from mcp_secure_params.transport.messages import ConnectionLost, TransportError, notification
from mcp_secure_params.upstream.eras import LEGACY, MODERN, SERVER_INFO, Introduction, modern_params, without_tasks
from mcp_secure_params.upstream.upstream import Upstream

# A first `uvx` or `npx` run downloads the server before it can answer.
START_SECONDS = 120.0
# Some legacy servers ignore a method that they do not know. After this long, they are sent `initialize` as well.
SILENCE_SECONDS = 4.0
# The same wait, for a server that is known to be up.
PROBE_SECONDS = 1.0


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

    @property
    def capabilities(self) -> Json:
        return object_at(self.result, "capabilities")


async def open_connection(upstream: Upstream, introduction: Introduction, receiver: Receiver) -> OpenConnection:
    """Speak the era of `introduction` if the server does, or else the other. Raises TransportError."""

    async def attempt(handshake: _Handshake) -> OpenConnection:
        connection = await upstream.connect(receiver)
        try:
            return await handshake(connection, introduction)
        except _Refused as refusal:
            await connection.close()
            raise TransportError(f"{upstream} {refusal}") from None
        except BaseException:
            await connection.close()
            raise

    # A stdio server keeps to the era of its first request, and may die of the other, so each attempt starts anew.
    earlier = (_either_era,) if introduction.version == MODERN else (_legacy_if_equal, _either_era)
    try:
        async with asyncio.timeout(START_SECONDS):
            for handshake in earlier:
                with suppress(_WrongEra):
                    return await attempt(handshake)
            return await attempt(_legacy)
    except TimeoutError:
        raise TransportError(f"{upstream} did not answer within {START_SECONDS:g} s; is it an MCP server?") from None


class _WrongEra(Exception):
    """The server may do better in the other era."""


class _Refused(Exception):
    """The server is there, and will not talk to us."""


_Handshake = Callable[[Connection, Introduction], Awaitable[OpenConnection]]


async def _either_era(connection: Connection, introduction: Introduction) -> OpenConnection:
    probe = asyncio.create_task(_discover(connection, introduction))
    try:
        if connection.is_one_stream and not (await asyncio.wait([probe], timeout=SILENCE_SECONDS))[0]:
            # A slow starter answers the probe first, or else refuses this.
            with suppress(_Refused):
                legacy = await _legacy(connection, introduction)
                return (probe.done() and probe.result()) or legacy
        return await probe or await _legacy(connection, introduction)
    except TransportError:
        if connection.is_one_stream:
            raise _WrongEra from None
        raise
    finally:
        if not probe.cancel():
            probe.exception()


async def _legacy_if_equal(connection: Connection, introduction: Introduction) -> OpenConnection:
    """Stay legacy, unless only modern clients get the server's secure tools, as with Toolbox."""
    try:
        opened = await _legacy(connection, introduction)
        # Over stdio Toolbox stays in the era of its first request, where only its name shows that it has more to offer.
        if connection.is_one_stream and not opened.has_extension and opened.server_info.get("name") == "Toolbox":
            raise _WrongEra
        # Without a session a server cannot remember that we declared the extension.
        if not (opened.has_extension and connection.has_session):
            with suppress(TimeoutError):
                modern = await asyncio.wait_for(_discover(connection, introduction), PROBE_SECONDS)
                if modern and modern.has_extension:
                    raise _WrongEra
    except ConnectionLost:
        raise
    except (TransportError, _Refused):
        raise _WrongEra from None
    return opened


async def _discover(connection: Connection, introduction: Introduction) -> OpenConnection | None:
    """None for any answer from a live server but a modern one."""
    message = _request("server/discover", modern_params({}, introduction))
    headers = {"mcp-protocol-version": MODERN, "mcp-method": "server/discover"}
    try:
        result = object_at((await connection.request(message, headers)).message, "result")
    except TransportError as error:
        if error.status is None:
            raise
        return None
    versions = result.get("supportedVersions")
    if not (isinstance(versions, list) and MODERN in versions):
        return None
    return _opened(connection, MODERN, result, object_at(object_at(result, "_meta"), SERVER_INFO))


async def _legacy(connection: Connection, introduction: Introduction) -> OpenConnection:
    bridged = introduction.version == MODERN
    params = {
        **introduction.params,
        "protocolVersion": LEGACY[-1] if bridged else introduction.version,
        "capabilities": without_tasks(introduction.capabilities) if bridged else introduction.capabilities,
        "clientInfo": introduction.info,
    }
    reply = await connection.request(_request("initialize", params))
    result = object_at(reply.message, "result")
    if (version := result.get("protocolVersion")) not in LEGACY:
        raise _Refused(_why_not(reply))
    connection.use_version(version)
    await connection.send(notification("notifications/initialized"))
    return _opened(connection, version, result, object_at(result, "serverInfo"))


def _request(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": method, "method": method, "params": params}


def _opened(connection: Connection, version: str, result: Json, server_info: Json) -> OpenConnection:
    shared = without(result, "protocolVersion", "serverInfo", "supportedVersions", "resultType", "ttlMs", "cacheScope")
    has_extension = declares_extension(object_at(result, "capabilities"))
    server_info = server_info or {"name": "unnamed", "version": "0"}
    return OpenConnection(connection, version, shared, server_info, version == MODERN, has_extension)


def _why_not(reply: Reply) -> str:
    if reply.status in (401, 403):
        return f"refused us (HTTP {reply.status}); check the credentials in its headers"
    if error := object_at(reply.message, "error"):
        return f"refused to initialize: {str(error.get('message'))[:200]}"
    return f"speaks none of the protocol versions {LEGACY[0]} to {MODERN}"
