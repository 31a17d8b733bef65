"""The extension as one middleware of the SDK. It puts each list and call to the policy engine."""

import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, Protocol, get_args

import anyio.to_thread
from mcp import MCPError
from mcp.server import MCPMessage, OutgoingMiddleware, SendNext
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.request_state import authenticated_principal
from mcp_types import ErrorData
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from mcp_secure_params.core.admission import OnCollision, tool_name
from mcp_secure_params.core.errors import INTERNAL_ERROR, INVALID_PARAMS, TOOL_ERRORS, Reason, Refusal
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.logs import masked_logs, protect_logs
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.protocol import (
    EXTENSION,
    SECURE_ARGUMENTS,
    Json,
    declares_extension,
    with_extensions,
    without,
)
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.policy.context import Context
from mcp_secure_params.policy.engine import Engine, Setting
from mcp_secure_params.policy.policy import Policy
from mcp_secure_params.policy.view import View
from mcp_secure_params.server.function import AdmittedCall, Handover, current_call, is_async
from mcp_secure_params.server.http import has_capable_session, headers_of, notes_for
from mcp_secure_params.server.operations import FunctionOperation

logger = logging.getLogger("mcp_secure_params.server")

RequestContext = ServerRequestContext[Any, Any]
Authorize = Callable[[str, Mapping[str, Any], RequestContext], bool | Awaitable[bool]]
"""Given a tool's name, its secure values and the request's context, returns True if this caller may use them."""


class ToolFinder(Protocol):
    """How the middleware finds a server's tools."""

    async def called(self, name: str, ctx: RequestContext) -> FunctionOperation | None:
        """The tool that a call would reach, or None if the server is to answer as it does for an unknown one."""

    def listed(self, entry: Json) -> tuple[Json, FunctionOperation | None] | None:
        """An entry of `tools/list` as clients may see it, and its tool; or None to leave it out."""


class SecureMiddleware:
    """Stands outside the application's middleware, which therefore never sees a secure value."""

    def __init__(
        self,
        tools: ToolFinder,
        sealer: Sealer,
        on_collision: OnCollision,
        authorize: Authorize | None,
        limits: Limits,
    ) -> None:
        if on_collision not in get_args(OnCollision):
            raise ValueError(f'on_collision must be "reject" or "discard", not {on_collision!r}')
        self._tools = tools
        self._engine = Engine(Policy(on_collision=on_collision), Setting(limits=limits, sealer=sealer, log=logger))
        self._authorize = authorize
        protect_logs()

    async def __call__(self, ctx: RequestContext, call_next: CallNext, withheld: Any = None) -> HandlerResult:
        """`withheld` is a call's `secureArguments`, if an outer layer has taken them out of its params."""
        if ctx.request_id is None:
            return await call_next(ctx)
        if ctx.method == "tools/call":
            try:
                return await self._call(ctx, call_next, withheld)
            except Refusal as refusal:
                logger.info("Refused a call (%s): %s", refusal.reason, refusal)
                modern = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
                if refusal.reason in TOOL_ERRORS:
                    return refusal.as_tool_result() | ({"resultType": "complete"} if modern else {})
                if modern and refusal.code != INTERNAL_ERROR:
                    notes_for(ctx.request).refused = True
                error = refusal.as_error()
            raise MCPError(**error)
        if ctx.method == "tools/list":
            return self._list(ctx, _as_json(await call_next(ctx)))
        if ctx.method in ("initialize", "server/discover"):
            result = _as_json(await call_next(ctx))
            notes_for(ctx.request).negotiated = declares_extension((ctx.params or {}).get("capabilities"))
            return {**result, "capabilities": with_extensions(result.get("capabilities", {}), EXTENSION)}
        return await call_next(ctx)

    def _list(self, ctx: RequestContext, result: Json) -> Json:
        capable, tools = _is_capable(ctx), []
        for entry, operation in filter(None, map(self._tools.listed, result["tools"])):
            listing = replace(operation.tool, definition=entry).listing(capable) if operation else entry
            if listing is not None:
                tools.append(listing)
        # The list varies with a capability, which cache keys ignore.
        hint = {"cacheScope": "private"} if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS else {}
        return {**result, "tools": tools, **hint}

    async def _call(self, ctx: RequestContext, call_next: CallNext, withheld: Any) -> HandlerResult:
        params = ctx.params or {}
        if withheld is not None:
            params = {**params, SECURE_ARGUMENTS: withheld}
        operation = await self._tools.called(tool_name(params), ctx)
        if operation and isinstance(handover := params.get(SECURE_ARGUMENTS), Handover):
            return await self._take_over(operation, handover, _without_values(ctx, params), call_next)
        if operation is None:
            return await call_next(_without_values(ctx, params))

        decision = await View(self._engine, _context(ctx, operation)).decide(operation, dict(params))
        ctx = _without_values(ctx, decision.params)
        if operation.function is None:
            return await call_next(ctx)
        masking = functools.partial(_mask_outgoing(decision.masker), call_next=call_next)
        return decision.finish(await self._run(operation, Handover(decision.values, decision.masker), ctx, masking))

    async def _take_over(
        self, operation: FunctionOperation, handover: Handover, ctx: RequestContext, call_next: CallNext
    ) -> Json:
        """Run a call that the proxy has admitted. The proxy masks what comes back, and reports a refusal."""
        try:
            return handover.result or await self._run(operation, handover, ctx, call_next)
        except Refusal as refusal:
            handover.refusal = refusal
            return {}

    async def _run(
        self, operation: FunctionOperation, handover: Handover, ctx: RequestContext, call_next: CallNext
    ) -> Json:
        """The result of an admitted call, unmasked. Raises a refusal, or an MCPError that quotes no value."""
        with masked_logs(handover.masker):
            try:
                call = handover.call_of(operation.function)
                if call and self._authorize is not None:
                    await check_authorized(self._authorize, operation.name, call, ctx)
                token = current_call.set(call)
                try:
                    return _as_json(await call_next(ctx))
                finally:
                    current_call.reset(token)
            except Refusal:
                raise
            except Exception as exception:
                error = _as_error(exception, handover.masker)
        raise MCPError(**error)  # out here, so that it has no chain to an exception that quotes a value


def _context(ctx: RequestContext, operation: FunctionOperation) -> Context:
    if operation.function is None:
        return Context()  # the SDK alone seals an ordinary tool's input rounds, and checks its headers
    headers = headers_of(ctx.request) if operation.tool.mirrors else None
    modern = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
    return Context(Caller(authenticated_principal(ctx)), _is_capable(ctx), modern, headers)


def _without_values(ctx: RequestContext, params: Mapping[str, Any]) -> RequestContext:
    return replace(ctx, params=without(params, SECURE_ARGUMENTS))


def _mask_outgoing(masker: Masker) -> OutgoingMiddleware:
    """Masks the progress, log messages and requests that a handler sends."""

    async def mask(message: MCPMessage[RequestContext], send: SendNext) -> Json:
        return await send(replace(message, params=masker.params(message.method, dict(message.params))))

    return OutgoingMiddleware(mask)


def _as_json(result: HandlerResult) -> Json:
    """A result in its wire form. The SDK's own are in that form already; another middleware's may not be."""
    if isinstance(result, dict):
        return result
    if isinstance(result, ErrorData):
        raise MCPError.from_error_data(result)
    return result.model_dump(by_alias=True, mode="json", exclude_none=True) if isinstance(result, BaseModel) else {}


def _is_capable(ctx: RequestContext) -> bool:
    capabilities = ctx.session.client_capabilities
    if capabilities is None:
        return has_capable_session(ctx.request)
    return declares_extension({"extensions": capabilities.extensions})


async def check_authorized(authorize: Authorize, name: str, call: AdmittedCall, ctx: RequestContext) -> None:
    """Refuse `call` unless `authorize` returns True."""
    values = {call.function.wire_names[parameter]: value for parameter, value in call.keywords.items()}
    if is_async(authorize):
        verdict = authorize(name, values, ctx)
    else:
        verdict = await anyio.to_thread.run_sync(authorize, name, values, ctx)
    # Only True lets a call through: a forgotten `return` must not.
    if (await verdict if inspect.isawaitable(verdict) else verdict) is not True:
        raise Refusal(Reason.UNAUTHORIZED, f"This caller may not call {name!r} with these secure arguments")


def masked_error(error: MCPError, masker: Masker) -> Json:
    """The JSON-RPC error object of `error`, without any secure value."""
    return {**masker.error(error.error.model_dump(mode="json", include={"message", "data"})), "code": error.code}


def _as_error(exception: Exception, masker: Masker) -> Json:
    if isinstance(exception, MCPError):
        return masked_error(exception, masker)
    if isinstance(exception, ValidationError):
        return {"code": INVALID_PARAMS, "message": "Invalid request parameters"}
    logger.error("A call with secure arguments failed", exc_info=exception)
    return {"code": INTERNAL_ERROR, "message": "Internal server error"}
