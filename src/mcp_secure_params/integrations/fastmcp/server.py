"""`SecureFastMCP`: the middleware of `SecureServer`, fitted into FastMCP."""

import functools
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from fastmcp import FastMCP
from fastmcp.decorators import get_fastmcp_meta
from fastmcp.server.dependencies import get_server
from fastmcp.server.extensions import ServerExtension
from fastmcp.server.http import StarletteWithLifespan
from fastmcp.tools import Tool
from fastmcp.tools.function_tool import ToolMeta
from fastmcp.utilities.tasks import TASKS_EXTENSION_ID
from fastmcp.utilities.versions import VersionSpec
from mcp.server import Server
from mcp.server.context import CallNext, HandlerResult

from mcp_secure_params.core.admission import OnCollision
from mcp_secure_params.core.limits import DEFAULT_LIMITS, Limits
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS
from mcp_secure_params.core.sealing import KEY_VARIABLE, Sealer
from mcp_secure_params.integrations.fastmcp.finder import TicketFinder
from mcp_secure_params.integrations.fastmcp.tool import CallState, TicketedTool, current_state
from mcp_secure_params.server.function import Function, SecureFunction
from mcp_secure_params.server.http import ResponseNotesMiddleware
from mcp_secure_params.server.keys import round_sealer
from mcp_secure_params.server.middleware import Authorize, RequestContext, SecureMiddleware, check_authorized


class SecureFastMCP(FastMCP[Any]):
    """A `FastMCP` server whose tools may have `Secure[T]` parameters.

    It takes that class's arguments, and `on_collision`, `authorize` and `limits` as `SecureServer` does.
    """

    def __init__(
        self,
        name: str | None = None,
        *args: Any,
        on_collision: OnCollision = "reject",
        authorize: Authorize | None = None,
        limits: Limits = DEFAULT_LIMITS,
        tools: Iterable[Tool | Function] | None = None,
        lifespan: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        self._secure = SecureMiddleware(
            TicketFinder(self), round_sealer(name, options), on_collision, authorize, limits
        )
        self._authorize = authorize
        self._shares_key = KEY_VARIABLE in os.environ
        self._ticket_sealer = Sealer(os.environ.get(KEY_VARIABLE))
        self._task_seconds = limits.task_seconds
        self._ticketed: WeakSet[TicketedTool] = WeakSet()
        self._has_shared_queue = False
        super().__init__(name, *args, lifespan=functools.partial(self._checked_lifespan, lifespan), **options)
        # FastMCP's own middleware never sees `secureArguments`, and this is the only way to the SDK's.
        chain = self.sdk_server.middleware
        chain[:] = [self._hide_values, *chain, self._admit]
        for tool in tools or ():
            self.add_tool(tool)

    @property
    def sdk_server(self) -> Server[Any]:
        """What to give a `SecureClient`, to call this server in process."""
        return self._mcp_server

    def add_tool(self, tool: Tool | Function) -> Tool:
        if not isinstance(tool, Tool):
            tool = self._secured(tool, get_fastmcp_meta(tool) or ToolMeta())
        return super().add_tool(tool)

    if not TYPE_CHECKING:  # type checkers keep the overloads of FastMCP.tool

        def tool(self, name_or_fn=None, **options):
            """Register a tool, as `FastMCP.tool` does. Its `Secure[T]` parameters go into its `secureInputSchema`."""
            if isinstance(name_or_fn, str) and options.get("name") is None:
                return functools.partial(self.tool, **{**options, "name": name_or_fn})
            if name_or_fn is None:
                return functools.partial(self.tool, **options)
            if not callable(name_or_fn) or SecureFunction.of(name_or_fn) is None:
                return super().tool(name_or_fn, **options)
            if options.get("task") is None:
                options["task"] = self._support_tasks_by_default
            if options.get("app") is False:
                del options["app"]
            self.add_tool(self._secured(name_or_fn, ToolMeta(**options)))
            return name_or_fn

    async def get_tool(self, name: str, version: VersionSpec | None = None) -> Tool | None:
        found = await super().get_tool(name, version)
        # A mount bypasses this server's SDK middleware, and a cache further out may answer before its other kind.
        # So `authorize` goes to the outermost server when that looks the tool up.
        state = current_state.get()
        if found and self._authorize and state and state.server is not self:
            state.mounted[self, TicketedTool.behind(found.parameters)] = (self._authorize, name)
        return found

    def add_extension(self, extension: ServerExtension) -> None:
        super().add_extension(extension)
        if extension.identifier == TASKS_EXTENSION_ID:
            url = getattr(getattr(extension, "docket_settings", None), "url", "")
            self._has_shared_queue = not url.startswith("memory://")

    def http_app(self, *args: Any, **options: Any) -> StarletteWithLifespan:
        app = super().http_app(*args, **options)
        app.add_middleware(ResponseNotesMiddleware)
        return app

    def _secured(self, fn: Function, options: ToolMeta) -> Function:
        if (function := SecureFunction.of(fn, options.description)) is None:
            return fn
        tool = TicketedTool(fn, function, options, self._ticket_sealer, self._task_seconds)
        self._ticketed.add(tool)
        return tool.fn

    async def _hide_values(self, ctx: RequestContext, call_next: CallNext) -> HandlerResult:
        """Outermost, because FastMCP shows the raw params of a refused call to its middleware, which may log them."""
        if ctx.method != "tools/call":
            return await call_next(ctx)
        params = ctx.params = dict(ctx.params or {})
        token = current_state.set(CallState(self, params.pop(SECURE_ARGUMENTS, None)))
        try:
            return await call_next(ctx)
        finally:
            current_state.reset(token)

    async def _admit(self, ctx: RequestContext, call_next: CallNext) -> HandlerResult:
        state = current_state.get()
        if ctx.method != "tools/call" or state is None:
            return await self._secure(ctx, call_next)

        async def with_ticket(ctx: RequestContext) -> HandlerResult:
            if state.tool is None:
                return await call_next(ctx)
            call = state.tool.function.call()
            for (_, tool), (authorize, name) in reversed(list(state.mounted.items())):
                if tool is state.tool:
                    await check_authorized(authorize, name, call, ctx)
            state.ticket = state.tool.ticket(call, ctx)
            params = ctx.params or {}
            arguments = {**(params.get("arguments") or {}), state.tool.ticket_name: state.ticket}
            result = await call_next(replace(ctx, params={**params, "arguments": arguments}))
            if state.refusal:
                raise state.refusal
            return result

        return await self._secure(ctx, with_ticket, state.values)

    @asynccontextmanager
    async def _checked_lifespan(self, lifespan: Callable[[Any], Any] | None, server: Any) -> AsyncIterator[Any]:
        await self._refuse_unsafe_start()
        async with lifespan(server) if lifespan else nullcontext({}) as state:
            yield state

    async def _refuse_unsafe_start(self) -> None:
        root: FastMCP[Any] = self
        with suppress(RuntimeError):
            root = get_server()  # set by now if this server is mounted, or is started from inside another
        if not isinstance(root, SecureFastMCP):
            served = await root.list_tools(run_middleware=False) if self._ticketed else ()
            if any(TicketedTool.behind(tool.parameters) in self._ticketed for tool in served):
                raise RuntimeError(
                    f"{self.name!r} has tools with secure parameters, and is mounted in {root.name!r}, which would "
                    f"not check them. Make {root.name!r} a SecureFastMCP."
                )
            root = self
        in_tasks = sorted(tool.rules.name for tool in self._ticketed if tool.tasks)
        if in_tasks and root._has_shared_queue and not self._shares_key:
            raise RuntimeError(
                f"The tool {in_tasks[0]!r} has secure parameters and runs as a task on a shared queue, where another "
                f"process could not decrypt them. Set {KEY_VARIABLE} to one secret for every server and worker."
            )
