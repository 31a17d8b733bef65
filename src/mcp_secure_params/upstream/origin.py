"""The client's request for which the running task calls a server.

A server in another process learns nothing of it. An app in this process checks the caller's token itself, and its log
records need the call's masker.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Protocol

from mcp_secure_params.core.masking import Masker
from mcp_secure_params.policy.caller import Caller


class CallOrigin(Protocol):
    """What an app may know of a client's request."""

    caller: Caller
    headers: Mapping[str, str] | None
    """None on stdio."""
    masker: Masker | None


current_origin: ContextVar[CallOrigin | None] = ContextVar("current_origin", default=None)
