"""The client's adapter to the policy engine: each request that leaves passes here, and so does what comes back."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from mcp import MCPError
from msgspec.structs import replace

from mcp_secure_params.client.bindings import BindingSet, CallValues
from mcp_secure_params.client.tools import OfferedTools
from mcp_secure_params.core.admission import tool_name
from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, Json, object_at, without
from mcp_secure_params.policy.catalogue import Catalogue
from mcp_secure_params.policy.context import Context, OwnRequest
from mcp_secure_params.policy.decision import Decision
from mcp_secure_params.policy.engine import Engine
from mcp_secure_params.policy.keep import nothing_found
from mcp_secure_params.policy.operation import Operation
from mcp_secure_params.policy.side_requests import admit_side_request, resource_bounds
from mcp_secure_params.policy.view import View

# The decisions on this many calls that started a task are kept, for an application that follows its tasks itself.
KEPT_TASKS = 1024

# These concern the connection, and carry nothing of any user.
_FOR_ANYONE = frozenset({"initialize", "ping", "server/discover", "logging/setLevel"})
# The member that a result of each of these methods cannot do without.
_BLANK = {"tools/call": "content", "prompts/list": "prompts"}

SendRequest = Callable[[str, Json], Awaitable[object]]
"""Sends a request through the SDK's session, and so through the gate."""


@dataclass(slots=True, repr=False)
class LogicalCall:
    """One `call_tool`, which lasts through its retries, input rounds and task."""

    values: CallValues
    operation: Operation | None = None
    decision: Decision | None = None


@dataclass(slots=True, repr=False, eq=False)
class Outgoing:
    """A request as it goes to the server, and the treatment of its reply. The two functions may raise a refusal."""

    params: Json
    masker: Masker
    finish: Callable[[Json], Json]
    check_failure: Callable[[], None] = lambda: None
    headers: Mapping[str, str] | None = None
    scope: Hashable = None
    """Whose it is, or None if a legacy server may get it in any session."""


@dataclass(slots=True, repr=False)
class _Asking:
    """A request of our own on its way through the SDK, which sees neither the values nor the result of a lookup."""

    request: OwnRequest
    result: Json | None = None


class Gate:
    """The last thing that a request passes and the first that its reply does, so no path of the SDK goes around it."""

    def __init__(self, engine: Engine, bindings: BindingSet, send_request: SendRequest) -> None:
        self.engine, self._send_request = engine, send_request
        self.catalogue = Catalogue(self._fetch_page, engine.limits, lock=anyio.Lock(), sleep=anyio.sleep)
        self.tools = OfferedTools(engine, self.catalogue)
        self.bindings = ContextVar("bindings", default=bindings)
        self.call: ContextVar[LogicalCall | None] = ContextVar("call", default=None)
        self._asking: ContextVar[_Asking | None] = ContextVar("asking", default=None)
        self._in_flight: set[Outgoing] = set()
        self._tasks: OrderedDict[str, Decision] = OrderedDict()

    async def open(self, method: str, params: Mapping[str, Any]) -> Outgoing | None:
        """The request to send, which must be closed afterwards, or None if it goes as it is. Raises a refusal."""
        if (asking := self._asking.get()) and asking.request.method == method:
            outgoing = self._own(asking, dict(params))
        elif method in _FOR_ANYONE:
            return None
        elif method == "tools/list":
            outgoing = self._list(dict(params))
        elif method == "tools/call":
            outgoing = await self._call(dict(params))
        elif method.startswith("tasks/"):
            outgoing = self._task(method, dict(params))
        else:
            outgoing = await self._side_request(method, dict(params))
        self._in_flight.add(outgoing)
        return outgoing

    def close(self, outgoing: Outgoing) -> None:
        self._in_flight.discard(outgoing)

    def incoming(self, method: str, params: Json, about: Outgoing | None = None) -> Json:
        """The params of a notification or request from the server, masked. `about` is its call, if that is known."""
        if method == "notifications/tools/list_changed":
            self.catalogue.expire()
            return params
        if method.startswith("notifications/tasks") and "result" in params:
            try:
                return self._decision_on_task(params).finish_task(params)
            except Refusal:
                params = without(params, "result")  # the application gets that refusal when it asks for the task
        return (about.masker if about else self.masker()).params(method, params)

    def masker(self) -> Masker:
        """For a message that may be about any call in flight, or any recent one. Another thread may ask."""
        return self.engine.masker_of_any_call(each.masker for each in self._in_flight.copy())

    def view(self, values: CallValues | None) -> View:
        return View(self.engine, Context(send=partial(self._send_own, values), bindings=values))

    async def find(self, name: str, values: CallValues) -> Operation:
        """The tool as the server now defines it. Raises a refusal if it has none that this task may call."""
        try:
            operation = await self.view(values).find(name, self.catalogue)
        except Refusal as refusal:
            if refusal.reason is not Reason.UNKNOWN_TOOL:
                raise
            raise Refusal(Reason.UNKNOWN_TOOL, self.tools.why_unknown(name)) from None
        if problem := self.tools.problem(operation, values.bindings):
            raise Refusal(Reason.UNKNOWN_TOOL, f"The tool {quote(name)} was dropped: {problem}")
        return operation

    async def _call(self, params: Json) -> Outgoing:
        name, bindings, call = tool_name(params), self.bindings.get(), self.call.get()
        if params.get(SECURE_ARGUMENTS):
            raise Refusal(Reason.MALFORMED, f"A SecureClient fills {SECURE_ARGUMENTS} itself; use bind= or bound()")
        if call is None or call.values.bindings is not bindings:
            call = LogicalCall(CallValues(bindings))  # sent through `client.session`, where each request stands alone
        call.operation = await self.find(name, call.values)
        if not self.tools.knows(bindings):
            await self.catalogue.refresh()
            self.tools.check(bindings)
        decision = call.decision = await self.view(call.values).decide(call.operation, params)
        scope = call.values.scope
        finish = partial(self._finish_call, decision, scope)
        return Outgoing(decision.params, decision.masker, finish, decision.check_failure, decision.headers, scope)

    def _finish_call(self, decision: Decision, scope: Hashable, result: Json) -> Json:
        if decision.starts_task(result):
            id = str(result.get("taskId") or object_at(result, "task").get("taskId"))
            self._tasks[id] = replace(decision, params={}, scope=scope)
            if len(self._tasks) > KEPT_TASKS:
                self._tasks.popitem(last=False)
        return decision.finish(result)

    def _list(self, params: Json) -> Outgoing:
        asked, bindings = self.catalogue.tick(), self.bindings.get()

        def finish(page: Json) -> Json:
            if not isinstance(page.get("tools"), list):
                return page  # the SDK rejects it
            learned = self.catalogue.learn(page, asked, first=not params.get("cursor"))
            return self.engine.masker.listing({**page, "tools": self.tools.for_model(learned, bindings)})

        return Outgoing(params, self.engine.masker, finish)

    def _task(self, method: str, params: Json) -> Outgoing:
        decision = self._decision_on_task(params) if "taskId" in params else Decision({}, self.masker())
        scope = decision.scope or CallValues(self.bindings.get()).scope
        if method == "tasks/result":
            return Outgoing(params, decision.masker, decision.finish, decision.check_failure, scope=scope)
        return Outgoing(params, decision.masker, decision.finish_task, scope=scope)

    def _decision_on_task(self, params: Json) -> Decision:
        if decision := self._tasks.get(str(params.get("taskId"))):
            return decision
        if any(rules.keep for rules in self.engine.policy.tools.values()):
            raise nothing_found()  # its result cannot be judged without its call
        return Decision({}, self.masker())

    async def _side_request(self, method: str, params: Json) -> Outgoing:
        values = CallValues(self.bindings.get())
        view = self.view(values)
        if method == "subscriptions/listen" and self.engine.policy.resources:
            bounds, _ = await resource_bounds(view, params)
            for uri in object_at(params, "notifications").get("resourceSubscriptions") or ():
                bounds.check(uri)
        decision = await admit_side_request(view, method, params, self.catalogue)
        return Outgoing(decision.params, decision.masker, decision.finish, scope=values.scope)

    async def _fetch_page(self, cursor: Any) -> Json:
        params = {} if cursor is None else {"cursor": cursor}
        return await self._ask(OwnRequest("tools/list", params, None, self.engine.masker, None)) or {}

    async def _send_own(self, values: CallValues | None, request: OwnRequest) -> Json | None:
        request.scope = values and values.scope
        with anyio.move_on_after(self.engine.limits.lookup_seconds), suppress(MCPError):
            return await self._ask(request)
        return None

    async def _ask(self, request: OwnRequest) -> Json | None:
        asking = _Asking(request)
        token = self._asking.set(asking)
        try:
            await self._send_request(request.method, without(request.params, "arguments", SECURE_ARGUMENTS))
        finally:
            self._asking.reset(token)
        return asking.result

    def _own(self, asking: _Asking, params: Json) -> Outgoing:
        request = asking.request
        listing = self._list(params) if request.method == "tools/list" else None

        def finish(result: Json) -> Json:
            asking.result = result
            if listing:
                return listing.finish(result)
            return {_BLANK[request.method]: [], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}

        return Outgoing(params | request.params, request.masker, finish, headers=request.headers, scope=request.scope)
