"""Secure tools for LangChain and LangGraph."""

from typing import Any, NoReturn

from pydantic import PrivateAttr

from mcp_secure_params.client import SecureClient
from mcp_secure_params.integrations import needs_extra
from mcp_secure_params.integrations.bridge import Bind, Bridge, Media, error_text, parts

with needs_extra("langchain"):
    from langchain_core.tools import BaseTool, ToolException
    from langgraph.runtime import Runtime, get_runtime

__all__ = ["load_tools"]


async def load_tools(client: SecureClient, bind: Bind[Runtime[Any]] | None = None) -> list[BaseTool]:
    """The tools of a connected client. At each call, `bind` gets the graph's `Runtime` and returns the values.

    Example:
        ```python
        tools = await load_tools(client, bind=lambda runtime: {"tenant": runtime.context.tenant})
        ```
    """
    bridge = Bridge(client, bind)
    tools: list[BaseTool] = []
    for listed in await bridge.tools():
        tool = _Tool(
            name=listed.name,
            description=listed.description or "",
            args_schema={"properties": {}, **listed.input_schema},
            metadata=listed.annotations.model_dump(exclude_none=True) if listed.annotations else None,
            response_format="content_and_artifact",
            handle_tool_error=True,
        )
        tool._bridge, tool._listed_name = bridge, listed.name
        tools.append(tool)
    return tools


class _Tool(BaseTool):
    """Not a `StructuredTool`, which would take arguments named `config` or `run_manager` for its own."""

    _bridge: Bridge[Any] = PrivateAttr()
    _listed_name: str = PrivateAttr()  # the application may rename the tool

    def _run(self, /, **arguments: Any) -> NoReturn:
        raise NotImplementedError("MCP tools are async: run the agent with ainvoke() or astream()")

    async def _arun(self, /, **arguments: Any) -> tuple[list[dict[str, str]], dict[str, Any] | None]:
        bridge = self._bridge
        result = await bridge.call(get_runtime() if bridge.bind else None, self._listed_name, arguments)
        if result.is_error:
            raise ToolException(error_text(result))
        structured = result.structured_content
        return list(map(_block, parts(result))), None if structured is None else {"structured_content": structured}


def _block(part: str | Media) -> dict[str, str]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind = part.kind if part.kind in ("image", "audio", "video") else "file"
    return {"type": kind, "base64": part.base64, "mime_type": part.mime_type}
