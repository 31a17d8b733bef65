"""Secure tools for Pydantic AI."""

import base64
from typing import Any

from mcp.types import CallToolResult, Tool
from pydantic_core import SchemaValidator, core_schema

from mcp_secure_params.client import SecureClient
from mcp_secure_params.integrations import needs_extra
from mcp_secure_params.integrations.bridge import REFUSAL, Bind, Bridge, Media, error_text, parts

with needs_extra("pydantic-ai"):
    from pydantic_ai import BinaryContent, ModelRetry, RunContext, ToolDefinition, ToolFailed
    from pydantic_ai.tools import AgentDepsT, ToolAnnotations
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

__all__ = ["SecureToolset"]

# The server judges the arguments.
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))


class SecureToolset(AbstractToolset[AgentDepsT]):
    """The tools of a connected client. At each call, `bind` gets the `RunContext` and returns the values.

    `id` and `max_retries` are as for `MCPToolset`.

    Example:
        ```python
        Agent(model, toolsets=[SecureToolset(client, bind=lambda ctx: {"tenant": ctx.deps.tenant})])
        ```
    """

    def __init__(
        self,
        client: SecureClient,
        bind: Bind[RunContext[AgentDepsT]] | None = None,
        *,
        id: str | None = None,
        max_retries: int | None = None,
    ) -> None:
        self._bridge = Bridge(client, bind)
        self._id = id
        self._max_retries = max_retries

    @property
    def id(self) -> str | None:
        return self._id

    async def get_tools(self, ctx: RunContext[AgentDepsT]) -> dict[str, ToolsetTool[AgentDepsT]]:
        retries = ctx.max_retries if self._max_retries is None else self._max_retries
        return {
            tool.name: ToolsetTool(
                toolset=self, tool_def=_definition(tool), max_retries=retries, args_validator=_ANY_OBJECT
            )
            for tool in await self._bridge.tools()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[AgentDepsT], tool: ToolsetTool[AgentDepsT]
    ) -> Any:
        result = await self._bridge.call(ctx, name, tool_args)
        if not result.is_error:
            return _value(result)
        message = error_text(result)
        # Retries are counted, and an injection that used them up would end the run.
        raise ToolFailed(message) if message == REFUSAL else ModelRetry(message)


def _definition(tool: Tool) -> ToolDefinition:
    hints = tool.annotations
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        parameters_json_schema=tool.input_schema,
        metadata={"meta": tool.meta, "annotations": hints.model_dump(by_alias=True) if hints else None},
        annotations=None
        if hints is None
        else ToolAnnotations(
            read_only=hints.read_only_hint,
            destructive=hints.destructive_hint,
            idempotent=hints.idempotent_hint,
            open_world=hints.open_world_hint,
        ),
    )


def _value(result: CallToolResult) -> Any:
    content, structured = parts(result), result.structured_content
    if structured is not None and all(isinstance(part, str) for part in content):
        # Servers wrap a value that is not an object.
        return structured["result"] if isinstance(structured, dict) and structured.keys() == {"result"} else structured
    values = [part if isinstance(part, str) else _binary(part) for part in content]
    return values[0] if len(values) == 1 else values


def _binary(media: Media) -> BinaryContent:
    return BinaryContent.narrow_type(BinaryContent(base64.b64decode(media.base64), media_type=media.mime_type))
