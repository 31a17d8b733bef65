"""The two sides that a link's router and subscriptions stand between: its clients, and the link itself."""

from typing import Protocol

from mcp_secure_params.core.errors import METHOD_NOT_FOUND
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.catalogue import Catalogue
from mcp_secure_params.transport.messages import Message, error_response
from mcp_secure_params.upstream.background import Background
from mcp_secure_params.upstream.handshake import OpenConnection


class Peer(Protocol):
    """A client, or one of its requests, as a server's messages reach it."""

    cancellation: Json
    """The params with which the client cancelled the request."""

    async def notify(self, message: Message) -> None: ...

    async def ask(self, message: Message) -> Message:
        """The client's response to a server's request."""


class Watcher(Protocol):
    """A client that wants to hear of changes to lists and resources."""

    def changed(self, message: Message) -> None:
        """Take a notification without waiting, so that a slow client holds up no other."""


class ServerSide(Protocol):
    """What the parts of a `Link` use of it."""

    opened: OpenConnection | None
    owner: Peer | None
    background: Background
    catalogue: Catalogue

    async def ready(self) -> OpenConnection: ...

    async def call(self, method: str, params: Json, peer: Peer | None = None) -> Message: ...

    async def check_session(self, opened: OpenConnection) -> None: ...


class Unheard:
    """The `Peer` of a request about which no client may learn anything, such as a lookup."""

    def __init__(self) -> None:
        self.cancellation: Json = {}

    async def notify(self, message: Message) -> None:
        pass

    async def ask(self, message: Message) -> Message:
        return cannot_ask("the request is the proxy's own")


UNHEARD = Unheard()


def cannot_ask(why: str) -> Message:
    """The response to a server's request that no client can take."""
    return error_response(None, {"code": METHOD_NOT_FOUND, "message": f"The client cannot be asked: {why}"})
