"""The client's adapter to the policy engine: each request that leaves passes here, and so does what comes back."""

from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from mcp import ConnectionClosedError, MCPError

from mcp_secure_params.client.bindings import BindingSet, CallValues
from mcp_secure_params.client.compartments import FIRST, Compartments, SessionTools
from mcp_secure_params.client.errors import CallRefused, specific
from mcp_secure_params.client.tasks import StartedTasks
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

# These concern the connection, and carry nothing of any user.
_FOR_ANYONE = frozenset({"initialize", "ping", "server/discover", "logging/setLevel"})
# What the SDK gets in place of the result of a request of our own. It is a valid, empty result for each such method.
_BLANK: Json = {
    "content": [],
    "prompts": [],
    "resourceTemplates": [],
    "resultType": "complete",
    "ttlMs": 0,
    "cacheScope": "private",
}

SendRequest = Callable[[str, Json], Awaitable[object]]
"""Sends a request through the SDK's session, and so through the gate."""


@dataclass(slots=True, repr=False)
class LogicalCall:
    """One `call_tool`, which lasts through its retries, input rounds and task, or one `all_tools` with its pages."""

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
    session: Hashable = FIRST
    """The session of a legacy server that gets it."""


@dataclass(slots=True, repr=False)
class _Asking:
    """A request of our own on its way through the SDK, which sees neither the values nor the result of a lookup."""

    request: OwnRequest
    listing: SessionTools | None = None
    """Set if it asks for a page of these tools."""
    result: Json | None = None
    is_over: bool = False
    """Tasks that were started meanwhile keep a copy of the context, and their requests are not this one."""


class Gate:
    """The last thing that a request passes and the first that its reply does, so no path of the SDK goes around it."""

    def __init__(self, engine: Engine, bindings: BindingSet, send_request: SendRequest) -> None:
        self.engine, self._send_request = engine, send_request
        self.compartments = Compartments(self._fetch_page, engine.limits)
        self.tools = OfferedTools(engine, self.compartments.first.catalogue)
        self.bindings = ContextVar("bindings", default=bindings)
        self.call: ContextVar[LogicalCall | None] = ContextVar("call", default=None)
        self._asking: ContextVar[_Asking | None] = ContextVar("asking", default=None)
        self._in_flight: set[Outgoing] = set()
        self._tasks = StartedTasks()

    async def open(self, method: str, params: Mapping[str, Any]) -> Outgoing | None:
        """The request to send, which must be closed afterwards, or None if it goes as it is. Raises a refusal."""
        if (asking := self._asking.get()) and not asking.is_over and asking.request.method == method:
            outgoing = self._own(asking, dict(params))
        elif method in _FOR_ANYONE:
            return None
        elif method == "tools/list":
            outgoing = self._list(dict(params), await self.compartments.tools_for(self._current_call().values))
        elif method == "tools/call":
            outgoing = await self._call(dict(params))
        elif method.startswith("tasks/"):
            outgoing = await self._task(method, dict(params))
        else:
            outgoing = await self._side_request(method, dict(params))
        self._in_flight.add(outgoing)
        return outgoing

    def close(self, outgoing: Outgoing) -> None:
        self._in_flight.discard(outgoing)

    def incoming(self, method: str, params: Json, about: Outgoing | None = None) -> Json:
        """The params of a notification or request from the server, masked. `about` is its call, if that is known."""
        if method == "notifications/tools/list_changed":
            self.compartments.expire_tools()
            return params
        if method.startswith("notifications/tasks") and "result" in params:
            try:
                return self._decision_on_task(params, None).finish_task(params)
            except Refusal:
                params = without(params, "result")  # the application gets that refusal when it asks for the task
        return (about.masker if about else self.masker()).params(method, params)

    def masker(self) -> Masker:
        """For a message that may be about any call in flight, or any recent one. Another thread may ask."""
        return self.engine.masker_of_any_call(each.masker for each in self._in_flight.copy())

    def view(self, values: CallValues | None, compartment: Hashable = None) -> View:
        return View(self.engine, Context(send=partial(self._send_own, compartment), bindings=values))

    async def find(self, name: str, view: View, catalogue: Catalogue) -> Operation:
        """The tool as the server now defines it. Raises a refusal if it has none that this task may call."""
        try:
            operation = await view.find(name, catalogue)
        except Refusal as refusal:
            if refusal.reason is not Reason.UNKNOWN_TOOL:
                raise
            raise Refusal(Reason.UNKNOWN_TOOL, self.tools.why_unknown(name, catalogue)) from None
        if problem := self.tools.problem(operation, self.bindings.get()):
            raise Refusal(Reason.UNKNOWN_TOOL, f"The tool {quote(name)} was dropped: {problem}")
        return operation

    def _current_call(self) -> LogicalCall:
        bindings, call = self.bindings.get(), self.call.get()
        if call and call.values.bindings is bindings:
            return call
        return LogicalCall(CallValues(bindings))  # a request through `client.session` stands alone

    async def _call(self, params: Json) -> Outgoing:
        name, call = tool_name(params), self._current_call()
        if params.get(SECURE_ARGUMENTS):
            raise Refusal(Reason.MALFORMED, f"A SecureClient fills {SECURE_ARGUMENTS} itself; use bind= or bound()")
        compartment, catalogue = (
            await self.compartments.compartment_of(call.values),
            (await self.compartments.tools_for(call.values)).catalogue,
        )
        view = self.view(call.values, compartment)
        call.operation = await self.find(name, view, catalogue)
        if not self.tools.knows(call.values.bindings, catalogue):
            await catalogue.refresh()
            self.tools.check(call.values.bindings, catalogue)
        decision = call.decision = await view.decide(call.operation, params)

        def finish(result: Json) -> Json:
            if decision.starts_task(result):
                self._tasks.note(result, decision, compartment)
            return decision.finish(result)

        session = self.compartments.session_for(compartment)
        return Outgoing(decision.params, decision.masker, finish, decision.check_failure, decision.headers, session)

    def _list(self, params: Json, tools: SessionTools) -> Outgoing:
        catalogue, bindings = tools.catalogue, self.bindings.get()
        asked = catalogue.tick()

        def finish(page: Json) -> Json:
            if not isinstance(page.get("tools"), list):
                return page  # the SDK rejects it
            learned = catalogue.learn(page, asked, first=not params.get("cursor"))
            self.tools.latest = catalogue
            return self.engine.masker.listing({**page, "tools": self.tools.for_model(learned, catalogue, bindings)})

        return Outgoing(params, self.engine.masker, finish, session=tools.session)

    async def _task(self, method: str, params: Json) -> Outgoing:
        compartment = await self.compartments.compartment_of(self._current_call().values)
        decision = (
            self._decision_on_task(params, compartment)
            if "taskId" in params
            else Decision({}, self.masker(), compartment)
        )
        session = self.compartments.session_for(decision.compartment)
        if method == "tasks/result":
            return Outgoing(params, decision.masker, decision.finish, decision.check_failure, session=session)
        return Outgoing(params, decision.masker, decision.finish_task, session=session)

    def _decision_on_task(self, params: Json, compartment: Hashable) -> Decision:
        if decision := self._tasks.find(str(params.get("taskId")), compartment):
            return decision
        if any(rules.keep for rules in self.engine.policy.tools.values()):
            raise nothing_found()  # its result cannot be judged without its call
        return Decision({}, self.masker(), compartment)

    async def _side_request(self, method: str, params: Json) -> Outgoing:
        values = CallValues(self.bindings.get())
        compartment, tools = await self.compartments.compartment_of(values), await self.compartments.tools_for(values)
        view = self.view(values, compartment)
        if method == "subscriptions/listen" and self.engine.policy.resources:
            bounds, _ = await resource_bounds(view, params)
            for uri in object_at(params, "notifications").get("resourceSubscriptions") or ():
                bounds.check(uri)
        decision = await admit_side_request(view, method, params, tools.catalogue)
        return Outgoing(
            decision.params, decision.masker, decision.finish, session=self.compartments.session_for(compartment)
        )

    async def _fetch_page(self, tools: SessionTools, cursor: Any) -> Json:
        params = {} if cursor is None else {"cursor": cursor}
        request = OwnRequest("tools/list", params, None, self.engine.masker, tools.session)
        return await self._ask(_Asking(request, tools)) or {}

    async def _send_own(self, compartment: Hashable, request: OwnRequest) -> Json | None:
        """The result, or None if the server fails it. A fault on our side of the server is raised, and not hidden."""
        request.compartment = self.compartments.session_for(compartment)
        with anyio.move_on_after(self.engine.limits.lookup_seconds):
            try:
                return await self._ask(_Asking(request))
            except MCPError as error:
                is_past_limit = isinstance(error, CallRefused) and error.reason is Reason.LIMIT
                if is_past_limit or isinstance(specific(error), ConnectionClosedError):
                    raise
        return None

    async def _ask(self, asking: _Asking) -> Json | None:
        request = asking.request
        token = self._asking.set(asking)
        try:
            await self._send_request(request.method, without(request.params, "arguments", SECURE_ARGUMENTS))
        finally:
            self._asking.reset(token)
            asking.is_over = True
        return asking.result

    def _own(self, asking: _Asking, params: Json) -> Outgoing:
        request = asking.request
        listing = self._list(params, asking.listing) if asking.listing else None

        def finish(result: Json) -> Json:
            asking.result = result
            return listing.finish(result) if listing else dict(_BLANK)

        def check_failure() -> None:
            if not listing:
                raise nothing_found()  # the server's words may tell of another user's object

        return Outgoing(
            params | request.params, request.masker, finish, check_failure, request.headers, request.compartment
        )
