"""What differs between modern messages (MCP 2026-07-28) and legacy ones, and how to turn each into the other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mcp_secure_params.core.errors import INVALID_PARAMS
from mcp_secure_params.core.headers import encode_header
from mcp_secure_params.core.protocol import TASKS, Json, object_at, without

MODERN = "2026-07-28"
LEGACY = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

OUR_INFO = {"name": "mcp-secure-params", "version": "1"}
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

# The param that a modern HTTP request repeats in its Mcp-Name header.
NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
MAY_ASK_FOR_INPUT = frozenset(NAMED_BY)
NAMED_BY |= dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")

# What a server may ask of a client, and the capability that the client must have declared.
QUESTIONS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}

_ENVELOPE = (VERSION, CAPABILITIES, CLIENT_INFO, LOG_LEVEL)
_CACHEABLE = frozenset({"tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read"})
_LEGACY_RESOURCE_NOT_FOUND = -32002


@dataclass(frozen=True, slots=True)
class Introduction:
    """How a client introduces itself: once if it is a legacy client, or else with each request."""

    version: str = MODERN
    capabilities: Json = field(default_factory=dict)
    info: Any = field(default_factory=OUR_INFO.copy)
    params: Json = field(default_factory=dict)
    """Anything else that its `initialize` had."""

    @property
    def takes_questions(self) -> bool:
        return not self.capabilities.keys().isdisjoint(QUESTIONS.values())


def modern_introduction(meta: Json) -> Introduction:
    return Introduction(MODERN, object_at(meta, CAPABILITIES), object_at(meta, CLIENT_INFO) or OUR_INFO)


def with_meta(body: Mapping[str, Any], added: Json) -> Json:
    return {**body, "_meta": object_at(body, "_meta") | added}


def without_meta(body: Json, *keys: str) -> Json:
    meta = without(object_at(body, "_meta"), *keys)
    return {**body, "_meta": meta} if meta else without(body, "_meta")


def without_tasks(capabilities: Json) -> Json:
    """The two eras' tasks are different protocols, so neither is offered across the divide."""
    kept = without(capabilities, "tasks", "extensions")
    extensions = without(object_at(capabilities, "extensions"), TASKS)
    return {**kept, "extensions": extensions} if extensions else kept


def modern_params(params: Json, introduction: Introduction, log_level: str | None = None) -> Json:
    envelope = {VERSION: MODERN, CAPABILITIES: without_tasks(introduction.capabilities), CLIENT_INFO: introduction.info}
    return with_meta(without(params, "task"), envelope | {LOG_LEVEL: log_level} if log_level else envelope)


def modern_headers(method: str, params: Json, mirrored: Mapping[str, str] | None = None) -> dict[str, str]:
    """What a modern HTTP request repeats of its body. `mirrored` has its `Mcp-Param-*` headers."""
    headers = {"mcp-protocol-version": MODERN, "mcp-method": method}
    if method in NAMED_BY and isinstance(name := params.get(NAMED_BY[method]), str):
        headers["mcp-name"] = encode_header(name)
    return {**headers, **mirrored} if mirrored else headers


def legacy_params(params: Json) -> Json:
    return without_meta(without(params, "task"), *_ENVELOPE)


def modern_response(response: Json, method: str, server_info: Json) -> Json:
    """A legacy server's response, for a modern client."""
    if object_at(response, "error").get("code") == _LEGACY_RESOURCE_NOT_FOUND:
        return {**response, "error": {**response["error"], "code": INVALID_PARAMS}}
    if not isinstance(result := response.get("result"), dict):
        return response
    hints = {"ttlMs": 0, "cacheScope": "private"} if method in _CACHEABLE else {}
    return {**response, "result": with_meta({**hints, **result, "resultType": "complete"}, {SERVER_INFO: server_info})}


def legacy_response(response: Json, method: str) -> Json:
    """A modern server's response, for a legacy client."""
    if not isinstance(result := response.get("result"), dict):
        return response
    result = without_meta(without(result, "resultType", "ttlMs", "cacheScope"), SERVER_INFO)
    # Legacy clients reject structured output that is not an object. The content says the same as text.
    if method == "tools/call" and not isinstance(result.get("structuredContent", {}), dict):
        del result["structuredContent"]
    return {**response, "result": result}


def legacy_tool(listed: Json) -> Json:
    """A modern server's tool, for a legacy client."""
    fits = object_at(listed, "outputSchema").get("type") == "object"
    return listed if fits or "outputSchema" not in listed else without(listed, "outputSchema")
