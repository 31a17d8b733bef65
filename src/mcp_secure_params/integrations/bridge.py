"""What the integrations for agent frameworks share: whose fault a failure is, and what a model gets to see."""

import inspect
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mcp import MCPError
from mcp.types import (
    URL_ELICITATION_REQUIRED,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextResourceContents,
    Tool,
)

from mcp_secure_params.client import CallRefused, SecureClient
from mcp_secure_params.client.bindings import Bindings
from mcp_secure_params.core.errors import HEADER_MISMATCH, INVALID_PARAMS, MISSING_CAPABILITY, Reason

ContextT = TypeVar("ContextT")

Bind = Callable[[ContextT], Bindings | Awaitable[Bindings]]
"""From a framework's run context to the values for one call. It may be async."""

REFUSAL = "Refused: the call has an argument that only the application may set. Use only the tool's listed parameters."
"""All that a model learns of its attempt to set a secure parameter."""

_ABOUT_VALUES = frozenset({INVALID_PARAMS, MISSING_CAPABILITY, HEADER_MISMATCH})


class Bridge(Generic[ContextT]):
    """A client, and the way from a framework's run context to its bindings."""

    def __init__(self, client: SecureClient, bind: Bind[ContextT] | None) -> None:
        if not isinstance(client, SecureClient):
            raise TypeError(f"The client must be a SecureClient, not a {type(client).__name__}")
        if bind is not None and not callable(bind):
            raise TypeError("bind= takes a function of the run context; give fixed values to SecureClient(bind=)")
        self.client = client
        self.bind = bind

    async def tools(self) -> list[Tool]:
        """The tools to offer a model."""
        return [tool for tool in await self.client.all_tools() if _is_for_model(tool)]

    async def call(self, context: ContextT, name: str, arguments: dict[str, Any]) -> CallToolResult:
        """A result for the model, which may be a tool error. What is the application's to handle is raised."""
        bindings = {} if self.bind is None else self.bind(context)
        if inspect.isawaitable(bindings):
            bindings = await bindings
        try:
            with self.client.bound(bindings):
                return await self.client.call_tool(name, arguments)
        except CallRefused as refusal:
            if refusal.reason is not Reason.COLLISION:
                raise
            return _tool_error(REFUSAL)
        except MCPError as error:
            # Many servers report a tool's ordinary failure in this way. The client has masked the message.
            if type(error) is not MCPError or error.code == URL_ELICITATION_REQUIRED:
                raise
            # A server without the extension uses the same codes for the model's mistakes.
            if error.code in _ABOUT_VALUES and self.client.sends_secure_arguments(name):
                raise
            return _tool_error(error.message)


@dataclass(frozen=True, slots=True)
class Media:
    """An image, a sound or a file."""

    mime_type: str
    base64: str

    @property
    def kind(self) -> str:
        return self.mime_type.partition("/")[0]


def parts(result: CallToolResult) -> list[str | Media]:
    """What of a result's content is meant for the model."""
    if not result.content and result.structured_content is not None:
        return [json.dumps(result.structured_content, ensure_ascii=False)]
    audiences = ((block, block.annotations.audience if block.annotations else None) for block in result.content)
    return [_part(block) for block, audience in audiences if audience is None or "assistant" in audience]


def error_text(result: CallToolResult) -> str:
    """A tool error as text, which is never empty: some providers reject an empty message."""
    return "\n".join(part for part in parts(result) if isinstance(part, str)) or "The tool failed."


def _part(block: ContentBlock) -> str | Media:
    if isinstance(block, TextContent):
        return block.text
    if isinstance(block, ResourceLink):
        return block.uri
    if not isinstance(block, EmbeddedResource):
        return Media(block.mime_type, block.data)
    if isinstance(block.resource, TextResourceContents):
        return block.resource.text
    return Media(block.resource.mime_type or "application/octet-stream", block.resource.blob)


def _tool_error(message: str) -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text=message)], is_error=True)


def _is_for_model(tool: Tool) -> bool:
    """MCP Apps lets a server keep a tool for its own page."""
    match tool.meta:
        case {"ui": {"visibility": list(audiences)}}:
            return "model" in audiences
    return True
