"""Secure tools for LlamaIndex."""

import time
from typing import Any, NoReturn, cast

from mcp.types import Tool

from mcp_secure_params.client import SecureClient
from mcp_secure_params.integrations import needs_extra
from mcp_secure_params.integrations.bridge import Bind, Bridge, Media, error_text, parts

with needs_extra("llamaindex"):
    from llama_index.core.llms import AudioBlock, DocumentBlock, ImageBlock, TextBlock
    from llama_index.core.tools import FunctionTool, ToolMetadata, ToolOutput
    from llama_index.tools.mcp import McpToolSpec  # type: ignore[import-untyped]
    from workflows import Context
    from workflows.runtime.types.results import StepWorkerFailed, WaitingForEvent

__all__ = ["load_tools"]

# An agent passes its Context among the model's arguments, so the name must be one that no tool has.
_CONTEXT = "mcp_secure_params_context"


async def load_tools(client: SecureClient, bind: Bind[Context] | None = None) -> list[FunctionTool]:
    """The tools of a connected client. At each call, `bind` gets the workflow's `Context` and returns the values.

    A `Context` is saved along with its store, so it is often better to leave `bind` out and bind around the run.

    Example:
        ```python
        agent = FunctionAgent(llm=llm, tools=await load_tools(client))
        with client.bound({"tenant": user.tenant}):
            await agent.run(question)
        ```
    """
    bridge = Bridge(client, bind)
    return [_Tool(listed, bridge) for listed in await bridge.tools()]


class _Tool(FunctionTool):
    def __init__(self, listed: Tool, bridge: Bridge[Any]) -> None:
        converter = McpToolSpec(cast(Any, bridge.client))
        model = converter.create_model_from_json_schema(listed.input_schema, model_name=f"{listed.name}_Schema")
        super().__init__(async_fn=self.acall, metadata=ToolMetadata(listed.description or "", listed.name, model))
        self.requires_context, self.ctx_param_name = True, _CONTEXT
        self._bridge, self._listed_name = bridge, listed.name

    def call(self, *args: Any, **arguments: Any) -> NoReturn:
        raise NotImplementedError("MCP tools are async: use acall(), or await the agent's run")

    async def acall(self, /, **arguments: Any) -> ToolOutput:  # type: ignore[override]
        context = arguments.pop(_CONTEXT, None)
        in_workflow = isinstance(context, Context)
        if self._bridge.bind and not in_workflow:
            raise ValueError("bind= needs a workflow's Context. Outside an agent, use client.bound(...) instead")
        try:
            result = await self._bridge.call(context, self._listed_name, arguments)
        except Exception as error:
            if in_workflow and not isinstance(error, WaitingForEvent):
                raise _EndTheRun(error) from None
            raise
        return ToolOutput(
            tool_name=self.metadata.get_name(),
            blocks=[_block(part) for part in ([error_text(result)] if result.is_error else parts(result))],
            raw_input={"args": (), "kwargs": arguments},
            raw_output=result,
            is_error=result.is_error,
        )


class _EndTheRun(WaitingForEvent[Any]):
    """Makes the run raise `error`.

    An agent hands the model the text of every exception but this kind, whose `add` becomes the step's outcome.
    """

    def __init__(self, error: Exception) -> None:
        Exception.__init__(self, f"The run ends with a {type(error).__name__}")
        self.add = cast(Any, StepWorkerFailed(exception=error, failed_at=time.time()))


def _block(part: str | Media) -> TextBlock | ImageBlock | AudioBlock | DocumentBlock:
    if isinstance(part, str):
        return TextBlock(text=part)
    data = part.base64.encode()
    if part.kind == "image":
        return ImageBlock(image=data, image_mimetype=part.mime_type)
    if part.kind == "audio":
        return AudioBlock(audio=data, format=part.mime_type.partition("/")[2])
    return DocumentBlock(data=data, document_mimetype=part.mime_type)
