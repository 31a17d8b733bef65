"""The engine that is in force for one server, through reloads, and its review against the live server."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from mcp_secure_params.config.profiles import with_profile
from mcp_secure_params.core.errors import Refusal, SettingsError
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.protocol import Json, object_at, without
from mcp_secure_params.policy import review
from mcp_secure_params.policy.catalogue import Catalogue
from mcp_secure_params.policy.context import Context, OwnRequest
from mcp_secure_params.policy.engine import Engine, Verdict
from mcp_secure_params.policy.side_requests import listed_prompts
from mcp_secure_params.policy.summary import count_of_tools, summary
from mcp_secure_params.policy.view import View
from mcp_secure_params.proxy.task_ids import Task, renamed, task_id_in
from mcp_secure_params.transport.messages import Message, TransportError
from mcp_secure_params.upstream.background import log
from mcp_secure_params.upstream.link import Link
from mcp_secure_params.upstream.parties import UNHEARD

# Compiling a tool takes a fraction of a millisecond, so other callers get a turn after this many.
TOOLS_PER_TURN = 32


class Enforcement:
    """Holds a service's `engine`. What the server says besides its responses passes here, to a client or the log."""

    def __init__(self, engine: Engine, in_flight: Callable[[], Iterable[Masker]]) -> None:
        self.engine = engine
        self._in_flight = in_flight
        self._mistake = ""

    def any_call(self) -> Masker:
        """The masker for what cannot be traced to one call."""
        return self.engine.masker_of_any_call(self._in_flight())

    def passed(self, message: Message, masker: Masker | None, tasks: Mapping[str, Task]) -> Message | None:
        """A server's request or notification as a client who owns `tasks` may see it, or None if it may not."""
        params = object_at(message, "params")
        task = tasks.get(task_id_in(params) or "")
        if message["method"].startswith("notifications/tasks"):
            if task is None:
                return None
            try:
                message = {**message, "params": task.decision.finish_task(params)}
            except Refusal:
                return None  # the client gets that refusal when it asks for the task
        passed = self._masked(message, task.decision.masker if task else masker)
        if passed and params and tasks:
            passed["params"] = renamed(passed["params"], {id: each.sealed_id for id, each in tasks.items()})
        return passed

    async def review_late(self, engine: Engine, link: Link, masker: Masker | None = None) -> None:
        """Review a policy that could not be judged at the start. Raises TransportError unless it passes.

        `masker` has the values with which the server was reached, since its name or its tools' may repeat them.
        """
        try:
            lines = await review_against(engine, link)
        except SettingsError as error:
            if (mistake := (masker or engine.masker).text(str(error))) != self._mistake:
                self._mistake = mistake
                engine.warn(f"no request is served: {mistake}")
            raise TransportError("the proxy's rules do not fit it; the proxy's log says why") from None
        for line in lines:
            log.info("%s: %s", engine.setting.server, masker.text(line) if masker else line)

    def _masked(self, message: Message, masker: Masker | None) -> Message | None:
        method = message["method"]
        if not self.engine.doors.passes(method):
            return None
        masker = masker or self.any_call()
        masked = {**masker.params(method, without(message, "params")), "jsonrpc": "2.0", "method": method}
        if "params" in message:
            masked["params"] = masker.params(method, object_at(message, "params"))
        return masked


async def review_against(engine: Engine, link: Link, *, strict: bool = False) -> list[str]:
    """Apply the profile, judge the rules against the live server, and return the summary.

    Raises SettingsError or TransportError. With `strict`, a rule that has no effect is an error too.
    """
    opened, catalogue = await link.ready(), link.catalogue
    try:
        await catalogue.refresh()
        asking = View(engine, Context(send=partial(send_own, link, engine.limits.lookup_seconds)))
        prompts = await listed_prompts(asking) if engine.written.prompts else {}
    except Refusal as refusal:
        raise TransportError(refusal.message) from None
    if engine.reviewed:
        return []  # by another request, meanwhile
    name, version = (str(opened.server_info.get(key, ""))[:60] for key in ("name", "version"))
    engine.enforce(with_profile(engine.written, name, catalogue.tools), catalogue.tools)
    review.check_names(engine, str(link.upstream), catalogue.tools, prompts)
    verdicts = await verdicts_on(list(catalogue.tools.values()), engine, catalogue)
    review.check_values(verdicts)
    if strict:
        review.check_effect(engine, verdicts)
    engine.reviewed = True
    server = f"{link.upstream} ({f'{name} {version}'.strip()}, MCP {opened.version})"
    return [engine.masker.listing(f"upstream {server}, {count_of_tools(len(verdicts))}"), *summary(engine, verdicts)]


async def verdicts_on(tools: list[Json], engine: Engine, catalogue: Catalogue) -> list[Verdict]:
    """The engine's verdicts, which it remembers, without keeping other callers waiting."""
    verdicts: list[Verdict] = []
    for listed in tools:
        verdicts.append(engine.verdict(listed, catalogue.tools, catalogue.ambiguous))
        if len(verdicts) % TOOLS_PER_TURN == 0:
            await asyncio.sleep(0)
    return verdicts


async def send_own(link: Link, seconds: float, request: OwnRequest) -> Json | None:
    """The result of one of the engine's own requests. Nothing about it reaches a client."""
    try:
        async with asyncio.timeout(seconds):
            result: Json | None = (await link.call(request.method, request.params, UNHEARD, request.headers)).get(
                "result"
            )
    except (TimeoutError, TransportError, Refusal):  # an app raises its own refusals
        return None
    return result
