"""The requests being served: how many there may be, and how long each may take."""

import asyncio
import time
from collections.abc import Iterator

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.relay.listening import graceful_end
from mcp_secure_params.transport.messages import Message, error_response


class InFlight:
    """One service's requests that have no response yet."""

    def __init__(self) -> None:
        self._requests: set[Request] = set()
        self._by_caller: dict[str, int] = {}

    def __iter__(self) -> Iterator[Request]:
        return iter(list(self._requests))

    def maskers(self) -> list[Masker]:
        return [request.masker for request in self._requests if request.masker]

    async def empties_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._requests and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return not self._requests

    def enter(self, request: Request, limits: Limits) -> None:
        """Raises a refusal past a limit. `leave` must follow either way."""
        self._requests.add(request)
        if request.session:
            request.session.requests[request.id] = request
        if caller := request.caller.id:
            count = self._by_caller[caller] = self._by_caller.get(caller, 0) + 1
            if count > (most := limits.in_flight_per_caller):
                raise Refusal(Reason.LIMIT, f"The caller is past the limit of {most} calls in flight")
        if len(self._requests) > limits.in_flight:
            raise Refusal(Reason.LIMIT, f"The proxy is past the limit of {limits.in_flight} calls in flight")
        if request.method != "subscriptions/listen":
            request.deadline = time.monotonic() + limits.call_seconds

    def leave(self, request: Request) -> None:
        self._requests.remove(request)
        request.leave_link()
        if request.session and request.session.requests.get(request.id) is request:
            del request.session.requests[request.id]
        if (caller := request.caller.id) and (others := self._by_caller.pop(caller) - 1):
            self._by_caller[caller] = others

    def end_overdue(self, limits: Limits) -> None:
        """One sweep now and then costs far less than a timer for each call."""
        now = time.monotonic()
        for request in self:
            if request.deadline < now:
                refusal = Refusal(Reason.LIMIT, f"The call is past the limit of {limits.call_seconds:g} seconds")
                interrupt(request, error_response(None, refusal.as_error()))
            elif request.method == "subscriptions/listen" and request.caller.expires < time.time():
                interrupt(request, graceful_end(request))


def interrupt(request: Request, response: Message) -> None:
    """Stop the work on `request`, and answer it with `response`."""
    if request.interruption is None:
        request.interruption = response
        request.work.cancel()
