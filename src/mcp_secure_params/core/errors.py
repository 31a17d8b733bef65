"""What the rules raise. No message here ever holds a secure value."""

from enum import StrEnum
from typing import Any

INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022


class Reason(StrEnum):
    """Why a call was refused. These strings are stable: they appear in `error.data.reason` and the audit trail."""

    MALFORMED = "malformed"
    UNSUPPORTED_VERSION = "unsupported_version"
    UNKNOWN_TOOL = "unknown_tool"
    MISSING_CAPABILITY = "missing_capability"
    COLLISION = "collision"
    UNDECLARED_VALUE = "undeclared_value"
    MISSING_VALUE = "missing_value"
    INVALID_VALUE = "invalid_value"
    HEADER_MISMATCH = "header_mismatch"
    INVALID_STATE = "invalid_state"
    UNAUTHORIZED = "unauthorized"
    UNKNOWN_ARGUMENT = "unknown_argument"
    OUT_OF_BOUNDS = "out_of_bounds"
    MASKED_VALUE = "masked_value"
    UNMASKABLE_RESULT = "unmaskable_result"
    CLOSED_METHOD = "closed_method"
    LIMIT = "limit"
    AUDIT_FAILED = "audit_failed"


_CODES = {
    Reason.UNSUPPORTED_VERSION: UNSUPPORTED_VERSION,
    Reason.MISSING_CAPABILITY: MISSING_CAPABILITY,
    Reason.HEADER_MISMATCH: HEADER_MISMATCH,
    Reason.UNMASKABLE_RESULT: INTERNAL_ERROR,
    Reason.AUDIT_FAILED: INTERNAL_ERROR,
    Reason.CLOSED_METHOD: METHOD_NOT_FOUND,
}
# Faults in ordinary arguments. They are reported as tool errors, so that the model can correct them.
TOOL_ERRORS = frozenset({Reason.UNKNOWN_ARGUMENT, Reason.MASKED_VALUE, Reason.OUT_OF_BOUNDS})


class Refusal(Exception):
    """A call that a rule does not let through."""

    def __init__(self, reason: Reason, message: str, data: dict[str, Any] | None = None) -> None:
        super().__init__(reason, message, data)
        self.reason = reason
        self.message = message
        self.code = _CODES.get(reason, INVALID_PARAMS)
        self.data = {**(data or {}), "reason": reason.value}

    def __str__(self) -> str:
        return self.message

    def as_error(self) -> dict[str, Any]:
        """The JSON-RPC error object."""
        return {"code": self.code, "message": self.message, "data": self.data}

    def as_tool_result(self) -> dict[str, Any]:
        """The form for a reason in `TOOL_ERRORS`."""
        return {"content": [{"type": "text", "text": self.message}], "isError": True}


class SchemaError(ValueError):
    """A tool whose schemas are invalid, overlap, or cannot be rewritten safely. The message says why."""


class SettingsError(ValueError):
    """A policy or a configuration that cannot be used as it is written. The message has the cause and the fix."""
