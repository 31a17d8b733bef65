"""Tasks, in both eras' forms.

A client knows a task by an id that is sealed to its caller. The id holds the call's values, encrypted, so that any
replica can mask the task's responses and check that the caller's token still grants them.
"""

from contextlib import suppress

from mcp_secure_params.config.settings import Claim
from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.names import ProtocolKeys, quote
from mcp_secure_params.core.protocol import Json, object_at, without
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.relay.bridge import send_upstream
from mcp_secure_params.proxy.relay.links import Links
from mcp_secure_params.proxy.rules.ruled_tool import RuledTool
from mcp_secure_params.proxy.task_ids import Task, renamed, task_id_in
from mcp_secure_params.transport.messages import Message, TransportError, decode, encode
from mcp_secure_params.upstream.eras import TASKS
from mcp_secure_params.upstream.link import Link

_TASK_KEYS = ProtocolKeys(["taskId", "inputResponses", "_meta"])
# Pages of other callers' tasks are read, and left out, until this many have been seen.
MAX_LIST_PAGES = 1000


class Tasks:
    def __init__(self, links: Links, sealer: Sealer) -> None:
        self._links, self._sealer = links, sealer

    def created(self, request: Request, result: Json, ruled: RuledTool, values: Json) -> Json:
        """The result of a call that made a task, as its client may see it."""
        if (upstream_id := task_id_in(result)) is None:
            raise TransportError("the server made a task without an id")
        # Text and files are known to every replica, so they need not make the id longer.
        carried = without(values, *(name for name, source in ruled.bind.items() if not isinstance(source, Claim)))
        packed = encode({"jsonrpc": "2.0", "method": ruled.tool.name, "params": carried}).decode()
        seconds = request.screen.policy.limits.task_seconds
        sealed_id = self._sealer.seal([upstream_id, packed], _context(request), seconds)
        task = Task(upstream_id, sealed_id, ruled, carried, request.screen.masker_for(ruled, values))
        if request.session:
            request.session.remember(task)
        return renamed(task.masker.task(result), {upstream_id: sealed_id})

    async def open(self, request: Request, link: Link, sealed_id: object) -> Task:
        """The task that a client names. Raises a refusal unless it is that caller's."""
        policy = request.screen.policy
        upstream_id, packed = self._sealer.open(sealed_id, _context(request), "taskId")
        call = decode(packed.encode(), policy.limits.nesting)
        if (ruled := await policy.find(link.catalogue, call["method"])) is None:
            raise Refusal(Reason.UNKNOWN_TOOL, f"The task's tool, {quote(call['method'])}, is no longer offered")
        ruled.reauthorize(call["params"], request.caller)
        masker = request.screen.masker_for(ruled, call["params"] | ruled.supply(request.caller))
        return Task(upstream_id, str(sealed_id), ruled, call["params"], masker)

    async def one(self, request: Request) -> Message:
        """`tasks/get`, `tasks/update`, `tasks/cancel` and `tasks/result`."""
        _TASK_KEYS.check(request.params)
        link = await self._same_era(request)
        offered = object_at((await link.ready()).capabilities, "extensions")
        if request.session is None and TASKS in offered and TASKS not in object_at(request.capabilities, "extensions"):
            # The server would say this before it looked at the id.
            required: Json = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
            raise Refusal(Reason.MISSING_CAPABILITY, f"Missing required client capability: {TASKS}", required)
        task = await self.open(request, link, request.params.get("taskId"))
        request.masker = task.masker
        if request.session:
            request.session.remember(task)
        response = await send_upstream(link, request, renamed(request.params, {task.sealed_id: task.upstream_id}), None)
        if (result := response.get("result")) is None:
            return response
        if request.method == "tasks/result":
            masked = task.ruled.tool.mask_result(result, task.masker)
        else:
            masked = task.masker.task(result)
            if outcome := object_at(result, "result"):
                masked["result"] = task.ruled.tool.mask_result(outcome, task.masker)
        return {**response, "result": renamed(masked, {task.upstream_id: task.sealed_id})}

    async def list(self, request: Request) -> Message:
        """The session's own tasks, in one page: a cursor into a shared list would tell of other callers' tasks."""
        assert request.session
        link, own = await self._same_era(request), []
        params = without(request.params, "cursor")
        for _ in range(MAX_LIST_PAGES):
            response = await send_upstream(link, request, params, None)
            if (page := response.get("result")) is None:
                return response
            for listed in page.get("tasks") or ():
                if isinstance(listed, dict) and (task := request.session.tasks.get(task_id_in(listed) or "")):
                    with suppress(Refusal):
                        task.ruled.reauthorize(task.values, request.caller)
                        own.append(renamed(task.masker.task(listed), {task.upstream_id: task.sealed_id}))
            if page.get("nextCursor") is None:
                return {"jsonrpc": "2.0", "result": {"tasks": own}}
            params = {**params, "cursor": page["nextCursor"]}
        raise Refusal(Reason.LIMIT, f"The server's list of tasks is past the limit of {MAX_LIST_PAGES} pages")

    async def _same_era(self, request: Request) -> Link:
        link = await self._links.choose(request)
        if (await link.ready()).modern != (request.session is None):
            raise Refusal(Reason.CLOSED_METHOD, "Tasks need the client and the server to be of one era")
        return link


def _context(request: Request) -> list[str | None]:
    return ["task", request.screen.policy.settings.name, request.caller.id]
