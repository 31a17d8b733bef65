"""A tool call as the audit trail, the metrics and the traces see it."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.policy.context import Notes

Outcome = Literal["ok", "tool_error", "input_required", "task", "error", "cancelled"]


class CallRecord(Notes):
    """One `tools/call` request. The relay fills it in as the call goes."""

    server: str
    caller: Caller
    params: Json
    """As the client sent them, unchecked."""
    headers: Mapping[str, str] | None
    started: float
    """By `time.time()`."""
    request_id: str | int | None = None
    protocol_version: str | None = None
    error_code: int | None = None
    """The code of the JSON-RPC error that the client got."""
    forwarded: bool = False
    """Whether the rules let it through."""
    outcome: Outcome = "cancelled"
    reason: str | None = None
    """Why the proxy refused the call or failed it: a `Reason`, or "upstream_failed"."""
    trace: dict[str, str] | None = None
    """Keys that an observer wants in the `_meta` that goes upstream."""
    span: Any = None

    @property
    def decision(self) -> Literal["allowed", "refused", "would_refuse"]:
        if not self.forwarded:
            return "refused"
        return "would_refuse" if self.would_refuse else "allowed"


class Observer(Protocol):
    def begin(self, call: CallRecord) -> None:
        """Called before any check. It may raise a refusal."""

    def end(self, call: CallRecord, seconds: float) -> None:
        """Called exactly once for each call, even if `begin` raised or was never reached. It must not raise."""
