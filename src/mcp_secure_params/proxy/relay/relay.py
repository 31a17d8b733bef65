"""Serves one server's clients: each message is checked, sent on, and its answer masked."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

from mcp_secure_params.core.errors import INTERNAL_ERROR, TOOL_ERRORS, Reason, Refusal
from mcp_secure_params.core.protocol import EXTENSION, IDENTIFIERS, Json, object_at, with_extensions, without
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.policy.decision import Decision
from mcp_secure_params.policy.side_requests import admit_side_request
from mcp_secure_params.proxy.calls import CallRecord, Observer
from mcp_secure_params.proxy.downstream.envelope import MESSAGE_KEYS, check_envelope
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.downstream.session import OpenRequest, Session
from mcp_secure_params.proxy.enforcement import Enforcement
from mcp_secure_params.proxy.relay.admitting import view_and_link
from mcp_secure_params.proxy.relay.bridge import send_upstream
from mcp_secure_params.proxy.relay.in_flight import InFlight
from mcp_secure_params.proxy.relay.links import Links
from mcp_secure_params.proxy.relay.listening import listen
from mcp_secure_params.proxy.relay.tasks import Tasks
from mcp_secure_params.proxy.relay.tools import Tools
from mcp_secure_params.transport.messages import Message, TransportError, error_response
from mcp_secure_params.upstream.background import report_bug
from mcp_secure_params.upstream.eras import (
    LOG_LEVELS,
    MODERN,
    SERVER_INFO,
    with_meta,
    without_meta,
    without_tasks,
)
from mcp_secure_params.upstream.link import Link
from mcp_secure_params.upstream.origin import current_origin

# Each handler masks its own result. An error, or any other member of a response, is masked in one place.
_PLAIN_RESULT = frozenset({"jsonrpc", "id", "result"})
# These neither read what calls have left in a session, nor leave anything for them.
_LEAVE_NOTHING = frozenset({"prompts/list", "resources/templates/list", "logging/setLevel"})


class Relay:
    """Takes each of a service's requests to the handler for its method, and turns what goes wrong into a response."""

    def __init__(
        self,
        enforcement: Enforcement,
        links: Links,
        in_flight: InFlight,
        sealer: Sealer,
        observers: Sequence[Observer],
        tool_errors: frozenset[Reason] = TOOL_ERRORS,
    ) -> None:
        self.enforcement, self.links, self.in_flight = enforcement, links, in_flight
        self._observers, self._tool_errors = observers, tool_errors
        self._tasks = Tasks(links, sealer)
        self._tools = Tools(links, self._tasks)
        self._handlers: dict[str, Callable[[Request], Awaitable[Message]]] = {
            "initialize": self._introduce,
            "server/discover": self._introduce,
            "ping": self._ping,
            "tools/list": self._tools.list,
            "logging/setLevel": self._set_level,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._subscribe,
            "subscriptions/listen": self._listen,
            "tasks/list": self._tasks.list,
            **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel", "tasks/result"), self._tasks.one),
        }

    async def answer(self, request: Request) -> Message:
        """The response to `request`. Cancelling the task that awaits it cancels the request."""
        engine = self.enforcement.engine
        call = CallRecord(engine.setting.server, request.caller, request.params, request.headers, time.time())
        observers = self._observers if request.method == "tools/call" else ()
        started = time.perf_counter()
        response: Message = {}
        current_origin.set(request)
        try:
            self.in_flight.enter(request, engine.limits)
            for observer in observers:
                observer.begin(call)
            check_envelope(request)
            if request.method == "tools/call":
                response = await self._tools.call(request, call)
            else:
                engine.doors.check(request.method)
                response = await self._handlers.get(request.method, self._pass_on)(request)
            if "error" in response:
                call.outcome = "error"
            if not _PLAIN_RESULT.issuperset(response):
                masker = request.masker or engine.masker
                rest = await request.treat(masker.error, without(response, *_PLAIN_RESULT))
                response = {key: response[key] for key in response if key in _PLAIN_RESULT} | rest
        except (Exception, asyncio.CancelledError) as error:
            response = self._failed(request, call, error)
        finally:
            current_origin.set(None)  # or the request and its task would hold each other until a collection
            self.in_flight.leave(request)
            if observers:
                self._report(call, request, response, time.perf_counter() - started)
        response["id"] = request.id
        return response

    async def tell(self, message: Message, session: Session | None) -> None:
        """Take a client's notification or response. Raises a refusal for one that is malformed."""
        MESSAGE_KEYS.check(message)
        if session is None:
            return  # a modern client has nothing to tell but cancellation, which its transport handles
        method, params = message.get("method"), object_at(message, "params")
        if method is None:
            session.answered(message)
        elif method == "notifications/initialized":
            session.initialized = True
            session.flush()
        elif method == "notifications/cancelled":
            cancel(session.requests, params)
        # A request without an id would skip the checks, and a shared server must not take one client for all.
        elif method.startswith("notifications/") and self.enforcement.engine.doors.passes(method):
            for link in session.own_links:
                if link.opened and not link.opened.modern:
                    await link.opened.connection.send(message)

    def _report(self, call: CallRecord, request: Request, response: Message, seconds: float) -> None:
        code = object_at(response, "error").get("code")
        call.request_id, call.error_code = request.id, code if type(code) is int else None
        call.protocol_version = request.session.introduction.version if request.session else MODERN
        for observer in self._observers:
            observer.end(call, seconds)

    def _failed(self, request: Request, call: CallRecord, error: BaseException) -> Message:
        request.status = None
        if isinstance(error, asyncio.CancelledError):
            if request.interruption is None:
                raise error
            request.work.uncancel()
            call.outcome, call.reason = (
                "error",
                object_at(object_at(request.interruption, "error"), "data").get("reason"),
            )
            return request.interruption
        call.outcome = "error"
        if isinstance(error, Refusal):
            call.reason = error.reason.value
            if error.reason not in self._tool_errors or request.method != "tools/call":
                return error_response(None, error.as_error())
            call.outcome = "tool_error"
            kind = {"resultType": "complete"} if request.modern else {}
            return {"jsonrpc": "2.0", "result": {**error.as_tool_result(), **kind}}
        if isinstance(error, TransportError):
            call.reason = "upstream_failed"
            request.note_status(error.status, error.headers)
            message = "The server failed: " + (request.masker or self.enforcement.engine.masker).text(str(error))
        else:
            report_bug(error)
            call.reason, message = "internal_error", "The proxy failed; its log says where"
        return error_response(None, {"code": INTERNAL_ERROR, "message": message, "data": {"reason": call.reason}})

    async def _introduce(self, request: Request) -> Message:
        """`initialize` and `server/discover`, from what the server said when its link was opened."""
        view, link = await view_and_link(request, self.links)
        opened, session = await link.ready(), request.session
        offered = opened.capabilities if opened.modern == request.modern else without_tasks(opened.capabilities)
        offered = {**offered, "extensions": without(object_at(offered, "extensions"), *IDENTIFIERS)}
        capabilities = with_extensions(view.engine.doors.capabilities(offered), EXTENSION)
        result, info = view.masker.message([{**opened.result, "capabilities": capabilities}, opened.server_info])
        if request.modern:
            hints = {"resultType": "complete", "supportedVersions": [MODERN], "ttlMs": 0, "cacheScope": "private"}
            return _result(with_meta(result | hints, {SERVER_INFO: info}))
        assert session
        session.introduction = dataclasses.replace(
            session.introduction, version=min(session.introduction.version, opened.version)
        )
        identity = {"protocolVersion": session.introduction.version, "serverInfo": info}
        return _result(without_meta(result, SERVER_INFO) | identity)

    async def _ping(self, request: Request) -> Message:
        return _result({})

    async def _set_level(self, request: Request) -> Message:
        assert request.session
        if (level := request.params.get("level")) not in LOG_LEVELS:
            raise Refusal(Reason.MALFORMED, f"level must be one of {', '.join(LOG_LEVELS)}")
        _, link = await view_and_link(request, self.links)
        request.session.log_level = level
        if (await link.ready()).modern:
            return _result({})
        for own in request.session.own_links:
            own.subscriptions.log_level = level
            if own is not link and own.opened:
                own.background.start(own.call(request.method, {"level": level}))
        return await self._pass_on(request)

    async def _subscribe(self, request: Request) -> Message:
        decision, link = await self._admitted(request)
        assert request.attachment
        subscriptions = link.subscriptions
        change = subscriptions.subscribe if request.method == "resources/subscribe" else subscriptions.unsubscribe
        return await change(without_meta(decision.params, "progressToken"), request.attachment)

    async def _listen(self, request: Request) -> Message:
        return await listen(request, self.links, self._tasks)

    async def _pass_on(self, request: Request) -> Message:
        decision, link = await self._admitted(request)
        response = await send_upstream(link, request, decision.params, self.links.held_calls(link), decision.used)
        if (result := response.get("result")) is not None:
            response["result"] = await request.treat(decision.finish, result)
        return response

    async def _admitted(self, request: Request) -> tuple[Decision, Link]:
        """The decision on a request that is not about tools, and the link to send it on."""
        view, link = await view_and_link(request, self.links)
        decision = await admit_side_request(view, request.method, request.params, link.catalogue)
        request.masker = decision.masker
        return decision, link if request.method in _LEAVE_NOTHING else await self.links.choose(
            request, decision.compartment
        )


def cancel(requests: Mapping[str | int, OpenRequest], params: Json) -> None:
    """Act on a client's `notifications/cancelled`."""
    id = params.get("requestId")
    if (type(id) is str or type(id) is int) and (request := requests.get(id)):
        # Only the reason goes on: a second spelling of requestId could name another client's call.
        request.cancellation = {key: params[key] for key in ("reason", "_meta") if key in params}
        request.work.cancel()


def _result(result: Json) -> Message:
    return {"jsonrpc": "2.0", "result": result}
