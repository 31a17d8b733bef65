"""Sends a client's request to a server, whichever era each of them speaks."""

import secrets
from collections.abc import Mapping

from mcp_secure_params.core.errors import INTERNAL_ERROR, Reason, Refusal
from mcp_secure_params.core.protocol import IDENTIFIERS, Json, object_at, with_extensions
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.downstream.session import Session
from mcp_secure_params.proxy.relay.held_calls import HeldCalls
from mcp_secure_params.transport.connection import Reply
from mcp_secure_params.transport.messages import Message, error_response
from mcp_secure_params.upstream.eras import (
    CAPABILITIES,
    CLIENT_INFO,
    MAY_ASK_FOR_INPUT,
    OUR_INFO,
    QUESTIONS,
    legacy_params,
    legacy_response,
    modern_params,
    modern_response,
)
from mcp_secure_params.upstream.handshake import OpenConnection
from mcp_secure_params.upstream.input_rounds import complete
from mcp_secure_params.upstream.link import Link
from mcp_secure_params.upstream.parties import Peer

Headers = Mapping[str, str] | None


async def send_upstream(
    link: Link,
    request: Request,
    params: Json,
    held_calls: HeldCalls | None,
    values: Json | None = None,
    headers: Headers = None,
) -> Message:
    """The response to `request` with `params`, in the client's era. It is not masked yet."""
    opened = link.opened or await link.ready()
    if request.modern and opened.modern:
        params = _with_extension(params) if opened.has_extension else params
        reply = await link.request(opened, {**request.message, "params": params}, request, headers)
        request.status = reply.status
        return _message_of(reply, request)
    if request.modern:
        return await _to_legacy_server(link, opened, request, params, held_calls, values or {})
    if opened.modern:
        return await _to_modern_server(link, request, params, headers)
    return _message_of(await link.request(opened, _with_params(request, params), request), request)


def _message_of(reply: Reply, request: Request) -> Message:
    if "error" in reply.message:
        request.note_status(reply.status, reply.headers)
    return reply.message


def _with_params(request: Request, params: Json) -> Message:
    return {**request.message, "params": params} if params or request.params else request.message


def _with_extension(params: Json) -> Json:
    # Toolbox refuses a request without clientInfo.
    meta = {CLIENT_INFO: OUR_INFO, **params["_meta"]}
    meta[CAPABILITIES] = with_extensions(meta[CAPABILITIES], *IDENTIFIERS)
    return {**params, "_meta": meta}


async def _to_legacy_server(
    link: Link, opened: OpenConnection, request: Request, params: Json, held_calls: HeldCalls | None, values: Json
) -> Message:
    async def send(params: Json, peer: Peer) -> Message:
        reply = await link.request(opened, _with_params(request, legacy_params(params)), peer)
        return modern_response(_message_of(reply, request), request.method, opened.server_info)

    if held_calls and link.introduction.takes_questions and request.method in MAY_ASK_FOR_INPUT:
        return await held_calls.carry(request, params, values, send)
    return await send(params, request)


async def _to_modern_server(link: Link, request: Request, params: Json, headers: Headers) -> Message:
    """Put what the server asks to the client, and retry with the answers, until it has no more questions."""
    session = request.session
    assert session

    async def send(params: Json) -> Message:
        opened = await link.ready()
        params = _with_extension(params) if opened.has_extension else params
        reply = await link.request(opened, {**request.message, "params": params}, request, headers)
        return _message_of(reply, request)

    async def answer(question: object) -> Json:
        response = await request.ask(_as_request(question, session))
        if "result" not in response:
            raise _NoAnswer(object_at(response, "error").get("message"))
        return object_at(response, "result")

    params = modern_params(params, session.introduction, session.log_level)
    try:
        return legacy_response(await complete(params, send, answer, link.upstream.limits), request.method)
    except _NoAnswer as cause:
        message = f"The server needs input, and the client answered with an error: {cause}"
        return error_response(None, {"code": INTERNAL_ERROR, "message": message})


class _NoAnswer(Exception):
    """The client answered a server's question with an error, whose message this holds."""


def _as_request(question: object, session: Session) -> Message:
    capability = QUESTIONS.get(str(question.get("method"))) if isinstance(question, dict) else None
    if not isinstance(question, dict) or capability is None:
        raise Refusal(Reason.MALFORMED, "The server asked for input of a kind that MCP does not have")
    if capability not in session.introduction.capabilities:
        required: Json = {"requiredCapabilities": {capability: {}}}
        raise Refusal(Reason.MISSING_CAPABILITY, f"Missing required client capability: {capability}", required)
    params = object_at(question, "params")
    if params.get("mode") == "url":
        # The legacy form of a URL elicitation has an id.
        return {**question, "params": {"elicitationId": secrets.token_urlsafe(), **params}}
    return question
