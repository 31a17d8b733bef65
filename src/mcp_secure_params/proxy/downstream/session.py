"""A legacy client, between its `initialize` and its end."""

import asyncio
import itertools
import time
from collections import deque

from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.proxy.downstream.request import Channel, Request, for_client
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


class Session:
    """It is a `Peer` and a `Watcher`."""

    def __init__(self, introduction: Introduction, caller: Caller, enforcement: Enforcement) -> None:
        self.introduction, self.caller, self._enforcement = introduction, caller, enforcement
        self.link: Link | None = None
        self.requests: dict[str | int, Request] = {}
        self.tasks: dict[str, Task] = {}
        self.log_level: str | None = None
        self.cancellation: Json = {}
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

    def remember(self, task: Task) -> None:
        self.tasks[task.upstream_id] = task
        if len(self.tasks) > MAX_TASKS:
            del self.tasks[next(iter(self.tasks))]

    async def send(self, message: Message, via: Request | None = None) -> None:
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

    def changed(self, message: Message) -> None:
        passed = for_client(message, self._enforcement, None, self.tasks)
        if passed and passed not in self._backlog:
            self._backlog.append(passed)
            self.flush()

    def flush(self) -> None:
        """Start sending what is waiting, if there is a stream for it."""
        if self._backlog and self.initialized and (self._flushing is None or self._flushing.done()):
            self._flushing = asyncio.create_task(self._send_backlog())

    async def notify(self, message: Message) -> None:
        if passed := for_client(message, self._enforcement, None, self.tasks):
            await self.send(passed)

    async def ask(self, message: Message, via: Request | None = None) -> Message:
        passed = for_client(message, self._enforcement, via.masker if via else None, self.tasks)
        if passed is None:
            return cannot_ask("the proxy does not pass this method on")
        id = next(self._ids)
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._questions[id] = answer
        try:
            await self.send({**passed, "id": id}, via)
            return await answer
        except asyncio.CancelledError:
            self.changed(notification("notifications/cancelled", {"requestId": id}))
            raise
        finally:
            del self._questions[id]

    def answered(self, response: Message) -> None:
        answer = self._questions.get(response.get("id") or "")
        if answer and not answer.done():
            if self.tasks and "result" in response:
                ids = {task.sealed_id: id for id, task in self.tasks.items()}
                response = {**response, "result": renamed(response["result"], ids)}
            answer.set_result(response)

    async def close(self) -> None:
        self.ended.set()
        self.initialized = False
        for request in self.requests.values():
            request.work.cancel()
        if self._flushing:
            self._flushing.cancel()
        if self.link:
            self.link.subscriptions.remove(self)
            if self.link.owner is self:
                await self.link.close()

    async def _send_backlog(self) -> None:
        while self._backlog:
            streams = [self.stream, *(request.channel for request in self.requests.values())]
            if not (channel := next((each for each in streams if each and not each.abandoned), None)):
                return
            await channel.send(self._backlog.popleft())
