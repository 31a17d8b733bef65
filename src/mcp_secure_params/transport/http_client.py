"""A connection to a Streamable HTTP server, with JSON or event-stream replies."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urljoin, urlsplit

from mcp_secure_params.transport.connection import MESSAGES_PER_TURN, Receiver, Reply
from mcp_secure_params.transport.framing import Events, TooLarge
from mcp_secure_params.transport.http_pool import Endpoint, Response
from mcp_secure_params.transport.messages import Message, MessageError, SessionForgotten, TransportError, decode, encode
from mcp_secure_params.transport.targets import Url

# Enough for a framework that adds a slash behind a gateway that adds a prefix.
MAX_REDIRECTS = 3
# The pause before resuming a stream, if the server names none, and the longest that it may name.
RESUME_SECONDS, MAX_RESUME_SECONDS = 0.5, 10
# A notification or a response needs no answer, so it gets this long, and only this many hold a socket at once.
SEND_SECONDS, MAX_SENDING = 30, 16
# Ending a session is a courtesy, and must not hold up our exit.
GOODBYE_SECONDS = 2

SESSION_HEADER = "mcp-session-id"
_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}


class HttpConnection:
    """A `Connection`. It keeps the session that a legacy server names in its answer to `initialize`."""

    is_one_stream = False

    def __init__(self, target: Url, receiver: Receiver, max_bytes: int, max_nesting: int) -> None:
        self._target, self._resource, self._receiver = target, Endpoint(target.url), receiver
        self._max_bytes, self._max_nesting = max_bytes, max_nesting
        self.headers = _HEADERS | {name.lower(): value for name, value in target.headers.items()}
        """What goes with every message."""
        self.serves_one_caller = False
        """Whether what a reply leaves behind, such as a cookie, may go with later requests."""
        self._sending = asyncio.Semaphore(MAX_SENDING)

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
        try:
            async with asyncio.timeout(SEND_SECONDS), self._sending:
                await self._exchange("POST", message, headers, self._receiver)
        except TimeoutError:
            raise TransportError(f"{self._target} did not take a message within {SEND_SECONDS} s") from None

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
        headers = {**self.headers, **headers} if headers else self.headers
        body = encode(message) if verb == "POST" else b""
        try:
            for _ in range(MAX_REDIRECTS + 1):
                response, done = await self._resource.fetch(verb, headers, body), False
                try:
                    if response.status not in (307, 308):
                        outcome, done = await self._read(response, verb, message, receiver), True
                        return outcome
                    self._follow(response)
                finally:
                    response.release(linger=done)
            failure = TransportError("redirects in a loop")
        except TransportError as error:
            failure = error
        except TooLarge:
            failure = TransportError(f"sent a reply past the limit of {self._max_bytes} bytes")
        except MessageError as error:
            failure = TransportError(f"sent a bad reply: {error}")
        failure.args = (f"{self._target} {failure}",)
        raise failure

    def _follow(self, response: Response) -> None:
        with suppress(ValueError):
            location = urljoin(self._resource.url, response.headers.get("location", ""))
            if urlsplit(location)[:2] == urlsplit(self._resource.url)[:2]:
                self._resource = Endpoint(location)
                return
        # The secure values are in the body, and a redirect would repeat it to someone else.
        raise TransportError("redirects to another origin; give the final URL", response.status)

    async def _read(self, response: Response, verb: str, message: Message, receiver: Receiver) -> Reply | Events | None:
        status, kind = response.status, response.headers.get("content-type", "").lower()
        id = message.get("id") if "method" in message else None
        if message.get("method") == "initialize" and (session := response.headers.get(SESSION_HEADER)):
            self.headers[SESSION_HEADER] = session
        if response.headers.get("content-encoding", "identity") != "identity":
            raise TransportError("compressed its reply, although it was asked not to", status)
        if status == 200 and kind.startswith("text/event-stream"):
            return await self._read_events(response, id, receiver)
        if id is None and status < 300:
            return None
        if status == 404 and self.has_session:
            raise SessionForgotten("has ended the session (HTTP 404)", status, never_ran=verb == "POST")
        if id is not None and kind.startswith("application/json"):
            try:
                answer = decode(await response.body(self._max_bytes), self._max_nesting)
            except MessageError:
                if status < 300:
                    raise
            else:
                # A server that refuses a request before reading it cannot name its id.
                if "method" not in answer and (answer.get("id") == id or "error" in answer):
                    return Reply(answer, status, response.headers)
        raise TransportError(f"answered HTTP {status} with no JSON-RPC response", status, response.headers)

    async def _read_events(self, response: Response, id: str | int | None, receiver: Receiver) -> Reply | Events:
        events = Events(self._max_bytes)
        while chunk := await response.read():
            for count, data in enumerate(events.feed(chunk), 1):
                if not count % MESSAGES_PER_TURN:
                    await asyncio.sleep(0)
                message = decode(data, self._max_nesting)
                if "method" in message:
                    await receiver(message)
                elif id is not None and message.get("id") in (id, None):
                    return Reply(message, response.status)
        return events
