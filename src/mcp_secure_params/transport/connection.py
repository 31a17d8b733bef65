"""What a client needs from a connection to a server, over either transport."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from msgspec import Struct, field

from mcp_secure_params.transport.messages import Message

# One read from a server that floods holds thousands of messages, so others get a turn after this many.
MESSAGES_PER_TURN = 64

Receiver = Callable[[Message], Awaitable[None]]
"""Takes a server's request or notification. Nothing more is read from that stream until it returns."""


class Reply(Struct):
    """A response, with its HTTP status and headers if it came over HTTP."""

    message: Message
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


class Connection(Protocol):
    """A way to one server. Its methods raise TransportError.

    The caller chooses the ids, and `headers` matter only over HTTP.
    """

    is_one_stream: bool
    """Whether all messages share one stream, so that the transport cannot tell which request each concerns."""

    @property
    def has_session(self) -> bool:
        """Whether the server remembers `initialize`."""

    def use_version(self, version: str) -> None:
        """Name the version that `initialize` settled on in later messages, if the transport has a place for it."""

    async def request(
        self, message: Message, headers: Mapping[str, str] | None = None, receiver: Receiver | None = None
    ) -> Reply:
        """Send a request and wait for its response.

        Over HTTP, `receiver` gets what else comes on the request's stream, and cancelling the wait closes the stream.
        All other messages go to the connection's own receiver.
        """

    async def send(self, message: Message, headers: Mapping[str, str] | None = None) -> None:
        """Send a notification or a response."""

    async def listen(self) -> None:
        """Hand the connection's receiver what a legacy server sends outside any request, until that stream ends."""

    def fail(self, id: str | int, cause: str) -> object:
        """Stop waiting for a response that a server has said will not come, if no stream's end will say so."""

    async def close(self) -> None:
        """Fail the requests in flight, and end the session or the process."""
