"""A client's request, and the way back to that client."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from mcp_secure_params.config.url_template import FilledUrl
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.protocol import Json, object_at
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.proxy.downstream.session import Attachment, Channel, Session
from mcp_secure_params.proxy.enforcement import Enforcement
from mcp_secure_params.proxy.task_ids import Task
from mcp_secure_params.transport.messages import Message
from mcp_secure_params.transport.pacing import on_thread, serving_large_message
from mcp_secure_params.transport.pieces import fits_a_piece
from mcp_secure_params.upstream.eras import LOG_LEVEL, LOG_LEVELS, SUBSCRIPTION, with_meta
from mcp_secure_params.upstream.link import Link
from mcp_secure_params.upstream.parties import cannot_ask

_NOTHING: Json = {}
_CHATTER = ("notifications/progress", "notifications/message")


class Request:
    """One request from a client, from its arrival to its response: the `Peer` for what the server says about it."""

    # What most requests never set is on the class, since this is made for every call.
    capabilities: Json = _NOTHING
    cancellation: Json = _NOTHING
    masker: Masker | None = None
    tasks: Mapping[str, Task] = _NOTHING
    """The tasks that a modern request may be told about, by their upstream ids."""
    target: FilledUrl | None = None
    """The server's URL and headers for its caller, where they vary."""
    link: Link | None = None
    attachment: Attachment | None = None
    """Its session's use of that link."""
    status: int | None = None
    """The HTTP status with which a modern server answered."""
    retry_after: str | None = None
    """Set if the server answered 429: its Retry-After header, which is empty if there was none."""
    has_many_values = False
    """Whether its secure values may be so many that masking even a small reply takes long."""
    interruption: Json | None = None
    """The response to give, if the proxy cancels the work and the client does not."""
    deadline = float("inf")
    work: asyncio.Task[Any]

    def __init__(
        self,
        message: Message,
        caller: Caller,
        session: Session | None,
        channel: Channel | None,
        headers: Mapping[str, str] | None,
        enforcement: Enforcement,
    ) -> None:
        self.message = message
        self.id: str | int = message["id"]
        self.method: str = message["method"]
        self.params: Json = message.get("params") or {}
        self.caller, self.channel, self.headers, self.enforcement = caller, channel, headers, enforcement
        self.session = session
        self.modern = session is None
        """Whether the client speaks the modern era, in which there are no sessions."""

    def __repr__(self) -> str:
        return f"Request({self.method!r})"

    @property
    def meta(self) -> Json:
        return object_at(self.params, "_meta")

    @property
    def _known_tasks(self) -> Mapping[str, Task]:
        return self.attachment.tasks if self.attachment else self.tasks

    def use(self, link: Link) -> Link:
        """Keep `link` from being closed as idle, until `leave_link`."""
        if self.link:
            self.link.release()
        self.link = link
        link.hold()
        return link

    def leave_link(self) -> None:
        if self.link:
            self.link.release()
            self.link = None

    def note_status(self, status: int | None, headers: Mapping[str, str]) -> None:
        """Keep what an HTTP client must know of how the server answered."""
        if status == 429:
            self.retry_after = headers.get("retry-after", "")

    async def treat(self, work: Callable[[Json], Json], reply: Json) -> Json:
        """`work(reply)`, which masks or filters it. If that may take long it runs on a thread."""
        return await on_thread(work, reply) if self.has_many_values or serving_large_message() else work(reply)

    async def notify(self, message: Message) -> None:
        if message["method"] == "notifications/message" and not self.wants_log(message):
            return
        if self.masker and (self.has_many_values or not fits_a_piece(message)):
            passed = await on_thread(self.enforcement.passed, message, self.masker, dict(self._known_tasks))
        else:
            passed = self.enforcement.passed(message, self.masker, self._known_tasks)
        if passed is None:
            return
        params = object_at(passed, "params")
        if passed["method"] == "notifications/progress":
            if (token := self.meta.get("progressToken")) is None:
                return
            passed["params"] = {**params, "progressToken": token}
        elif self.method == "subscriptions/listen":
            passed["params"] = with_meta(params, {SUBSCRIPTION: self.id})
        if self.channel and not self.channel.abandoned:
            await self.channel.send(passed)
        # A client that lost this stream will never see the result, and the chatter could drown its other calls.
        elif self.session and not (self.channel and passed["method"] in _CHATTER):
            await self.session.send(passed)

    async def ask(self, message: Message) -> Message:
        if self.session is None:
            return cannot_ask("it is a modern client, and the server is a legacy one")
        return await self.session.ask(message, self._known_tasks, self)

    def wants_log(self, message: Message) -> bool:
        if not self.modern:
            return True
        wanted, level = self.meta.get(LOG_LEVEL), object_at(message, "params").get("level")
        return wanted in LOG_LEVELS and level in LOG_LEVELS[LOG_LEVELS.index(wanted) :]
