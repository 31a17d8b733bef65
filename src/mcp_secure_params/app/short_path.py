"""Calls a tool that needs nothing but its arguments, without the SDK's dispatcher.

The dispatcher costs ten times as much as such a tool's validation and conversion, for a session, a context and a span
that nobody would see. Each step here is still the SDK's own, and the reply is the one that the dispatcher would give.
"""

import functools
import logging
from typing import Any

from mcp import MCPError
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.server.mcpserver.tools import Tool
from mcp_types import CORE_RESULT_TYPES, CallToolResult, InputRequiredResult, TextContent
from mcp_types.methods import serialize_server_result, validate_client_request
from opentelemetry import trace
from pydantic import ValidationError
from pydantic_core import from_json

from mcp_secure_params.core.errors import INTERNAL_ERROR
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, Json
from mcp_secure_params.server.function import Handover, current_call
from mcp_secure_params.server.server import SecureServer
from mcp_secure_params.transport.messages import encode
from mcp_secure_params.upstream.eras import MODERN, SERVER_INFO

# The SDK's own logger for failed tools, so that the app's logging settings hold on either path.
logger = logging.getLogger("mcp.server.mcpserver.server")

# A client sends the same `_meta` with each call, so the verdicts on this many, of up to this size, are kept.
KNOWN_METAS, KNOWN_META_BYTES = 256, 2048

_PLAIN_PARAMS = frozenset({"name", "arguments", "_meta", SECURE_ARGUMENTS})
_NO_CONTEXT: Any = None


class ShortPath:
    """The short path into one server. Make it once the lifespan has begun, which may set up tracing."""

    def __init__(self, server: SecureServer[Any]) -> None:
        self._server = server
        self._server_info = server.sdk_server.server_info_stamp
        self._is_traced = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)

    async def call(self, params: Json, arguments: Json, handover: Handover, version: str) -> Json | None:
        """The result of a `tools/call`, or None if the call needs the dispatcher. Raises a refusal or an MCPError."""
        found = None if self._is_traced else self._server.self_contained(params["name"])
        if found is None or not _is_plain(params, version):
            return None
        tool, function = found
        token = current_call.set(handover.call_of(function))
        try:
            result = _wire_form(await _run(tool, arguments), version)
        finally:
            current_call.reset(token)
        if version == MODERN and (meta := result.setdefault("_meta", {})).get(SERVER_INFO) is None:
            meta[SERVER_INFO] = self._server_info
        return result


def _is_plain(params: Json, version: str) -> bool:
    """Whether the request is no later round of a call, and its `_meta` is well formed. The proxy checked the rest."""
    meta = encode(params.get("_meta", {}))
    is_valid = _is_valid_meta if len(meta) > KNOWN_META_BYTES else _is_known_valid_meta
    return _PLAIN_PARAMS.issuperset(params) and is_valid(meta, version)


def _is_valid_meta(meta: bytes, version: str) -> bool:
    try:
        validate_client_request("tools/call", version, {"name": "", "_meta": from_json(meta)})
    except ValueError:
        return False
    return True


_is_known_valid_meta = functools.lru_cache(KNOWN_METAS)(_is_valid_meta)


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
    if version == MODERN and isinstance(result, CallToolResult) and all(map(_is_bare_text, result.content)):
        return dumped  # it has no field that the latest version lacks
    try:
        return serialize_server_result("tools/call", version, dumped)
    except ValidationError:
        logger.exception("A tool returned an invalid result")
    raise MCPError(INTERNAL_ERROR, "Handler returned an invalid result")


def _is_bare_text(block: object) -> bool:
    return type(block) is TextContent and block.annotations is None and type(block.text) is str
