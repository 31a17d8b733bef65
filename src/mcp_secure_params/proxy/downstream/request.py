"""A client's request, and the way back to that client."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.protocol import Json, object_at
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.proxy.enforcement import Enforcement
from mcp_secure_params.proxy.task_ids import Task, renamed, task_id_in
from mcp_secure_params.transport.messages import Message
from mcp_secure_params.upstream.eras import LOG_LEVEL, LOG_LEVELS, SUBSCRIPTION, with_meta
from mcp_secure_params.upstream.parties import cannot_ask

if TYPE_CHECKING:
    from mcp_secure_params.proxy.downstream.session import Session

_NOTHING: Json = {}
_CHATTER = ("notifications/progress", "notifications/message")


class Channel(Protocol):
    """A stream to a client."""

    abandoned: bool

    async def send(self, message: Message) -> None: ...


class Request:
    """It is a `Peer`. A request with a session is a legacy one, and one without is modern."""

    # What most requests never set is on the class, since this is made for every call.
    capabilities: Json = _NOTHING
    cancellation: Json = _NOTHING
    masker: Masker | None = None
    tasks: Mapping[str, Task] = _NOTHING
    """The tasks that it may be told about, by their upstream ids."""
    status: int | None = None
    """The HTTP status with which a modern server answered."""
    interruption: Json | None = None
    """The response to give, if the proxy cancels the work and the client does not."""
    deadline = float("inf")
    work: asyncio.Task[Any]

    def __init__(
        self,
        message: Message,
        caller: Caller,
        session: "Session | None",
        channel: Channel | None,
        headers: Mapping[str, str] | None,
        enforcement: Enforcement,
    ) -> None:
        self.message = message
        self.id: str | int = message["id"]
        self.method: str = message["method"]
        self.params: Json = message.get("params") or {}
        self.caller, self.session, self.channel, self.headers, self.enforcement = (
            caller,
            session,
            channel,
            headers,
            enforcement,
        )

    def __repr__(self) -> str:
        return f"Request({self.method!r})"

    @property
    def meta(self) -> Json:
        return object_at(self.params, "_meta")

    async def notify(self, message: Message) -> None:
        if message["method"] == "notifications/message" and not self.wants_log(message):
            return
        known = self.session.tasks if self.session else self.tasks
        if (passed := for_client(message, self.enforcement, self.masker, known)) is None:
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
        return await self.session.ask(message, self)

    def wants_log(self, message: Message) -> bool:
        if self.session:
            return True
        wanted, level = self.meta.get(LOG_LEVEL), object_at(message, "params").get("level")
        return wanted in LOG_LEVELS and level in LOG_LEVELS[LOG_LEVELS.index(wanted) :]


def for_client(
    message: Message, enforcement: Enforcement, masker: Masker | None, tasks: Mapping[str, Task]
) -> Message | None:
    """A server's request or notification as a client who owns `tasks` may see it, or None if it may not."""
    params = object_at(message, "params")
    task = tasks.get(task_id_in(params) or "")
    if task is None and message["method"].startswith("notifications/tasks"):
        return None
    if task and message["method"].startswith("notifications/tasks"):
        try:
            message = {**message, "params": task.decision.finish_task(params)}
        except Refusal:
            return None  # the client gets that refusal when it asks for the task
    passed = enforcement.passed(message, task.decision.masker if task else masker)
    if passed and params and tasks:
        passed["params"] = renamed(passed["params"], {id: each.sealed_id for id, each in tasks.items()})
    return passed
