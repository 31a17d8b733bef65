"""The ways to a server: one kind of `Upstream` for each kind of target."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch
from typing import TYPE_CHECKING, cast

from mcp_secure_params.core.errors import TOOL_ERRORS, Reason
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.transport.connection import Connection, Receiver
from mcp_secure_params.transport.stdio_client import StdioConnection
from mcp_secure_params.transport.targets import App, Command, Url

_APP_CONNECTION = "mcp_secure_params.app.connection"

if TYPE_CHECKING:
    from mcp_secure_params.transport.http_client import HttpConnection
    from mcp_secure_params.upstream.sign_in.keeper import Keeper

ServerLog = Callable[[str], None]
"""Takes the lines that a child writes to its log."""


class Upstream(ABC):
    """A way to one server. Its `str` names the server in messages, and so holds no secret."""

    limits: Limits
    is_process = False
    """Whether each connection is a process: costly to start, and perhaps holding a lock that the next one needs."""
    tool_errors = TOOL_ERRORS
    """The reasons for which a refused call is answered as a tool's error, for the model to read."""

    @abstractmethod
    async def connect(self, receiver: Receiver) -> Connection:
        """A new connection, on which nothing has been sent. Raises TransportError."""

    @abstractmethod
    def __str__(self) -> str: ...

    def watch(self, connection: Connection, ended: Callable[[str], None]) -> None:  # noqa: B027
        """Call `ended` with the cause if one of its connections ends by itself, as a child does."""

    def dedicate(self, connection: Connection) -> None:  # noqa: B027
        """Note that one of its connections serves one compartment, and may keep what replies leave, like cookies."""

    def choose_sign_in(self, *, has_listener: bool) -> None:  # noqa: B027
        """Use what the user's `login` kept for this server, unless a listener would lend that to its callers."""


@singledispatch
def upstream_to(target: object, limits: Limits, log: ServerLog) -> Upstream:
    """The way to `target`. Another kind of target adds its own with `@upstream_to.register`."""
    raise TypeError(f"{type(target).__name__} is not a kind of target")


@dataclass
class ChildUpstream(Upstream):
    """A server that is started anew for each connection, and spoken to over its standard streams."""

    command: Command
    limits: Limits
    log: ServerLog
    is_process = True

    async def connect(self, receiver: Receiver) -> Connection:
        connection = StdioConnection(self.command, receiver, self.log, self.limits.reply_bytes, self.limits.nesting)
        await connection.start()
        return connection

    def watch(self, connection: Connection, ended: Callable[[str], None]) -> None:
        cast(StdioConnection, connection).ended.add_done_callback(lambda cause: ended(cause.result()))

    def __str__(self) -> str:
        return str(self.command)


@dataclass
class HttpUpstream(Upstream):
    """A Streamable HTTP server."""

    url: Url
    limits: Limits
    keeper: "Keeper | None" = None

    def choose_sign_in(self, *, has_listener: bool) -> None:
        from mcp_secure_params.upstream.sign_in.keeper import keeper_for

        self.keeper = keeper_for(self.url, has_listener=has_listener)

    async def connect(self, receiver: Receiver) -> Connection:
        # Imported here, so that a proxy for a command starts sooner.
        from mcp_secure_params.transport.http_client import HttpConnection
        from mcp_secure_params.upstream.sign_in.connection import SignedInConnection

        if self.keeper:
            return SignedInConnection(self.url, receiver, self.limits, self.keeper)
        return HttpConnection(self.url, receiver, self.limits.reply_bytes, self.limits.nesting)

    def dedicate(self, connection: Connection) -> None:
        cast("HttpConnection", connection).serves_one_caller = True

    def __str__(self) -> str:
        return str(self.url)


@dataclass
class AppUpstream(Upstream):
    """A `SecureServer` in this process."""

    app: App
    limits: Limits
    tool_errors = TOOL_ERRORS | {Reason.UNKNOWN_TOOL}  # as the same server answers under `run()`

    async def connect(self, receiver: Receiver) -> Connection:
        # It is loaded by name, since it needs the SDK and nothing here may.
        connection: Connection = await importlib.import_module(_APP_CONNECTION).connect(self.app, receiver)
        return connection

    def __str__(self) -> str:
        return str(self.app)


upstream_to.register(App, lambda app, limits, log: AppUpstream(app, limits))
upstream_to.register(Command, ChildUpstream)
upstream_to.register(Url, lambda url, limits, log: HttpUpstream(url, limits))
