"""Tasks, in both eras' forms.

A client knows a task by an id that is sealed to its caller. The id holds the call's values, encrypted, so that any
replica can mask the task's responses and check that the caller's token still grants them.
"""

from collections.abc import AsyncIterator
from contextlib import suppress

from msgspec.structs import replace

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.names import ProtocolKeys
from mcp_secure_params.core.protocol import TASKS, Json, object_at, without
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.policy.decision import Decision
from mcp_secure_params.policy.engine import Engine
from mcp_secure_params.policy.view import View
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.relay.admitting import view_and_link
from mcp_secure_params.proxy.relay.bridge import send_upstream
from mcp_secure_params.proxy.relay.links import Links
from mcp_secure_params.proxy.task_ids import Task, renamed, task_id_in
from mcp_secure_params.transport.messages import Message, TransportError, decode, encode
from mcp_secure_params.upstream.link import Link

_TASK_KEYS = ProtocolKeys(["taskId", "inputResponses", "_meta"])
# Pages of other callers' tasks are read, and left out, until this many have been seen.
MAX_LIST_PAGES = 1000


class Tasks:
    """Serves the requests about tasks, each on the link where its call ran."""

    def __init__(self, links: Links, sealer: Sealer) -> None:
        self._links, self._sealer = links, sealer

    def created(self, request: Request, result: Json, decision: Decision) -> Json:
        """The result of a call that made a task, as its client may see it."""
        if (upstream_id := task_id_in(result)) is None:
            raise TransportError("the server made a task without an id")
        assert decision.operation
        engine = request.enforcement.engine
        # Only what the caller brought: text and files are known to every replica, and would make the id longer.
        packed = encode({"jsonrpc": "2.0", "method": decision.operation.name, "params": decision.brought}).decode()
        sealed_id = self._sealer.seal(
            [upstream_id, packed], _context(engine, request.caller), engine.limits.task_seconds
        )
        if request.attachment:
            request.attachment.remember(Task(upstream_id, sealed_id, replace(decision, params={})))
        return renamed(decision.finish_task(result), {upstream_id: sealed_id})

    async def open(self, view: View, link: Link, sealed_id: object) -> Task:
        """The task that a client names. Raises a refusal unless it is that caller's."""
        upstream_id, packed = self._sealer.open(sealed_id, _context(view.engine, view.context.caller), "taskId")
        call = decode(packed.encode(), view.engine.limits.nesting)
        operation = await view.find(call["method"], link.catalogue)
        return Task(upstream_id, str(sealed_id), view.resume(operation, call["params"]))

    async def one(self, request: Request) -> Message:
        """`tasks/get`, `tasks/update`, `tasks/cancel` and `tasks/result`."""
        _TASK_KEYS.check(request.params)
        view, link = await self._same_era(request)
        offered = object_at((await link.ready()).capabilities, "extensions")
        if request.modern and TASKS in offered and TASKS not in object_at(request.capabilities, "extensions"):
            # The server would say this before it looked at the id.
            required: Json = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
            raise Refusal(Reason.MISSING_CAPABILITY, f"Missing required client capability: {TASKS}", required)
        task = await self.open(view, link, request.params.get("taskId"))
        decision = task.decision
        request.masker, link = decision.masker, await self._links.choose(request, decision.compartment)
        if request.attachment:
            request.attachment.remember(task)
        response = await send_upstream(link, request, renamed(request.params, {task.sealed_id: task.upstream_id}), None)
        is_outcome = request.method == "tasks/result"
        if (result := response.get("result")) is None:
            if is_outcome:
                decision.check_failure()
            return response
        masked = await request.treat(decision.finish if is_outcome else decision.finish_task, result)
        return {**response, "result": renamed(masked, {task.upstream_id: task.sealed_id})}

    async def list(self, request: Request) -> Message:
        """The session's own tasks, in one page: a cursor into a shared list would tell of other callers' tasks."""
        assert request.session
        (view, first), own = await self._same_era(request), []
        with_tasks = {
            link: each for link, each in request.session.attachments.items() if each.tasks and not link.closed
        }
        # Without any tasks the server is still asked, since it may have no such method.
        for link in with_tasks or [first]:
            request.attachment = with_tasks.get(link)
            known = request.attachment.tasks if request.attachment else {}
            async for response in _pages(request.use(link), request):
                if (page := response.get("result")) is None:
                    return response
                for listed in page.get("tasks") or ():
                    if isinstance(listed, dict) and (task := known.get(task_id_in(listed) or "")):
                        with suppress(Refusal):
                            decision = (await self.open(view, first, task.sealed_id)).decision
                            own.append(renamed(decision.finish_task(listed), {task.upstream_id: task.sealed_id}))
        return {"jsonrpc": "2.0", "result": {"tasks": own}}

    async def _same_era(self, request: Request) -> tuple[View, Link]:
        view, link = await view_and_link(request, self._links)
        if (await link.ready()).modern != request.modern:
            raise Refusal(Reason.CLOSED_METHOD, "Tasks need the client and the server to be of one era")
        return view, link


async def _pages(link: Link, request: Request) -> AsyncIterator[Message]:
    """The responses to `tasks/list`, from the first page to the last."""
    params = without(request.params, "cursor")
    for _ in range(MAX_LIST_PAGES):
        yield (response := await send_upstream(link, request, params, None))
        if (cursor := object_at(response, "result").get("nextCursor")) is None:
            return
        params = {**params, "cursor": cursor}
    raise Refusal(Reason.LIMIT, f"The server's list of tasks is past the limit of {MAX_LIST_PAGES} pages")


def _context(engine: Engine, caller: Caller) -> list[str | None]:
    return ["task", engine.setting.server, caller.id]
