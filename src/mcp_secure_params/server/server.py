"""`SecureServer`: an `MCPServer` whose tools may have secure parameters."""

import inspect
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from mcp.server import MCPServer, Server
from mcp.server.context import ServerMiddleware
from mcp.server.lowlevel.server import LifespanResultT
from mcp.server.mcpserver.tools import Tool
from pydantic.fields import FieldInfo
from starlette.applications import Starlette

from mcp_secure_params.core.admission import OnCollision
from mcp_secure_params.core.limits import DEFAULT_LIMITS, Limits
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.server.function import Function, SecureFunction, signature_of
from mcp_secure_params.server.http import ResponseNotesMiddleware
from mcp_secure_params.server.keys import round_sealer
from mcp_secure_params.server.middleware import Authorize, RequestContext, SecureMiddleware
from mcp_secure_params.server.operations import FunctionOperation
from mcp_secure_params.server.resolvers import Resolvers

being_imported: ContextVar[bool] = ContextVar("being_imported", default=False)
"""Whether `mcp-secure-params serve` is importing the module that is running."""


class _ToolsByName(dict[str, FunctionOperation]):
    """The `ToolFinder` of a server whose tools are all its own."""

    async def called(self, name: str, ctx: RequestContext) -> FunctionOperation | None:
        return self.get(name)

    def listed(self, entry: Json) -> tuple[Json, FunctionOperation | None] | None:
        return entry, self.get(entry["name"])


class SecureServer(MCPServer[LifespanResultT]):
    """An `MCPServer` whose tools may have `Secure[T]` parameters. It takes that class's arguments, and these:

    Args:
        on_collision: What to do when the model's arguments name a secure parameter: `"reject"` the call, or
            `"discard"` that argument and run with the application's value.
        authorize: Decides whether a caller may use its values. It gets the tool's name, the values and the request's
            context, may be async, and must return True for the call to run.
        limits: The largest `secureArguments` and the most input rounds that a call may have.
        tools: As for `MCPServer`. Give a tool that has secure parameters as its bare function.
    """

    def __init__(
        self,
        name: str | None = None,
        *args: Any,
        on_collision: OnCollision = "reject",
        authorize: Authorize | None = None,
        limits: Limits = DEFAULT_LIMITS,
        tools: Iterable[Tool | Function] | None = None,
        middleware: Sequence[ServerMiddleware[Any]] | None = None,
        **options: Any,
    ) -> None:
        given = list(tools or ())
        built = [tool for tool in given if isinstance(tool, Tool)]
        for tool in built:
            _check_resolvers(tool.fn)
        self._tools = _ToolsByName({tool.name: FunctionOperation(tool.name) for tool in built})
        secure = SecureMiddleware(self._tools, round_sealer(name, options), on_collision, authorize, limits)
        super().__init__(name, *args, tools=built, middleware=[secure, *(middleware or ())], **options)
        self.on_collision, self.authorize, self.limits = on_collision, authorize, limits
        self._own_middleware = self.middleware[: self.middleware.index(secure) + 1]
        self._own_handler = self.sdk_server.get_request_handler("tools/call")
        for fn in given:
            if not isinstance(fn, Tool):
                self.add_tool(fn)

    @property
    def sdk_server(self) -> Server[LifespanResultT]:
        """The SDK's low-level server, which dispatches this one's requests."""
        return self._lowlevel_server

    def add_tool(
        self,
        fn: Function,
        name: str | None = None,
        title: str | None = None,
        description: str | None = None,
        *args: Any,
        **options: Any,
    ) -> None:
        """Add a tool, as `MCPServer.add_tool` does. Its `Secure[T]` parameters go into its `secureInputSchema`."""
        function = SecureFunction.of(fn, description)
        if function is None:
            _check_resolvers(fn)
            operation = FunctionOperation(name or fn.__name__)
        else:
            signature = Resolvers(function).rewire(function.signature)
            fn = function.stand_in(fn, signature, function.wire_names, _aliases(signature))
            description = function.description
            built = Tool.from_function(fn, name, structured_output=options.get("structured_output"))
            operation = FunctionOperation(built.name, function, built.parameters, built.output_schema)
        super().add_tool(fn, name, title, description, *args, **options)
        self._tools.setdefault(operation.name, operation)  # the SDK, too, keeps the first of a name

    def remove_tool(self, name: str) -> None:
        super().remove_tool(name)
        self._tools.pop(name, None)

    def runs_in_thread(self, name: str) -> bool:
        """Whether `name` is a sync tool."""
        tool = self._tool_manager.get_tool(name)
        return tool is not None and not tool.is_async

    def self_contained(self, name: str) -> tuple[Tool, SecureFunction | None] | None:
        """The tool `name` and its secure function, if no code but the tool's own would take part in a call of it."""
        tool, operation = self._tool_manager.get_tool(name), self._tools.get(name)
        if tool is None or operation is None or tool.context_kwarg or tool.resolved_params:
            return None
        if tool.output_schema and tool.output_schema.get("type") != "object":
            return None  # the SDK wraps such a result for legacy clients
        if (operation.function and self.authorize) or self._watches_calls():
            return None
        return tool, operation.function

    if not TYPE_CHECKING:  # type checkers keep the overloads of MCPServer.run

        def run(self, *args, **options):
            if being_imported.get():
                raise RuntimeError('To serve this module, put its run() under `if __name__ == "__main__":`')
            super().run(*args, **options)

    def streamable_http_app(self, **options: Any) -> Starlette:
        app = super().streamable_http_app(**options)
        app.add_middleware(ResponseNotesMiddleware)
        return app

    def _watches_calls(self) -> bool:
        """Whether the application has middleware, an extension or a handler that sees each call."""
        server = self._lowlevel_server
        return (
            server.middleware != self._own_middleware
            or bool(server.extensions)
            or server.get_request_handler("tools/call") is not self._own_handler
            or type(self).call_tool is not MCPServer.call_tool
        )


def _check_resolvers(fn: Function) -> None:
    if (signature := signature_of(fn)) is not None:
        Resolvers(None).rewire(signature)


def _aliases(signature: inspect.Signature) -> dict[str, str]:
    """Parameter names by alias. The SDK calls a function that takes `**keywords`, as a stand-in does, by alias."""
    aliases = {}
    for name, parameter in signature.parameters.items():
        for info in (*getattr(parameter.annotation, "__metadata__", ()), parameter.default):
            if isinstance(info, FieldInfo) and info.alias:
                aliases[info.alias] = name
    return aliases
