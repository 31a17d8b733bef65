"""What a refused call raises."""

from mcp import MCPError

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.masking import Masker

_REASONS = frozenset(Reason)


class CallRefused(MCPError):
    """A rule of the extension stopped a call, at this client or at the server. It never holds a secure value."""

    @property
    def reason(self) -> Reason:
        """Which rule. Only `Reason.COLLISION` is the model's doing."""
        return Reason(self.data["reason"])


def refused(refusal: Refusal) -> CallRefused:
    return CallRefused(refusal.code, refusal.message, refusal.data)


def without_values(error: Exception, masker: Masker) -> Exception:
    """`error`, unless its message holds a value; then a new one, with neither the value nor a cause."""
    text = str(error)
    masked = masker.text(text)
    return error if masked == text else RuntimeError(masked)


def names_a_reason(error: MCPError) -> bool:
    reason = error.data.get("reason") if isinstance(error.data, dict) else None
    return isinstance(reason, str) and reason in _REASONS
