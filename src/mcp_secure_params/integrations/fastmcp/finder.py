"""Finds the secure function behind a FastMCP tool, however that was mounted, renamed or versioned."""

import functools
import logging

import msgspec
from fastmcp import FastMCP
from fastmcp.server.context import Context as FastMCPContext
from fastmcp.server.dependencies import extract_version_spec
from fastmcp.tools import Tool
from fastmcp.utilities.versions import VersionSpec
from mcp.server.mcpserver.exceptions import InvalidSignature

from mcp_secure_params.core.protocol import Json
from mcp_secure_params.integrations.fastmcp.tool import TICKET_PREFIX, TicketedTool, current_state
from mcp_secure_params.server.middleware import RequestContext
from mcp_secure_params.server.operations import FunctionOperation

logger = logging.getLogger("mcp_secure_params.server")

# Each name under which a secure tool is served takes one or two. Past this, a call compiles its schemas again.
MAX_COMPILED = 4096


class TicketFinder:
    """The `ToolFinder` of a FastMCP server. It knows a secure tool by the ticket in its schema."""

    def __init__(self, server: FastMCP[object]) -> None:
        self._server = server

    async def called(self, name: str, ctx: RequestContext) -> FunctionOperation | None:
        if (found := await self._find(name, extract_version_spec(dict(ctx.meta or {})))) is None:
            return None
        if (tool := TicketedTool.behind(found.parameters)) is None:
            return _ordinary(name)
        operation = _compile(tool, name, msgspec.json.encode([found.parameters, found.output_schema]))
        if operation and (state := current_state.get()):
            state.tool = tool
        return operation

    def listed(self, entry: Json) -> tuple[Json, FunctionOperation | None] | None:
        schema = entry["inputSchema"]
        properties = schema.get("properties", {})
        public = {name: each for name, each in properties.items() if not name.startswith(TICKET_PREFIX)}
        if len(public) == len(properties):
            return entry, None
        # A list that another version of the program left in a shared cache has tickets that nobody here knows.
        tool = TicketedTool.behind(schema)
        operation = _compile(tool, entry["name"], msgspec.json.encode([schema, None])) if tool else None
        return ({**entry, "inputSchema": {**schema, "properties": public}}, operation) if operation else None

    async def _find(self, name: str, version: str | None) -> Tool | None:
        async with FastMCPContext(fastmcp=self._server):
            return await self._server.get_tool(name, VersionSpec(eq=version) if version else None)


_ordinary = functools.lru_cache(MAX_COMPILED)(FunctionOperation)


@functools.lru_cache(MAX_COMPILED)
def _compile(tool: TicketedTool, name: str, schemas: bytes) -> FunctionOperation | None:
    try:
        return FunctionOperation(name, tool.function, *msgspec.json.decode(schemas))
    except InvalidSignature as error:  # a transform gave an argument a secure parameter's name
        logger.warning("%s", error)
        return None
