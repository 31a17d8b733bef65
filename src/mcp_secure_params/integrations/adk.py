"""Secure tools for Google's Agent Development Kit."""

import logging
from collections.abc import Callable
from typing import Any, cast

from mcp.types import Tool

from mcp_secure_params.client import SecureClient
from mcp_secure_params.core.names import quote
from mcp_secure_params.integrations import needs_extra
from mcp_secure_params.integrations.bridge import Bind, Bridge

with needs_extra("adk"):
    from google.adk.agents.readonly_context import ReadonlyContext
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.base_toolset import BaseToolset
    from google.adk.tools.mcp_tool.mcp_tool import McpTool
    from google.adk.tools.tool_context import ToolContext

__all__ = ["SecureToolset"]

logger = logging.getLogger(__name__)

_CLEARED: dict[str, Any] = {}


class SecureToolset(BaseToolset):
    """The tools of a connected client. At each call, `bind` gets the `ToolContext` and returns the values.

    `require_confirmation`, `tool_filter` and `tool_name_prefix` are as for `McpToolset`.

    Example:
        ```python
        LlmAgent(..., tools=[SecureToolset(client, bind=lambda context: {"tenant": context.state["temp:tenant"]})])
        ```
    """

    def __init__(
        self,
        client: SecureClient,
        bind: Bind[ToolContext] | None = None,
        *,
        require_confirmation: bool | Callable[..., bool] = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._bridge = Bridge(client, bind)
        self._require_confirmation = require_confirmation

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        tools: list[BaseTool] = []
        # A stable order keeps the model's context cache warm.
        for listed in sorted(await self._bridge.tools(), key=lambda tool: tool.name):
            try:
                tools.append(_Tool(listed, self._bridge, self._require_confirmation))
            except ValueError:
                logger.warning("Dropping the tool %s: ADK keeps that name for itself", quote(listed.name))
        return [tool for tool in tools if self._is_tool_selected(tool, readonly_context)]


class _Tool(McpTool):
    """ADK's own tool declares itself and asks for confirmation; only the call is ours."""

    def __init__(self, listed: Tool, bridge: Bridge[ToolContext], confirm: bool | Callable[..., bool]) -> None:
        super().__init__(mcp_tool=listed, mcp_session_manager=cast(Any, None), require_confirmation=confirm)
        self._bridge = bridge

    async def _run_async_impl(self, **_: Any) -> dict[str, Any]:
        return _CLEARED  # ADK would hand the model the text of any exception raised here

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        held = await super().run_async(args=args, tool_context=tool_context)
        if held is not _CLEARED:
            return held
        result = await self._bridge.call(tool_context, self.raw_mcp_tool.name, args)
        return result.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta", "result_type"})
