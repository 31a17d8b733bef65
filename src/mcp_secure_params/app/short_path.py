"""Calls a tool that needs nothing but its arguments, without the SDK's dispatcher.

The dispatcher costs ten times as much as such a tool's validation and conversion, for a session, a context and a span
that nobody would see. Each step here is still the SDK's own, and the reply is the one that the dispatcher would give.
"""

import logging
from typing import Any

from mcp import MCPError
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.server.mcpserver.tools import Tool
from mcp_types import CORE_RESULT_TYPES, CallToolResult, InputRequiredResult, TextContent
from mcp_types.methods import serialize_server_result, validate_client_request
from pydantic import ValidationError

from mcp_secure_params.core.errors import INTERNAL_ERROR
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, Json, object_at
from mcp_secure_params.server.function import Handover, current_call
from mcp_secure_params.server.server import SecureServer
from mcp_secure_params.upstream.eras import MODERN, SERVER_INFO

# The SDK's own logger for failed tools, so that the app's logging settings hold on either path.
logger = logging.getLogger("mcp.server.mcpserver.server")

_PLAIN_PARAMS = frozenset({"name", "arguments", "_meta", SECURE_ARGUMENTS})
_NO_CONTEXT: Any = None


async def call_directly(server: SecureServer[Any], params: Json, handover: Handover, version: str) -> Json | None:
    """The result of a `tools/call`, or None if the call needs the dispatcher. Raises a refusal or an MCPError."""
    found = server.self_contained(params["name"])
    if found is None or not _is_plain(params, version):
        return None
    tool, function = found
    token = current_call.set(handover.call_of(function))
    try:
        result = await _run(tool, params.get("arguments") or {})
    finally:
        current_call.reset(token)
    wire = _wire_form(result, version)
    if version == MODERN and object_at(wire, "_meta").get(SERVER_INFO) is None:
        wire["_meta"] = {**object_at(wire, "_meta"), SERVER_INFO: server.sdk_server.server_info_stamp}
    return wire


def _is_plain(params: Json, version: str) -> bool:
    """Whether the request is well formed, and is no later round of a call."""
    try:
        validate_client_request("tools/call", version, params)
    except ValidationError:
        return False
    return _PLAIN_PARAMS.issuperset(params)


async def _run(tool: Tool, arguments: Json) -> CallToolResult | InputRequiredResult:
    try:
        return await tool.run(arguments, _NO_CONTEXT, convert_result=True)
    except UnexpectedToolError as error:
        logger.exception("Tool %r raised an unexpected exception", tool.name)
        text = str(error)
    except ToolError as error:
        logger.info("Tool %r failed: %r", tool.name, str(error))
        text = str(error)
    return CallToolResult(content=[TextContent(type="text", text=text)], is_error=True)


def _wire_form(result: CallToolResult | InputRequiredResult, version: str) -> Json:
    """`result` with only the fields that this version of MCP has."""
    dumped = result.model_dump(by_alias=True, mode="json", exclude_none=True)
    if version == MODERN and result.result_type not in CORE_RESULT_TYPES:
        return dumped  # its shape is some extension's business
    try:
        return serialize_server_result("tools/call", version, dumped)
    except ValidationError:
        logger.exception("A tool returned an invalid result")
    raise MCPError(INTERNAL_ERROR, "Handler returned an invalid result")
