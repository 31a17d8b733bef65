"""What the extension needs from HTTP and the SDK's handlers cannot reach: a status code, and a header."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_NOTES = "mcp_secure_params.notes"
_SESSION = b"mcp-session-id"
# A stateless server forgets a legacy client's capabilities. The client repeats its session id, so that says it for us.
_CAPABLE_SESSION = "secure-params."


@dataclass(slots=True)
class ResponseNotes:
    """What the handler of one HTTP request has to tell the response."""

    refused: bool = False
    negotiated: bool = False


def notes_for(request: Any) -> ResponseNotes:
    """The notes for the response to `ctx.request`. On another transport, notes that nobody reads."""
    return (isinstance(request, Request) and request.scope.get(_NOTES)) or ResponseNotes()


def has_capable_session(request: Any) -> bool:
    """Whether a stateless server gave this legacy client a session id for declaring the extension."""
    return isinstance(request, Request) and request.headers.get("mcp-session-id", "").startswith(_CAPABLE_SESSION)


def headers_of(request: Any) -> Mapping[str, str] | None:
    """The headers of `ctx.request`. A repeated one is joined, so that it matches no single value."""
    if not isinstance(request, Request):
        return None
    headers: dict[str, str] = {}
    for name, value in request.headers.items():
        headers[name] = f"{headers[name]}\n{value}" if name in headers else value
    return headers


class ResponseNotesMiddleware:
    """ASGI middleware that applies `ResponseNotes` to the response."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            await self._app(scope, receive, send)
            return
        notes = scope[_NOTES] = ResponseNotes()
        held: Message | None = None

        async def send_amended(message: Message) -> None:
            nonlocal held
            if message["type"] == "http.response.start":
                if notes.refused and message["status"] == 200:
                    message = {**message, "status": 400}  # SEP-3221, section 7
                elif _may_be_stateless_initialize(scope, message):
                    held = message  # an event stream starts before its handler has run
                    return
            elif held is not None:
                start, held = held, None
                if notes.negotiated:
                    session = (_SESSION, (_CAPABLE_SESSION + secrets.token_hex(16)).encode())
                    start = {**start, "headers": [*start.get("headers", ()), session]}
                await send(start)
            await send(message)

        await self._app(scope, receive, send_amended)


def _may_be_stateless_initialize(scope: Scope, start: Message) -> bool:
    asked = dict(scope["headers"])
    if b"mcp-method" in asked or _SESSION in asked:
        return False
    return start["status"] == 200 and _SESSION not in dict(start.get("headers", ()))
