"""Carries a legacy server's requests to a modern client as `input_required`, where there is only one client.

The server's call stays open while the client is asked, and the client's retry picks it up again.
"""

import asyncio
import itertools
import secrets
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.protocol import Json, object_at, without
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.transport.messages import Message
from mcp_secure_params.upstream.background import Background
from mcp_secure_params.upstream.eras import NAMED_BY, QUESTIONS
from mcp_secure_params.upstream.parties import Peer, cannot_ask

Sender = Callable[[Json, Peer], Awaitable[Message]]


@dataclass(slots=True)
class _HeldQuestion:
    message: Message
    answer: asyncio.Future[Message]


class _OpenCall:
    """The `Peer` of one call to the server, which one request after another waits for."""

    def __init__(self, request: Request, values: Json) -> None:
        self.request, self.values = request, values
        self.cancellation: Json = {}
        self.questions: dict[str, _HeldQuestion] = {}
        self.has_news = asyncio.Event()
        self.sending: asyncio.Task[Message] | None = None
        self.timer: asyncio.TimerHandle | None = None
        self._keys = itertools.count(1)

    async def notify(self, message: Message) -> None:
        if self.timer is None:  # otherwise no request is waiting
            await self.request.notify(message)

    async def ask(self, message: Message) -> Message:
        return await self.take(_HeldQuestion(message, asyncio.get_running_loop().create_future()))

    def take(self, question: _HeldQuestion) -> asyncio.Future[Message]:
        if QUESTIONS.get(question.message["method"]) in self.request.capabilities:
            self.questions[str(next(self._keys))] = question
            self.has_news.set()
        elif not question.answer.done():
            question.answer.set_result(cannot_ask("it has not declared that capability"))
        return question.answer

    def abandon(self) -> None:
        self.cancellation = self.request.cancellation
        if self.sending:
            self.sending.cancel()
        for question in self.questions.values():
            if not question.answer.done():
                question.answer.set_result(cannot_ask("the call has ended"))


class HeldCalls:
    """The calls on one link that are held open, and the `Peer` for what its server sends outside any call."""

    def __init__(self, in_flight: Callable[[], Iterable[Request]]) -> None:
        self._in_flight = in_flight
        self.cancellation: Json = {}
        self._calls: dict[str, _OpenCall] = {}
        self._early: list[_HeldQuestion] = []
        self._background = Background()

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    async def notify(self, message: Message) -> None:
        if message["method"] == "notifications/message":
            request = next((each for each in self._in_flight() if each.wants_log(message)), None)
            if request and (passed := request.enforcement.passed(message, None, {})):
                await request.notify(passed)

    async def ask(self, message: Message) -> Message:
        calls = list(self._calls.values())
        if message["method"] != "roots/list" and any(call.values != calls[0].values for call in calls):
            # One client may serve many tenants, and one tenant's question must not be put to another.
            return cannot_ask("calls with different secure values are in flight, and it is not known which asks")
        question = _HeldQuestion(message, asyncio.get_running_loop().create_future())
        if calls:
            return await min(calls, key=lambda call: len(call.questions)).take(question)
        if message["method"] != "roots/list":
            return cannot_ask("no call is in flight")
        self._early = [each for each in self._early if not each.answer.done()] + [question]
        return await question.answer

    async def carry(self, request: Request, params: Json, values: Json, send: Sender) -> Message:
        """The server's response to the call, or else `input_required` with what it asks."""
        state, call = self._resume(request, params) if "requestState" in params else self._begin(request, values)
        try:
            while not (waiting := {key: each for key, each in call.questions.items() if not each.answer.done()}):
                if call.sending is None:
                    sent = without(params, "requestState", "inputResponses")
                    call.sending = self._background.start(_wait(send(sent, call)))
                    call.sending.add_done_callback(lambda _: call.has_news.set())
                if call.sending.done():
                    del self._calls[state]
                    return call.sending.result()
                call.has_news.clear()
                await call.has_news.wait()
        except asyncio.CancelledError:
            self._drop(state)
            raise
        seconds = request.enforcement.engine.limits.call_seconds
        call.questions, call.timer = waiting, asyncio.get_running_loop().call_later(seconds, self._drop, state)
        asked = {key: without(each.message, "jsonrpc", "id") for key, each in waiting.items()}
        result = {"resultType": "input_required", "inputRequests": asked, "requestState": state}
        return {"jsonrpc": "2.0", "result": result}

    def _begin(self, request: Request, values: Json) -> tuple[str, _OpenCall]:
        limit = request.enforcement.engine.limits.in_flight
        if len(self._calls) >= limit:
            raise Refusal(Reason.LIMIT, f"The proxy is past the limit of {limit} calls that wait for input")
        state, call = secrets.token_urlsafe(), _OpenCall(request, values)
        self._calls[state] = call
        while self._early:
            call.take(self._early.pop())
        return state, call

    def _resume(self, request: Request, params: Json) -> tuple[str, _OpenCall]:
        state, key = str(params["requestState"]), NAMED_BY[request.method]
        call = self._calls.get(state)
        if not (call and call.timer and call.request.params.get(key) == params.get(key)):
            raise Refusal(
                Reason.INVALID_STATE, "The requestState is invalid, has expired, or was made for another call"
            )
        call.timer.cancel()
        call.request, call.timer = request, None
        for name, result in object_at(params, "inputResponses").items():
            if (question := call.questions.get(name)) and isinstance(result, dict) and not question.answer.done():
                question.answer.set_result({"jsonrpc": "2.0", "result": result})
        return state, call

    def _drop(self, state: str) -> None:
        if call := self._calls.pop(state, None):
            call.abandon()


async def _wait(sending: Awaitable[Message]) -> Message:
    await asyncio.sleep(0)  # answers that were just given go to the server first
    return await sending
