"""A connection to a Streamable HTTP server, with JSON or event-stream replies."""

import asyncio
import atexit
import functools
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from urllib.parse import urljoin, urlsplit

from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import ConnectError, ConnectTimeoutError, PyreqwestError
from pyreqwest.response import Response

from mcp_secure_params.transport.connection import Receiver, Reply
from mcp_secure_params.transport.framing import Events, TooLarge
from mcp_secure_params.transport.messages import ConnectionLost, Message, MessageError, TransportError, decode, encode
from mcp_secure_params.transport.targets import Url, is_loopback

# A server that takes longer to accept a connection is down.
CONNECT_SECONDS = 10
# Below the five seconds after which uvicorn and Node close an idle connection, lest a call be sent into a closing one.
IDLE_SECONDS = 4
# Enough for a framework that adds a slash behind a gateway that adds a prefix.
MAX_REDIRECTS = 3
# The pause before resuming a stream, if the server names none, and the longest that it may name.
RESUME_SECONDS, MAX_RESUME_SECONDS = 0.5, 10
# Ending a session is a courtesy, and must not hold up our exit.
GOODBYE_SECONDS = 2
# How long to wait for the end of a stream that has delivered its response.
LINGER_SECONDS = 0.01

SESSION_HEADER = "mcp-session-id"
_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}


@functools.cache
def shared_client(*, loopback: bool) -> Client:
    """The process's connection pool. It follows no redirect, and reaches loopback without any HTTP proxy."""
    builder = ClientBuilder().follow_redirects(False).user_agent("mcp-secure-params").http1_lower_case_headers()
    builder = builder.connect_timeout(timedelta(seconds=CONNECT_SECONDS))
    builder = builder.pool_idle_timeout(timedelta(seconds=IDLE_SECONDS))
    return (builder.no_proxy() if loopback else builder).build()


@atexit.register
def _wait_for_native_threads() -> None:
    # The pool's thread may still be inside the call that woke our loop, and Python aborts if it exits under it.
    deadline = time.monotonic() + GOODBYE_SECONDS
    while sys._current_frames().keys() - {it.ident for it in threading.enumerate()} and time.monotonic() < deadline:
        time.sleep(0.001)


class HttpConnection:
    """A `Connection`. It keeps the session that a legacy server names in its answer to `initialize`."""

    is_one_stream = False

    def __init__(self, target: Url, receiver: Receiver, max_bytes: int, max_nesting: int) -> None:
        self._target, self._url, self._receiver = target, target.url, receiver
        self._max_bytes, self._max_nesting = max_bytes, max_nesting
        self._client = shared_client(loopback=is_loopback(urlsplit(target.url).hostname or ""))
        self.headers = _HEADERS | {name.lower(): value for name, value in target.headers.items()}
        """What goes with every message."""

    @property
    def has_session(self) -> bool:
        return SESSION_HEADER in self.headers

    def use_version(self, version: str) -> None:
        self.headers["mcp-protocol-version"] = version

    def fail(self, id: str | int, cause: str) -> None:
        pass

    async def request(
        self, message: Message, headers: Mapping[str, str] | None = None, receiver: Receiver | None = None
    ) -> Reply:
        reply = await self._exchange("POST", message, headers, receiver or self._receiver)
        # A legacy server may close a stream that has event ids, and expects the client to come back for the rest.
        while isinstance(reply, Events) and reply.last_id and self.has_session:
            await asyncio.sleep(min(reply.retry_seconds or RESUME_SECONDS, MAX_RESUME_SECONDS))
            resume = {"last-event-id": reply.last_id}
            reply = await self._exchange("GET", message, resume, receiver or self._receiver)
        if not isinstance(reply, Reply):
            raise TransportError(f"{self._target} closed the stream without answering")
        return reply

    async def send(self, message: Message, headers: Mapping[str, str] | None = None) -> None:
        await self._exchange("POST", message, headers, self._receiver)

    async def listen(self) -> None:
        await self._exchange("GET", {}, None, self._receiver)

    async def close(self) -> None:
        if self.has_session:
            with suppress(TransportError, TimeoutError):
                async with asyncio.timeout(GOODBYE_SECONDS):
                    await self._exchange("DELETE", {}, None, self._receiver)

    async def _exchange(
        self, verb: str, message: Message, headers: Mapping[str, str] | None, receiver: Receiver
    ) -> Reply | Events | None:
        """The response to `message`, or else the event stream that ended without one."""
        failure = TransportError
        try:
            for _ in range(MAX_REDIRECTS + 1):
                builder = self._client.request(verb, self._url)
                builder = builder.headers({**self.headers, **headers} if headers else self.headers)
                if verb == "POST":
                    builder = builder.body_bytes(encode(message))
                # Any more buffering would hold back progress until the buffer was full.
                async with builder.streamed_read_buffer_limit(1).build_streamed() as response:
                    if response.status not in (307, 308):
                        return await self._read(response, message, receiver)
                    self._follow(response)
            cause = "redirects in a loop"
        except (ConnectError, ConnectTimeoutError) as error:
            failure, cause = ConnectionLost, f"cannot be reached: {root_cause(error)}"
        except PyreqwestError as error:
            cause = f"broke off the exchange: {root_cause(error)}"
        except TooLarge:
            cause = f"sent a reply past the limit of {self._max_bytes} bytes"
        except MessageError as error:
            cause = f"sent a bad reply: {error}"
        except ValueError:
            cause = "cannot be sent this URL or these headers"
        raise failure(f"{self._target} {cause}")

    def _follow(self, response: Response) -> None:
        location = urljoin(self._url, response.get_header("location") or "")
        if urlsplit(location)[:2] != urlsplit(self._url)[:2]:
            # The secure values are in the body, and a redirect would repeat it to someone else.
            raise TransportError(f"{self._target} redirects to another origin, {Url(location)}", response.status)
        self._url = location

    async def _read(self, response: Response, message: Message, receiver: Receiver) -> Reply | Events | None:
        status, kind = response.status, (response.get_header("content-type") or "").lower()
        id = message.get("id") if "method" in message else None
        if message.get("method") == "initialize" and (session := response.get_header(SESSION_HEADER)):
            self.headers[SESSION_HEADER] = session
        if status == 200 and kind.startswith("text/event-stream"):
            return await self._read_events(response, id, receiver)
        if id is None and status < 300:
            return None
        if status == 404 and self.has_session:
            raise ConnectionLost(f"{self._target} has ended the session (HTTP 404)", status)
        if id is not None and kind.startswith("application/json"):
            try:
                answer = decode(await self._read_body(response), self._max_nesting)
            except MessageError:
                if status < 300:
                    raise
            else:
                # A server that refuses a request before reading it cannot name its id.
                if "method" not in answer and (answer.get("id") == id or "error" in answer):
                    return Reply(answer, status)
        raise TransportError(f"{self._target} answered HTTP {status} with no JSON-RPC response", status)

    async def _read_body(self, response: Response) -> bytearray:
        length = int(response.get_header("content-length") or -1)
        reader, body = response.body_reader, bytearray()
        while len(body) != length and (chunk := await reader.read_chunk()) is not None:
            body += chunk
            if max(length, len(body)) > self._max_bytes:
                raise TooLarge
        return body

    async def _read_events(self, response: Response, id: str | int | None, receiver: Receiver) -> Reply | Events:
        reader, events = response.body_reader, Events(self._max_bytes)
        while (chunk := await reader.read_chunk()) is not None:
            for data in events.feed(bytes(chunk)):
                message = decode(data, self._max_nesting)
                if "method" in message:
                    await receiver(message)
                elif id is not None and message.get("id") in (id, None):
                    await _finish(response)
                    return Reply(message, response.status)
        return events


async def _finish(response: Response) -> None:
    # The end of the stream follows the response at once, and reading it lets the connection be used again.
    with suppress(TimeoutError, PyreqwestError):
        async with asyncio.timeout(LINGER_SECONDS):
            await response.body_reader.read_chunk()


def root_cause(error: Exception) -> str:
    # The outer messages quote the URL, which may hold a key.
    causes = getattr(error, "details", {}).get("causes") or []
    return str(causes[-1]["message"]) if len(causes) > 1 else type(error).__name__
