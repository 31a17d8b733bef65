"""What a call raises when it is refused, or when its connection fails."""

import anyio
from mcp import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage
from mcp.types import CONNECTION_CLOSED, ErrorData, JSONRPCError

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.masking import Masker

_REASONS = frozenset(Reason)
# Marks an error of our own, since the SDK lets only its own transports choose the exception that a request raises.
_SESSION_ENDED = {"sessionEnded": True}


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


def specific(error: MCPError) -> MCPError:
    """`error` as the subclass that its data names, if it has none yet."""
    if type(error) is not MCPError or not isinstance(error.data, dict):
        return error
    if error.data == _SESSION_ENDED:
        return ConnectionClosedError(error.code, error.message)
    reason = error.data.get("reason")
    return CallRefused.from_error_data(error.error) if isinstance(reason, str) and reason in _REASONS else error


def session_ended(failure: BaseException | None, *, had_opened: bool) -> ErrorData:
    """The reply to the requests of a compartment whose session has ended, or could not be opened."""
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    if failure is None or isinstance(failure, anyio.EndOfStream | anyio.BrokenResourceError):
        cause = "the server closed the connection"
    elif isinstance(failure, TimeoutError):
        cause = "the server did not answer"
    else:  # the text of any other error may quote a header
        cause = str(failure) if isinstance(failure, MCPError | OSError) else type(failure).__name__
    message = f"The session for these secure values {'has ended' if had_opened else 'could not be opened'}: {cause}"
    return ErrorData(code=CONNECTION_CLOSED, message=message, data=_SESSION_ENDED)


def transport_failure(item: SessionMessage) -> type[MCPError] | None:
    """What kind of failure `item` reports, if it comes of the connection and is not the tool's own answer."""
    if isinstance(item.message, JSONRPCError) and item.message.error.data == _SESSION_ENDED:
        return ConnectionClosedError
    return getattr(item.metadata, "error_type", None)
