"""Decides whose a server's notification or request is. What cannot be told to be a client's reaches no client."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mcp_secure_params.core.errors import INTERNAL_ERROR, Refusal
from mcp_secure_params.core.protocol import object_at
from mcp_secure_params.core.records import Record
from mcp_secure_params.transport.messages import Message, TransportError, error_response
from mcp_secure_params.upstream.eras import SUBSCRIPTION
from mcp_secure_params.upstream.parties import UNHEARD, Peer, ServerSide, cannot_ask
from mcp_secure_params.upstream.subscriptions import Subscriptions

# More than any person or model will answer, and a bound on a server that floods.
MAX_QUESTIONS = 256
# A cancelled request may go on logging, and for this long its lines could be mistaken for another's.
CANCELLED_LOG_SECONDS = 60


class Awaiting(Record):
    """A request that the server has not answered yet."""

    id: int
    method: str
    peer: Peer | None
    token: Any
    """Its progress token, as the server knows it."""


class Router:
    """Hands each message of one link to the request, the watchers or the owner that it is for."""

    def __init__(self, link: ServerSide, subscriptions: Subscriptions) -> None:
        self._link, self._subscriptions = link, subscriptions
        self._by_id: dict[int, Awaiting] = {}
        self._by_token: dict[str | int, Awaiting] = {}
        self._questions: dict[str | int, asyncio.Task[None]] = {}
        self._unsent = 0
        self._logs_unclear_until = 0.0

    @property
    def has_requests(self) -> bool:
        return next(self._working(), None) is not None

    def expect(self, awaiting: Awaiting) -> None:
        self._by_id[awaiting.id] = awaiting
        if awaiting.token is not None:
            self._by_token[_key(awaiting.token)] = awaiting

    def forget(self, awaiting: Awaiting) -> None:
        del self._by_id[awaiting.id]
        if awaiting.token is not None:
            self._by_token.pop(_key(awaiting.token), None)

    def note_cancellation(self) -> None:
        self._logs_unclear_until = time.monotonic() + CANCELLED_LOG_SECONDS

    def cancel_questions(self) -> None:
        for question in self._questions.values():
            question.cancel()

    async def route(self, message: Message, awaiting: Awaiting | None = None) -> None:
        """`awaiting` is the request on whose HTTP stream the message came."""
        method, params = message["method"], message.get("params") or {}
        peer = awaiting.peer if awaiting else None
        if "id" in message:
            if len(self._questions) + self._unsent >= MAX_QUESTIONS:
                if self._link.opened:  # sent before any more is read, which slows a server that floods
                    await self._send(cannot_ask(f"the server is past the limit of {MAX_QUESTIONS} requests"), message)
            elif message["id"] not in self._questions:
                self._questions[message["id"]] = self._link.background.start(self._answer(message, peer))
                await asyncio.sleep(0)  # so that it reaches the client ahead of what the server sent next
            return
        if method == "notifications/tools/list_changed":
            self._link.catalogue.expire()
        if method == "notifications/cancelled":
            self._withdraw(_key(params.get("requestId")))
        elif (subscription := object_at(params, "_meta").get(SUBSCRIPTION)) is not None:
            await self._tell(self._by_id.get(subscription) if type(subscription) is int else None, message)
        elif method == "notifications/progress":
            await self._tell(self._by_token.get(_key(params.get("progressToken"))), message, self._link.owner)
        elif self._subscriptions.concerns(method):
            await self._subscriptions.notify(message)
        elif peer:
            await peer.notify(message)
        elif method != "notifications/message" or all(each.peer is not UNHEARD for each in self._by_id.values()):
            await self._tell(self._only_logger(method), message, self._link.owner)

    async def _tell(self, awaiting: Awaiting | None, message: Message, otherwise: Peer | None = None) -> None:
        if peer := awaiting.peer if awaiting else otherwise:
            await peer.notify(message)

    def _only_logger(self, method: str) -> Awaiting | None:
        # A modern server logs only while it serves a request, so with one request in flight the line is that one's.
        opened = self._link.opened
        if method != "notifications/message" or not (opened and opened.modern and opened.connection.is_one_stream):
            return None
        working = self._working()
        first, second = next(working, None), next(working, None)
        return None if second or time.monotonic() < self._logs_unclear_until else first

    def _working(self) -> Iterator[Awaiting]:
        return (awaiting for awaiting in self._by_id.values() if awaiting.method != "subscriptions/listen")

    def _withdraw(self, id: str | int) -> None:
        opened = self._link.opened
        if question := self._questions.get(id):
            question.cancel()
        elif opened and opened.modern and type(id) is int and id in self._by_id:
            opened.connection.fail(id, "the server ended the subscription")

    async def _answer(self, message: Message, peer: Peer | None) -> None:
        try:
            peer = peer or self._link.owner
            if message["method"] == "ping":
                response: Message = {"jsonrpc": "2.0", "result": {}}
            elif peer is None:
                response = cannot_ask("several clients share this server")
            else:
                response = await peer.ask(message)
        except Refusal as refusal:
            response = error_response(None, {"code": INTERNAL_ERROR, "message": refusal.message})
        finally:
            del self._questions[message["id"]]
        await self._send(response, message)

    async def _send(self, response: Message, question: Message) -> None:
        self._unsent += 1
        try:
            with suppress(TransportError):
                await (await self._link.ready()).connection.send({**response, "id": question["id"]})
        finally:
            self._unsent -= 1


def _key(token: Any) -> str | int:
    return token if type(token) is str or type(token) is int else repr(token)
