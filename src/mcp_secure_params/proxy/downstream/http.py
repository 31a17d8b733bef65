"""MCP over Streamable HTTP, for one service and both eras.

A POST holds one message. A modern request stands alone. A legacy client begins with `initialize`, which makes a
session, and names that session in each later POST, in a GET for the session's own stream, and in a DELETE to end it.
This module finds the session and chooses the HTTP status. The relay does all the rest.
"""

import asyncio
import dataclasses
import re
import time
from contextlib import suppress
from itertools import islice

from mcp_secure_params.core import errors
from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, object_at, without
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.proxy.downstream.envelope import introduction_in, is_modern
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.downstream.session import Session
from mcp_secure_params.proxy.service import Service
from mcp_secure_params.transport.framing import TooLarge
from mcp_secure_params.transport.http_exchange import Exchange
from mcp_secure_params.transport.memory import OverBudget, PastShare
from mcp_secure_params.transport.messages import Message, MessageError, TransportError, error_response
from mcp_secure_params.transport.pacing import decode_paced
from mcp_secure_params.upstream.eras import LEGACY, MODERN, QUESTIONS, Introduction

SESSION_HEADER = "mcp-session-id"
# The name of each argument is compared with the secure ones in every spelling, and other calls wait meanwhile.
MAX_MEMBERS = 20_000
# A request that takes this much memory has room for some 400 secure values, whose spellings take 50 ms to prepare.
MANY_VALUES_BYTES = 32 * 1024

# A modern client gets these statuses with these errors. Inside a legacy session every response has 200, or 429.
_STATUS = {
    errors.INVALID_REQUEST: 400,
    errors.INVALID_PARAMS: 400,
    errors.HEADER_MISMATCH: 400,
    errors.MISSING_CAPABILITY: 400,
    errors.UNSUPPORTED_VERSION: 400,
    errors.METHOD_NOT_FOUND: 404,
}
# A 401 or a 403 from the server concerns our credentials, and would send the client off to renew its own.
_PASSED_STATUSES = (200, 400, 404)
# Seconds or a date. Nothing else of a server's passes in that header, which is not masked.
_RETRY_AFTER = re.compile(r"[0-9]{1,9}|[A-Za-z]{3}, [0-9]{2} [A-Za-z]{3} [0-9]{4} [0-9:]{8} GMT")
# Toolbox's legacy clients never send a session id back, and these are all that they use.
_NEED_NO_SESSION = frozenset({"notifications/initialized", "tools/list", "tools/call"})


class Rejection(Exception):
    """An HTTP request that never becomes an MCP one."""

    def __init__(self, status: int, message: str, *headers: tuple[str, str], id: str | int | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers
        self.response = error_response(id, {"code": errors.INVALID_REQUEST, "message": message})


async def serve(exchange: Exchange, service: Service, caller: Caller, *, sticky: bool) -> None:
    """`sticky` is whether a client's next request is sure to reach this process. Raises Rejection."""
    if caller.id:
        exchange.hold.set_owner(caller.id)
    try:
        if exchange.verb == "POST":
            await _post(exchange, service, caller, sticky)
        elif exchange.verb not in ("GET", "DELETE") or SESSION_HEADER not in exchange.headers:
            raise Rejection(405, "Send messages by POST", ("allow", "POST"))
        elif exchange.verb == "GET":
            await _stream(exchange, _session(exchange, service, caller), caller)
        else:
            _session(exchange, service, caller)
            await service.sessions.end(exchange.headers[SESSION_HEADER])
            exchange.respond(200)
    except MessageError as error:
        await exchange.answer(error.as_response(), 400)
    except Refusal as refusal:
        await exchange.answer(error_response(None, refusal.as_error()), 400)


async def _post(exchange: Exchange, service: Service, caller: Caller, sticky: bool) -> None:
    headers, limits = exchange.headers, service.limits
    # A web page can send other types without asking first.
    if not headers.get("content-type", "").lower().startswith("application/json"):
        raise Rejection(415, "The Content-Type must be application/json")
    try:
        message = await decode_paced(await exchange.body(limits.request_bytes), limits.nesting, exchange.hold)
    except PastShare as error:
        raise Rejection(413, str(error)) from None
    except OverBudget as error:
        raise Rejection(503, str(error), ("retry-after", "1")) from None
    except TooLarge:
        raise Rejection(413, f"The request is past the limit of {limits.request_bytes} bytes") from None

    if exchange.hold.size:
        _check_member_counts(message)

    if headers.get("mcp-protocol-version") == MODERN or is_modern(message):
        session = None
    elif message.get("method") == "initialize" and "id" in message:
        await _initialize(exchange, service, caller, message, sticky)
        return
    elif SESSION_HEADER not in headers and message.get("method") in _NEED_NO_SESSION:
        session = _single_use_session(exchange, service, caller, message.get("id"))
    else:
        session = _session(exchange, service, caller, message.get("id"))
    if "method" not in message or "id" not in message:
        with suppress(TransportError):
            await service.relay.tell(message, session)
        exchange.respond(202)
        return

    # Some clients accept "*/*" and can read only JSON.
    channel = exchange if "text/event-stream" in headers.get("accept", "") else None
    exchange.may_stream = channel is not None
    request = Request(message, caller, session, channel, headers, service.enforcement)
    request.work = exchange.task
    if exchange.hold.size > MANY_VALUES_BYTES and SECURE_ARGUMENTS in request.params:
        request.has_many_values = True
    if session:
        await _answer_in_session(exchange, service, request, session)
        return
    response, status = await service.relay.answer(request), 200
    if request.retry_after is not None:
        await _answer_throttled(exchange, response, request.retry_after)
        return
    if "error" in response:
        code = response["error"].get("code")
        status = _STATUS.get(code, 200) if type(code) is int else 200
        status = request.status if request.status in _PASSED_STATUSES else status
    await exchange.answer(response, status)


def _check_member_counts(message: Message) -> None:
    params = object_at(message, "params")
    parts = [message, params, *(each for each in islice(params.values(), MAX_MEMBERS) if type(each) is dict)]
    if max(map(len, parts)) > MAX_MEMBERS:
        raise Rejection(413, f"The request is past the limit of {MAX_MEMBERS} arguments", id=message.get("id"))


async def _answer_in_session(exchange: Exchange, service: Service, request: Request, session: Session) -> None:
    exchange.cancel_when_abandoned = False  # a legacy client cancels by notification alone
    session.flush()
    try:
        response = await service.relay.answer(request)
    except asyncio.CancelledError:
        request.work.uncancel()
        exchange.keep_open()  # a cancelled request gets a stream that ends without a response
    else:
        if request.retry_after is None:
            await exchange.answer(response)
        else:
            await _answer_throttled(exchange, response, request.retry_after)


async def _answer_throttled(exchange: Exchange, response: Message, retry_after: str) -> None:
    await exchange.answer(response, 429, [("retry-after", retry_after)] if _RETRY_AFTER.fullmatch(retry_after) else ())


async def _initialize(exchange: Exchange, service: Service, caller: Caller, message: Message, sticky: bool) -> None:
    introduction = introduction_in(object_at(message, "params"))
    if not sticky:
        # The answer to a server's request might reach another worker, so the server is told not to ask.
        introduction = dataclasses.replace(
            introduction, capabilities=without(introduction.capabilities, *QUESTIONS.values())
        )
    session = Session(introduction, caller, service.enforcement)
    request = Request(message, caller, session, None, exchange.headers, service.enforcement)
    request.work = exchange.task
    headers = []
    try:
        response = await service.relay.answer(request)
        if "result" in response:
            headers.append((SESSION_HEADER, service.sessions.add(session)))
    except Refusal as refusal:
        response = error_response(request.id, refusal.as_error())
    finally:
        if not headers:
            service.sessions.discard(session)
    await exchange.answer(response, 200, headers)


def _session(exchange: Exchange, service: Service, caller: Caller, id: str | int | None = None) -> Session:
    if (session_id := exchange.headers.get(SESSION_HEADER)) is None:
        raise Rejection(400, "Send initialize first, and then its Mcp-Session-Id with each message", id=id)
    _legacy_version(exchange, id)
    if (session := service.sessions.find(session_id, caller)) is None:
        raise Rejection(404, "There is no such session; send initialize again", id=id)
    return session


def _single_use_session(exchange: Exchange, service: Service, caller: Caller, id: str | int | None) -> Session:
    """For one request of a client with no known capabilities. It shares the link of the modern clients."""
    return Session(Introduction(_legacy_version(exchange, id)), caller, service.enforcement, single_use=True)


def _legacy_version(exchange: Exchange, id: str | int | None) -> str:
    if (version := exchange.headers.get("mcp-protocol-version", LEGACY[-1])) not in LEGACY:
        raise Rejection(400, f"In a session, MCP-Protocol-Version must be one of {', '.join(LEGACY)}", id=id)
    return version


async def _stream(exchange: Exchange, session: Session, caller: Caller) -> None:
    """The GET stream. It lasts as long as the session and the caller's token, or until a newer one takes its place."""
    if isinstance(session.stream, Exchange):
        session.stream.abandon()
    session.stream = exchange
    try:
        exchange.keep_open()
        session.flush()
        with suppress(TimeoutError):
            await asyncio.wait_for(session.ended.wait(), caller.expires - time.time() if caller.id else None)
    finally:
        if session.stream is exchange:
            session.stream = None
