"""The checks of a request's envelope, which come before all others."""

from collections.abc import Mapping

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.headers import decode_header
from mcp_secure_params.core.names import ProtocolKeys, quote
from mcp_secure_params.core.protocol import Json, object_at, without
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.task_ids import RELATED_TASK
from mcp_secure_params.transport.messages import Message
from mcp_secure_params.upstream.eras import (
    CAPABILITIES,
    CLIENT_INFO,
    LEGACY,
    LOG_LEVEL,
    LOG_LEVELS,
    MODERN,
    NAMED_BY,
    VERSION,
    Introduction,
)

MESSAGE_KEYS = ProtocolKeys(["jsonrpc", "id", "method", "params", "result", "error"])
_PARAMS_KEYS = ProtocolKeys(["_meta", "name", "arguments", "secureArguments", "requestState", "inputResponses"])
_META_KEYS = ProtocolKeys([VERSION, CAPABILITIES, CLIENT_INFO, LOG_LEVEL, RELATED_TASK, "progressToken"])

_LEGACY_ONLY = frozenset(
    {
        "initialize",
        "ping",
        "logging/setLevel",
        "resources/subscribe",
        "resources/unsubscribe",
        "tasks/list",
        "tasks/result",
    }
)
_MODERN_ONLY = frozenset({"server/discover", "subscriptions/listen", "tasks/update"})


def is_modern(message: Message) -> bool:
    return message.get("method") == "server/discover" or VERSION in object_at(object_at(message, "params"), "_meta")


def check_envelope(request: Request) -> None:
    """Refuse a malformed request, and note the capabilities of a sound one."""
    MESSAGE_KEYS.check(request.message)
    _PARAMS_KEYS.check(request.params)
    meta = request.params.get("_meta")
    if meta is not None:
        if type(meta) is not dict:
            raise Refusal(Reason.MALFORMED, "_meta must be an object")
        _META_KEYS.check(meta)
    if request.session:
        request.capabilities = request.session.introduction.capabilities
        foreign = _MODERN_ONLY
    else:
        request.capabilities = _check_modern(request, meta or {})
        foreign = _LEGACY_ONLY
    if request.method in foreign or request.method.startswith("notifications/"):
        raise Refusal(Reason.CLOSED_METHOD, f"This version of MCP has no request {quote(request.method)}")


def introduction_in(params: Json) -> Introduction:
    """What an `initialize` says. A version that we do not know is answered with our latest."""
    version = params.get("protocolVersion")
    info = object_at(params, "clientInfo") or {"name": "unnamed", "version": "0"}
    rest = without(params, "protocolVersion", "capabilities", "clientInfo")
    return Introduction(version if version in LEGACY else LEGACY[-1], object_at(params, "capabilities"), info, rest)


def _check_modern(request: Request, meta: Json) -> Json:
    version, capabilities = meta.get(VERSION), meta.get(CAPABILITIES)
    if type(version) is not str or type(capabilities) is not dict:
        raise Refusal(Reason.MALFORMED, f"Send initialize first, or put {VERSION} and {CAPABILITIES} in _meta")
    if request.headers is not None:
        _check_headers(request, request.headers, version)
    if version != MODERN:
        versions = {"supported": [MODERN], "requested": version}
        raise Refusal(Reason.UNSUPPORTED_VERSION, "Unsupported protocol version", versions)
    if meta.get(LOG_LEVEL, "info") not in LOG_LEVELS:
        raise Refusal(Reason.MALFORMED, f"{LOG_LEVEL} must be one of {', '.join(LOG_LEVELS)}")
    return capabilities


def _check_headers(request: Request, headers: Mapping[str, str], version: str) -> None:
    name = request.params.get(NAMED_BY.get(request.method, ""))
    if headers.get("mcp-protocol-version") != version:
        wrong = "MCP-Protocol-Version"
    elif headers.get("mcp-method") != request.method:
        wrong = "Mcp-Method"
    elif request.method in NAMED_BY and isinstance(name, str) and decode_header(headers.get("mcp-name")) != name:
        wrong = "Mcp-Name"
    else:
        return
    raise Refusal(Reason.HEADER_MISMATCH, f"The {wrong} header is missing or does not match the body")
