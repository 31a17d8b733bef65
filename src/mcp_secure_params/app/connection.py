"""A `Connection` to an app. Each request runs in the task that awaits it, so cancelling that task cancels the tool."""

import asyncio
import functools
from collections.abc import Callable, Mapping
from typing import Any

from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.connection import Connection as SdkConnection
from mcp.server.connection import NotifyOnlyOutbound
from mcp.server.runner import ServerRunner, aclose_shielded, modern_error_data
from mcp_types.methods import validate_client_request
from pydantic import ValidationError

from mcp_secure_params.app.callers import http_request, user_of
from mcp_secure_params.app.channels import OpenQuestions, Outlet, RequestOutlet, as_parsed_by_sdk
from mcp_secure_params.app.lifespan import Lifespan
from mcp_secure_params.app.loading import load
from mcp_secure_params.app.short_path import ShortPath
from mcp_secure_params.app.threads import threads_of
from mcp_secure_params.core.errors import INVALID_PARAMS, INVALID_REQUEST, Refusal
from mcp_secure_params.core.logs import masked_logs
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, Json, object_at
from mcp_secure_params.server.function import Handover
from mcp_secure_params.server.server import SecureServer
from mcp_secure_params.transport.connection import Receiver, Reply
from mcp_secure_params.transport.messages import PARSE_ERROR, ConnectionLost, Message, error_response
from mcp_secure_params.transport.targets import App
from mcp_secure_params.upstream.eras import CAPABILITIES, CLIENT_INFO, MODERN
from mcp_secure_params.upstream.origin import current_origin

_NOTHING_TO_MASK = Masker()


async def connect(app: App, receiver: Receiver) -> "AppConnection":
    """Raises SettingsError if the app cannot be imported, and TransportError if its lifespan fails."""
    server = load(app)
    lifespan = _lifespan_of(server)
    await lifespan.hold()
    return AppConnection(server, lifespan, receiver)


@functools.cache
def _lifespan_of(server: SecureServer[Any]) -> Lifespan:
    return Lifespan(server.sdk_server, server.name)


class AppConnection:
    """It is modern, and keeps nothing between requests, unless `initialize` makes it one legacy session.

    It is made with a hold on `lifespan`, which `close` releases.
    """

    is_one_stream = False

    def __init__(self, server: SecureServer[Any], lifespan: Lifespan, receiver: Receiver) -> None:
        self._server, self._lifespan, self._receiver = server, lifespan, receiver
        self._short_path = ShortPath(server)
        self._session: ServerRunner[Any] | None = None
        self._questions: OpenQuestions | None = None
        self._outlet: Outlet | None = None
        self._closed = asyncio.Event()

    @property
    def has_session(self) -> bool:
        return self._session is not None

    def use_version(self, version: str) -> None:
        """The SDK's session knows its version already."""

    async def request(
        self, message: Message, headers: Mapping[str, str] | None = None, receiver: Receiver | None = None
    ) -> Reply:
        """Raises a refusal too, where the app's `authorize` or its types refuse a call's values."""
        if self._closed.is_set() or not self._lifespan.running:
            raise ConnectionLost(f"{self._server.name} has stopped")
        id = message["id"]
        origin = current_origin.get()
        masker = (origin and origin.masker) or _NOTHING_TO_MASK
        token = auth_context_var.set(user_of(origin))
        with masked_logs(masker):
            try:
                result = await self._answer(message, masker, receiver or self._receiver)
            except Refusal:
                raise
            except (Exception, asyncio.CancelledError, SystemExit) as exception:
                if not isinstance(exception, Exception):
                    exception = _as_failure(exception)
                error = modern_error_data(exception).model_dump(mode="json", exclude_none=True)
                return Reply(error_response(id, error), 200 if _is_handlers_own(error, message) else None)
            finally:
                auth_context_var.reset(token)
        return Reply({"jsonrpc": "2.0", "id": id, "result": result})

    async def send(self, message: Message, headers: Mapping[str, str] | None = None) -> None:
        if self._session is None or self._questions is None:
            return  # all that a modern client tells is cancellation, which reaches a tool through its task
        if "method" not in message:
            self._questions.answer(message)
        elif message["method"] != "notifications/cancelled":
            message = as_parsed_by_sdk(message)
            outlet = RequestOutlet(self._receiver, self._questions, message, None)
            await self._session.on_notify(outlet, message["method"], message.get("params"))

    async def listen(self) -> None:
        """What the app sends outside any request goes straight to the receiver, so there is no stream to read."""
        await self._closed.wait()

    def fail(self, id: str | int, cause: str) -> None:
        """An app that ends a subscription also returns from its handler, which answers the request."""

    def when_ended(self, callback: Callable[[str], None]) -> None:
        """If the lifespan fails, the next request says so."""

    async def close(self) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        if self._session and self._outlet:
            self._outlet.close()
            await aclose_shielded(self._session.connection)
        await self._lifespan.release()

    async def _answer(self, message: Message, masker: Masker, receiver: Receiver) -> Json:
        if message["method"] == "initialize":
            self._open_session()
        elif message["method"] == "tools/call":
            origin = current_origin.get()
            if origin and origin.caller.id and self._server.runs_in_thread(message["params"]["name"]):
                async with threads_of(origin.caller.id):
                    return await self._call(message, masker, receiver)
            return await self._call(message, masker, receiver)
        return await self._dispatch(message, receiver)

    async def _call(self, message: Message, masker: Masker, receiver: Receiver) -> Json:
        params = message["params"]
        arguments, values = as_parsed_by_sdk([params.get("arguments") or {}, params.get(SECURE_ARGUMENTS) or {}])
        handover = Handover(values, masker)
        version = self._session.connection.protocol_version if self._session else MODERN
        result = handover.result = await self._short_path.call(params, arguments, handover, version)
        # Only the dispatcher can seal the state of an input round, so it is given such a result to finish.
        if result is None or "requestState" in result:
            result = await self._dispatch(message, receiver, handover)
        if handover.refusal:
            raise handover.refusal
        return result

    def _open_session(self) -> None:
        self._questions = OpenQuestions()
        self._outlet = Outlet(self._receiver, self._questions)
        session = SdkConnection.for_loop(self._outlet)
        self._session = ServerRunner(self._server.sdk_server, session, self._lifespan.state)

    async def _dispatch(self, message: Message, receiver: Receiver, handover: Handover | None = None) -> Json:
        method, params = message["method"], as_parsed_by_sdk(message.get("params"))
        if handover:
            params[SECURE_ARGUMENTS] = handover
        origin = current_origin.get()
        http = http_request(origin.headers, auth_context_var.get()) if origin and origin.headers else None
        outlet = RequestOutlet(receiver, self._questions, message, http)
        try:
            if self._session and method != "server/discover":
                return await self._session.on_request(outlet, method, params)
            meta = object_at(params or {}, "_meta")
            single = SdkConnection.from_envelope(
                MODERN, meta.get(CLIENT_INFO), meta.get(CAPABILITIES), outbound=NotifyOnlyOutbound(outlet)
            )
            async with single.exit_stack:
                runner = ServerRunner(self._server.sdk_server, single, self._lifespan.state)
                return await runner.on_request(outlet, method, params)
        finally:
            outlet.close()  # a task that the handler left behind must not write into a later response


def _as_failure(escaped: asyncio.CancelledError | SystemExit) -> Exception:
    """The failure of one request, for what would otherwise end more. Raises a cancellation that is this task's own.

    A handler may let another task's cancellation escape, or use a library that exits on bad input, as argparse does.
    """
    if isinstance(escaped, SystemExit):
        return RuntimeError("the handler tried to exit the process").with_traceback(escaped.__traceback__)
    if (task := asyncio.current_task()) and task.cancelling():
        raise escaped
    return RuntimeError("a task that the handler awaited was cancelled")


def _is_handlers_own(error: Json, request: Message) -> bool:
    """Whether the SDK would send `error` with HTTP 200. These codes mean 400 only for a bad envelope."""
    if error["code"] not in (PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS):
        return False
    try:
        validate_client_request("server/discover", MODERN, request.get("params"))
    except ValidationError:
        return False
    return True
