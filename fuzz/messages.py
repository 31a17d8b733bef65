"""Sound messages of both eras, for the relay's target to change."""

from fuzz.choices import words_in

META = "io.modelcontextprotocol/"
EXTENSIONS = {META + "secure-params": {}, META + "tasks": {}}
CAPABILITIES = {"extensions": EXTENSIONS, "elicitation": {}, "roots": {}, "tasks": {}}
ENVELOPE = {
    META + "protocolVersion": "2026-07-28",
    META + "clientCapabilities": CAPABILITIES,
    META + "logLevel": "info",
}


def _message(method, **params):
    id = {} if method.startswith("notifications/") else {"id": 1}
    return {"jsonrpc": "2.0", **id, "method": method, "params": params}


_INFO = {"name": "peer", "version": "1"}
_CALL = {
    "name": "query",
    "arguments": {"sql": "a"},
    "secureArguments": {"tenant": "acme"},
    "_meta": {"progressToken": 1},
}
_TASK = {"taskId": "t", "status": "working", "statusMessage": "acme"}
_RELATED = {META + "related-task": {"taskId": "t"}}
_QUESTION = {"method": "elicitation/create", "params": {"mode": "url", "message": "secret-key"}}
_CONTENT = [{"type": "text", "text": "secret-key"}, {"type": "image", "mimeType": "a/b", "data": "c2VjcmV0LWtleQ=="}]
_OFFERS = {"tools": {"listChanged": True}, "resources": {"subscribe": True}, "extensions": EXTENSIONS, "tasks": {}}
_TEXT = {"type": "string"}
_TOOL = {
    "name": "query",
    "inputSchema": {"properties": {"sql": _TEXT, "key": _TEXT, "tenant": {**_TEXT, "x-mcp-header": "Tenant"}}},
    "outputSchema": {"type": "object"},
}

INITIALIZE = _message("initialize", protocolVersion="2025-11-25", capabilities=CAPABILITIES, clientInfo=_INFO)
ERROR = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32002, "message": "secret-key", "data": {"reason": "acme"}}}
FROM_CLIENT = [
    *[_message("tools/call", **_CALL)] * 4,
    _message("tools/call", **_CALL, task={"ttl": 1}),
    _message("tools/call", **_CALL, requestState="s", inputResponses={"1": {"action": "accept"}}),
    _message("tools/list", cursor="c"),
    *(_message(f"tasks/{verb}", taskId="t") for verb in ("get", "update", "cancel", "result", "list")),
    *(_message(f"resources/{verb}", uri="a://b") for verb in ("read", "subscribe", "unsubscribe")),
    _message("subscriptions/listen", notifications={"toolsListChanged": True, "resourceSubscriptions": ["a://b"]}),
    _message("subscriptions/listen", notifications={"taskIds": ["t"]}),
    _message("logging/setLevel", level="info"),
    *map(_message, ("ping", "server/discover", "notifications/initialized", "notifications/roots/list_changed")),
    _message("notifications/cancelled", requestId=1, reason="a"),
    {"jsonrpc": "2.0", "result": {"action": "accept", "_meta": _RELATED}},
    INITIALIZE,
]
FROM_SERVER = [
    _message("notifications/progress", progressToken=1, progress=1, message="secret-key"),
    _message("notifications/message", level="error", data={"a": "acme"}, _meta=_RELATED),
    _message("notifications/resources/updated", uri="a://b", _meta={META + "subscriptionId": 1}),
    _message("notifications/resources/updated", uri="a://b"),
    _message("notifications/tasks/status", **_TASK, result={"content": _CONTENT}),
    _message("notifications/cancelled", requestId=1),
    _message(_QUESTION["method"], **_QUESTION["params"]),
    *map(_message, ("notifications/tools/list_changed", "roots/list", "ping")),
]
SETUP = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": _OFFERS, "serverInfo": _INFO},
    "server/discover": {
        "supportedVersions": ["2026-07-28"],
        "capabilities": _OFFERS,
        "_meta": {META + "serverInfo": {}},
    },
    "tools/list": {"tools": [_TOOL]},
}
RESULTS = [
    {"resultType": "complete", "content": _CONTENT, "structuredContent": {"a": "secret-key"}, "isError": False},
    {"resultType": "input_required", "inputRequests": {"1": _QUESTION}, "requestState": "s"},
    {"resultType": "task", **_TASK, "result": {"content": _CONTENT}, "inputRequests": {"1": _QUESTION}},
    {"task": _TASK, "_meta": _RELATED},
    {"tasks": [_TASK], "nextCursor": None},
]
WORDS = words_in(ENVELOPE, ERROR, FROM_CLIENT, FROM_SERVER, SETUP, RESULTS)
