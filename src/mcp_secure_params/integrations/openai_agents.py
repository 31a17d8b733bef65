"""Secure tools for the OpenAI Agents SDK."""

from typing import Any, Self

from mcp.types import CallToolResult, GetPromptResult, ListPromptsResult, Tool

from mcp_secure_params.client import SecureClient
from mcp_secure_params.integrations import needs_extra
from mcp_secure_params.integrations.bridge import Bind, Bridge

with needs_extra("openai-agents"):
    from agents import AgentBase, ModelBehaviorError, RunContextWrapper, UserError, default_tool_error_function
    from agents.mcp import MCPServer, MCPToolMetaContext

__all__ = ["SecureMCPServer"]

_CONTEXT_KEY = "mcp-secure-params/run-context"


class SecureMCPServer(MCPServer):
    """The tools of a connected client. At each call, `bind` gets the `RunContextWrapper` and returns the values.

    It also takes the options of `agents.mcp.MCPServer`, such as `require_approval`, but not `tool_meta_resolver`.

    Example:
        ```python
        Agent("support", mcp_servers=[SecureMCPServer(client, bind=lambda run: {"tenant": run.context.tenant})])
        ```
    """

    def __init__(
        self,
        client: SecureClient,
        bind: Bind[RunContextWrapper[Any]] | None = None,
        *,
        name: str | None = None,
        **options: Any,
    ) -> None:
        options.setdefault("failure_error_function", _raise_unless_the_models)
        super().__init__(tool_meta_resolver=_carry_context if bind else None, **options)
        self._bridge: Bridge[Any] = Bridge(client, bind)
        self._name = name

    @property
    def name(self) -> str:
        if self._name is None:
            info = self._bridge.client.server_info
            self._name = info.name if info else "mcp"
        return self._name

    async def connect(self) -> None:
        """Does nothing: the application opens the client."""

    async def cleanup(self) -> None:
        """Does nothing: the application closes the client."""

    async def list_tools(
        self, run_context: RunContextWrapper[Any] | None = None, agent: AgentBase[Any] | None = None
    ) -> list[Tool]:
        return await self._bridge.tools()

    async def call_tool(
        self, tool_name: str, arguments: dict[str, Any] | None, meta: dict[str, Any] | None = None
    ) -> CallToolResult:
        carried = (meta or {}).get(_CONTEXT_KEY)
        context = carried.context if isinstance(carried, _Carried) else None
        if self._bridge.bind and context is None:
            raise UserError("bind= needs a run's context. Outside a run, call the client inside client.bound(...)")
        return await self._bridge.call(context, tool_name, arguments or {})

    async def list_prompts(self) -> ListPromptsResult:
        return await self._bridge.client.list_prompts()

    async def get_prompt(self, name: str, arguments: dict[str, Any] | None = None) -> GetPromptResult:
        return await self._bridge.client.get_prompt(name, arguments)


class _Carried:
    """`call_tool` is not given the run's context, so it rides in `meta`, which the SDK copies and we never send."""

    def __init__(self, context: RunContextWrapper[Any]) -> None:
        self.context = context

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _carry_context(call: MCPToolMetaContext) -> dict[str, Any]:
    return {_CONTEXT_KEY: _Carried(call.run_context)}


def _raise_unless_the_models(context: RunContextWrapper[Any], error: Exception) -> str:
    """The SDK's default would turn a fault in the application's values into a message, and carry on."""
    if isinstance(error, ModelBehaviorError):
        return default_tool_error_function(context, error)
    raise error
