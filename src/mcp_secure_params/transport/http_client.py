"""A connection to a Streamable HTTP server.

Each message is one POST. A request is answered with a JSON body, or with an event stream that carries notifications
and ends with the response. A legacy server may cut a stream whose events have ids, and a GET then fetches the rest.
The POST itself is repeated only to follow a redirect, so a tool never runs twice.

A connection remembers its session's id, version and cookies, and its idle sockets. Several callers may share it, so
nothing else that one request learns, such as a redirect, outlives that request.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

from msgspec import Struct

from mcp_secure_params.transport.connection import MESSAGES_PER_TURN, Receiver, Reply
from mcp_secure_params.transport.framing import Events, TooLarge
from mcp_secure_params.transport.http_bodies import event_chunks, json_body
from mcp_secure_params.transport.http_pool import Endpoint, Response
from mcp_secure_params.transport.memory import UNCOUNTED_BYTES, Hold, OverBudget, RequestHold, request_hold
from mcp_secure_params.transport.messages import (
    BrokenOff,
    Message,
    MessageError,
    OldSseServer,
    SessionForgotten,
    TransportError,
    encode,
    plain_id,
)
from mcp_secure_params.transport.pacing import LARGE_BYTES, decode_paced, encode_paced
from mcp_secure_params.transport.targets import Url

if TYPE_CHECKING:
    from mcp_secure_params.transport.cookies import Cookies

# As many as the SDK's client follows.
MAX_REDIRECTS = 20
# The pause before resuming a stream, if the server names none, and the shortest and longest that it may name.
RESUME_SECONDS, MIN_RESUME_SECONDS, MAX_RESUME_SECONDS = 0.5, 0.01, 60
# A stream is given up when this many attempts in a row to resume it have failed. The SDK makes two, a second apart.
MAX_RESUME_FAILURES = 4
# A notification or a response needs no answer, so it gets this long, and only this many hold a socket at once.
SEND_SECONDS, MAX_SENDING = 30, 16
# Ending a session is a courtesy, and so is finding out why a server refused to begin one. Neither may hold us up.
COURTESY_SECONDS = 2

SESSION_HEADER = "mcp-session-id"
_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
# With these, a server of the old transport refuses a POST to the URL of its stream.
_REFUSED_AS_OLD = (400, 404, 405)
# These say that a message did not reach the server or its session. Any other status is the server's opinion of it.
_NOT_DELIVERED = (401, 403, 404, 429, 502, 503, 504)


class AwaitedResponse(Struct):
    """What one message is waiting for, and how far its event stream has got. It lasts across resumptions."""

    receiver: Receiver
    id: str | int | None = None
    """The id of the request, if a response is due."""
    opens_session: bool = False
    served: RequestHold | None = None
    """The hold of the client's request, which the response counts against."""
    last_event_id: str | None = None
    retry_seconds: float = RESUME_SECONDS

    @property
    def resume_headers(self) -> dict[str, str]:
        return {"last-event-id": self.last_event_id} if self.last_event_id else {}


class HttpConnection:
    """A `Connection` over HTTP. It keeps the session that a legacy server names in its answer to `initialize`."""

    is_one_stream = False

    def __init__(self, target: Url, receiver: Receiver, max_bytes: int, max_nesting: int) -> None:
        self._target, self._endpoint, self._receiver = target, Endpoint(target.url), receiver
        self._max_bytes, self._max_nesting = max_bytes, max_nesting
        self.headers = _HEADERS | {name.lower(): value for name, value in target.headers.items()}
        """What goes with every message."""
        self.serves_one_caller = False
        """Whether every cookie may be kept. Otherwise only those are that come with the id of a new session."""
        self._cookies: Cookies | None = None
        self._is_legacy = False
        self._listening = AwaitedResponse(receiver)
        self._sending = asyncio.Semaphore(MAX_SENDING)

    @property
    def has_session(self) -> bool:
        return SESSION_HEADER in self.headers

    def use_version(self, version: str) -> None:
        self.headers["mcp-protocol-version"] = version
        self._is_legacy = True

    def fail(self, id: str | int, cause: str) -> None:
        pass

    async def request(
        self, message: Message, headers: Mapping[str, str] | None = None, receiver: Receiver | None = None
    ) -> Reply:
        stream = AwaitedResponse(receiver or self._receiver, plain_id(message["id"]), message["method"] == "initialize")
        served = stream.served = request_hold()
        body = await encode_paced(message) if served and served.size > LARGE_BYTES else encode(message)
        if served and len(body) > UNCOUNTED_BYTES:
            served.grow(len(body))
        try:
            reply = await self._exchange("POST", stream, headers, body)
        except TransportError as error:
            if stream.opens_session and error.status in _REFUSED_AS_OLD:
                await self._check_not_old()
            if not (isinstance(error, BrokenOff) and self._can_resume(stream)):
                raise
            reply = None
        return reply or await self._resume(stream)

    async def send(self, message: Message, headers: Mapping[str, str] | None = None) -> None:
        body = await encode_paced(message)
        try:
            async with asyncio.timeout(SEND_SECONDS), self._sending:
                await self._exchange("POST", AwaitedResponse(self._receiver), headers, body)
        except TimeoutError:
            raise TransportError(f"{self._target} did not take a message within {SEND_SECONDS} s") from None

    async def listen(self) -> None:
        stream = self._listening
        if stream.last_event_id:
            await asyncio.sleep(stream.retry_seconds)
        try:
            await self._exchange("GET", stream, stream.resume_headers)
        except TransportError as error:
            if not isinstance(error, BrokenOff):
                stream.last_event_id = None  # the server may have forgotten that event, or the next may be unreadable
            raise

    async def close(self) -> None:
        if self.has_session:
            with suppress(TransportError, TimeoutError):
                async with asyncio.timeout(COURTESY_SECONDS):
                    await self._exchange("DELETE", AwaitedResponse(self._receiver))
        self._endpoint.close()

    def _can_resume(self, stream: AwaitedResponse) -> bool:
        # The modern protocol has no resumption: there, a closed stream has cancelled its request.
        return bool(stream.last_event_id) and (self._is_legacy or stream.opens_session)

    async def _resume(self, stream: AwaitedResponse) -> Reply:
        """Fetch the rest of a stream that ended without its response."""
        failures = 0
        while self._can_resume(stream):
            await asyncio.sleep(stream.retry_seconds)
            resumed_from = stream.last_event_id
            try:
                if reply := await self._exchange("GET", stream, stream.resume_headers):
                    return reply
                failures = 0
            except TransportError as error:
                error.never_ran, error.status = False, None  # the POST was taken, whatever became of this GET
                failures = failures + 1 if stream.last_event_id == resumed_from else 0
                if failures == MAX_RESUME_FAILURES or isinstance(error, SessionForgotten | OverBudget):
                    raise
        raise TransportError(f"{self._target} closed the stream without answering")

    async def _check_not_old(self) -> None:
        """Raises OldSseServer if a GET brings the `endpoint` event, which is the test that the specification gives."""
        try:
            async with asyncio.timeout(COURTESY_SECONDS):
                await self._exchange("GET", AwaitedResponse(self._receiver), {"accept": "text/event-stream"})
        except OldSseServer:
            raise
        except (TransportError, TimeoutError):
            pass

    async def _exchange(
        self,
        verb: str,
        stream: AwaitedResponse,
        headers: Mapping[str, str] | None = None,
        body: bytes | bytearray = b"",
    ) -> Reply | None:
        """One HTTP request. The response that `stream` waits for, if it came."""
        hold = Hold()
        hold.owner = stream.served.owner if stream.served else self
        try:
            response, done = await self._fetch(verb, stream, headers, body), False
            try:
                reply, done = await self._read(response, verb, stream, hold), True
            finally:
                response.release(linger=done)
            if reply and hold.size:
                hold.pass_to(stream.served)
            return reply
        except OverBudget:
            raise
        except TransportError as error:
            failure = error
        except TooLarge:
            failure = TransportError(f"sent a reply past the limit of {self._max_bytes} bytes")
        except MessageError as error:
            failure = TransportError(f"sent a bad reply: {error}")
        finally:
            if hold.size:
                hold.release()
        failure.args = (f"{self._target} {failure}",)
        raise failure

    async def _fetch(
        self, verb: str, stream: AwaitedResponse, headers: Mapping[str, str] | None, body: bytes | bytearray
    ) -> Response:
        """The response at the end of any redirects. A subclass may add credentials here."""
        headers = {**self.headers, **headers} if headers else self.headers
        endpoint, cookies = self._endpoint, self._cookies
        for _ in range(MAX_REDIRECTS + 1):
            sent = _with_cookies(headers, cookies, endpoint.url) if cookies else headers
            response = await endpoint.fetch(verb, sent, body)
            if response.status == 200 and not (stream.opens_session or "set-cookie" in response.headers):
                return response
            # After another status a POST would turn into a GET, and lose its message.
            redirects = response.status in (307, 308) or (verb == "GET" and response.status in (301, 302, 303))
            set_cookie = response.headers.get("set-cookie")
            if set_cookie and (redirects or stream.opens_session):
                cookies = _updated(cookies, endpoint.url, set_cookie)
            if set_cookie and self.serves_one_caller:
                self._cookies = _updated(self._cookies, endpoint.url, set_cookie)
            if not redirects:
                if stream.opens_session and (session := response.headers.get(SESSION_HEADER)):
                    self.headers[SESSION_HEADER], self._cookies = session, cookies
                return response
            response.release(linger=True)
            endpoint = _redirected(endpoint, response)
        raise TransportError("redirects in a loop")

    async def _read(self, response: Response, verb: str, stream: AwaitedResponse, hold: Hold) -> Reply | None:
        status, kind = response.status, response.headers.get("content-type", "").lower()
        if stream.id is None and verb == "POST" and status not in _NOT_DELIVERED:
            return None  # servers answer a notification in many ways, and the SDK's client takes them all
        if status == 404 and self.has_session:
            raise SessionForgotten("has ended the session (HTTP 404)", status, never_ran=verb == "POST")
        if stream.id is not None and kind.startswith("application/json"):
            try:
                data = await json_body(response, self._max_bytes, hold)
                message = await decode_paced(data, self._max_nesting, hold, lenient=True)
            except MessageError:
                if status < 300:
                    raise
            else:
                # An error in answer to a GET is about that GET, and not about the call that it resumes.
                if "method" not in message and (verb == "POST" or status < 300):
                    return _reply(response, message, stream)
        elif status < 300 and status != 202 and kind.startswith("text/event-stream"):
            return await self._read_events(response, stream, hold)
        elif stream.id is None and status < 300:
            return None
        problem = f"answered HTTP {status} with no JSON-RPC response"
        if (seconds := response.headers.get("retry-after", "")).isdecimal():
            problem += f"; try again in {seconds[:9]} s"
        raise TransportError(problem, status, response.headers)

    async def _read_events(self, response: Response, stream: AwaitedResponse, hold: Hold) -> Reply | None:
        events = Events(self._max_bytes)
        async for chunk in event_chunks(response):
            for count, data in enumerate(events.feed(chunk), 1):
                if not count % MESSAGES_PER_TURN:
                    await asyncio.sleep(0)
                try:
                    message = await decode_paced(data, self._max_nesting, hold, lenient=True)
                except MessageError:
                    if stream.id is not None:
                        raise  # it may have been the response
                    continue
                if "method" in message:
                    await stream.receiver(message)
                elif stream.id is not None:
                    return _reply(response, message, stream)
                hold.release()
            if events.names_endpoint and not self._is_legacy:
                raise OldSseServer(f"speaks the old HTTP+SSE transport; {OldSseServer.FIX}")
            if (held := events.held) > max(hold.size, UNCOUNTED_BYTES):
                hold.grow(held - hold.size)
            stream.last_event_id = events.last_id or stream.last_event_id
            if events.retry_seconds is not None:
                stream.retry_seconds = min(max(events.retry_seconds, MIN_RESUME_SECONDS), MAX_RESUME_SECONDS)
        return None


def _reply(response: Response, message: Message, stream: AwaitedResponse) -> Reply:
    """`message`, unless it may be the response to another call, and so hold another caller's data."""
    if message.get("id") != stream.id and (id := plain_id(message.get("id"))) != stream.id:
        response.distrust()
        # A server that refuses a request unread cannot name its id, and sends null, 0 or a word. Ours count from 1.
        if "error" not in message or (type(id) is int and id > 0):
            raise TransportError("sent a reply with the id of another request")
    return Reply(message, response.status, response.headers)


def _redirected(endpoint: Endpoint, response: Response) -> Endpoint:
    """Where `response` leads. The secure values are in the body, so it must be the same server."""
    with suppress(ValueError):
        old, new = urlsplit(endpoint.url), urlsplit(urljoin(endpoint.url, response.headers.get("location", "")))
        if new.scheme in ("http", "https") and new.hostname == old.hostname:
            # The user and the password stay those that were configured.
            user, at, _ = old.netloc.rpartition("@")
            there = Endpoint(new._replace(netloc=user + at + new.netloc.rpartition("@")[2]).geturl(), endpoint)
            move = (endpoint.origin.secure, endpoint.origin.port), (there.origin.secure, there.origin.port)
            if move[0] == move[1] or move == ((False, 80), (True, 443)):
                return there
    raise TransportError("redirects to another origin; give the final URL", response.status)


def _updated(cookies: "Cookies | None", url: str, set_cookie: str) -> "Cookies":
    from mcp_secure_params.transport.cookies import Cookies  # slow to import, and most servers set none

    return (cookies or Cookies()).updated(url, set_cookie)


def _with_cookies(headers: Mapping[str, str], cookies: "Cookies", url: str) -> Mapping[str, str]:
    if not (kept := cookies.header(url)):
        return headers
    return {**headers, "cookie": f"{headers['cookie']}; {kept}" if "cookie" in headers else kept}
