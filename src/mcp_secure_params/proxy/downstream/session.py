"""A legacy client, between its `initialize` and its end."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Mapping
from typing import Any, Protocol

from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.proxy.enforcement import Enforcement
from mcp_secure_params.proxy.task_ids import Task, renamed
from mcp_secure_params.transport.messages import Message, notification
from mcp_secure_params.upstream.eras import Introduction
from mcp_secure_params.upstream.link import Link
from mcp_secure_params.upstream.parties import cannot_ask

# What is kept for a client that has no stream open. Older messages are dropped.
MAX_BACKLOG = 64
# A session lists, and is told about, this many of its latest tasks. Older ids still work.
MAX_TASKS = 256


class Channel(Protocol):
    """A stream to a client."""

    abandoned: bool

    async def send(self, message: Message) -> None: ...


class OpenRequest(Protocol):
    """What a session uses of one of its requests."""

    channel: Channel | None
    masker: Masker | None
    cancellation: Json
    work: asyncio.Task[Any]


class Session:
    """One legacy client: who it said it is, its requests in flight, and the ways to reach it.

    A `single_use` one stands in for a client that has dropped its session's id.
    """

    def __init__(
        self, introduction: Introduction, caller: Caller, enforcement: Enforcement, *, single_use: bool = False
    ) -> None:
        self.introduction, self.caller, self.single_use = introduction, caller, single_use
        self._enforcement = enforcement
        self.attachments: dict[Link, Attachment] = {}
        self.shared_era: str | None = None
        """The protocol version of the links that it shares with other sessions, if it does."""
        self.requests: dict[str | int, OpenRequest] = {}
        self.log_level: str | None = None
        self.stream: Channel | None = None
        """For messages that belong to no request: the GET stream, or stdout."""
        self.initialized = False
        self.used = time.monotonic()
        self.ended = asyncio.Event()
        self._backlog: deque[Message] = deque(maxlen=MAX_BACKLOG)
        self._questions: dict[str | int, asyncio.Future[Message]] = {}
        # Unlike those of an earlier run of this session, on this replica or another.
        self._ids = itertools.count(time.time_ns() // 1000)
        self._flushing: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return bool(self.requests or self.stream)

    @property
    def own_links(self) -> list[Link]:
        """The links that serve no other client."""
        return [link for link in self.attachments if link.owner and not link.closed]

    def attach(self, link: Link) -> "Attachment":
        """The session's use of `link`, which begins now if it has not."""
        if (attachment := self.attachments.get(link)) is None:
            self.attachments = {other: each for other, each in self.attachments.items() if not other.closed}
            attachment = self.attachments[link] = link.owner if isinstance(link.owner, Attachment) else Attachment(self)
            link.subscriptions.watchers.add(attachment)
            if link.owner:
                link.subscriptions.log_level = self.log_level
        return attachment

    def detach(self) -> None:
        """Stop watching all links."""
        while self.attachments:
            link, attachment = self.attachments.popitem()
            link.subscriptions.remove(attachment)

    async def send(self, message: Message, via: OpenRequest | None = None) -> None:
        """Send on the stream of `via`, or else on any that is open, or else when one opens."""
        channels = [
            via and via.channel,
            *(request.channel for request in reversed(self.requests.values())),
            self.stream,
        ]
        channel = next((channel for channel in channels if channel and not channel.abandoned), None)
        if channel and (self.initialized or via):
            await channel.send(message)
        else:
            self._backlog.append(message)

    def changed(self, message: Message, tasks: Mapping[str, Task]) -> None:
        passed = self._enforcement.passed(message, None, tasks)
        if passed and passed not in self._backlog:
            self._backlog.append(passed)
            self.flush()

    def flush(self) -> None:
        """Start sending what is waiting, if there is a stream for it."""
        if self._backlog and self.initialized and (self._flushing is None or self._flushing.done()):
            self._flushing = asyncio.create_task(self._send_backlog())

    async def notify(self, message: Message, tasks: Mapping[str, Task]) -> None:
        if passed := self._enforcement.passed(message, None, tasks):
            await self.send(passed)

    async def ask(self, message: Message, tasks: Mapping[str, Task], via: OpenRequest | None = None) -> Message:
        passed = self._enforcement.passed(message, via.masker if via else None, tasks)
        if passed is None:
            return cannot_ask("the proxy does not pass this method on")
        id = next(self._ids)
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._questions[id] = answer
        try:
            await self.send({**passed, "id": id}, via)
            response = await answer
        except asyncio.CancelledError:
            self.changed(notification("notifications/cancelled", {"requestId": id}), {})
            raise
        finally:
            del self._questions[id]
        if tasks and "result" in response:
            return {
                **response,
                "result": renamed(response["result"], {each.sealed_id: id for id, each in tasks.items()}),
            }
        return response

    def answered(self, response: Message) -> None:
        answer = self._questions.get(response.get("id") or "")
        if answer and not answer.done():
            answer.set_result(response)

    def close(self) -> None:
        self.ended.set()
        self.initialized = False
        for request in self.requests.values():
            request.work.cancel()
        if self._flushing:
            self._flushing.cancel()

    async def _send_backlog(self) -> None:
        while self._backlog:
            streams = [self.stream, *(request.channel for request in self.requests.values())]
            if not (channel := next((each for each in streams if each and not each.abandoned), None)):
                return
            await channel.send(self._backlog.popleft())


class Attachment:
    """A session's use of one link: the `Peer` and the `Watcher` by which that link reaches the session."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.cancellation: Json = {}
        self.tasks: dict[str, Task] = {}
        """The session's tasks on this link, by their upstream ids, which another link's server may use too."""

    def remember(self, task: Task) -> None:
        self.tasks[task.upstream_id] = task
        if len(self.tasks) > MAX_TASKS:
            del self.tasks[next(iter(self.tasks))]

    def changed(self, message: Message) -> None:
        self.session.changed(message, self.tasks)

    async def notify(self, message: Message) -> None:
        await self.session.notify(message, self.tasks)

    async def ask(self, message: Message) -> Message:
        return await self.session.ask(message, self.tasks)
