"""Calls the one tool that the user named, and judges what holds for every reply, whichever probe it answers."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mcp_secure_params.check import checks, wire
from mcp_secure_params.check.checks import Check
from mcp_secure_params.check.report import Verdicts
from mcp_secure_params.check.schemas import CANARY, CANARY_NUMBER, Tool, value_at
from mcp_secure_params.check.session import Session
from mcp_secure_params.check.wire import BadProbe, Exchange, nodes, part, quotes
from mcp_secure_params.transport.messages import Message

# A task is watched for this many polls and then cancelled: the checker is after its responses, not its work.
TASK_POLLS, TASK_POLL_SECONDS = 10, 0.2

_REFUSALS = (wire.INVALID_PARAMS, wire.HEADER_MISMATCH, wire.MISSING_CAPABILITY)
# What the tool wrote, and the times, in which a number would match by chance.
_NOT_THE_RECORD = ("result", "error", "inputRequests", "createdAt", "lastUpdatedAt", "ttlMs", "pollIntervalMs")


@dataclass(frozen=True, slots=True, repr=False)
class Probe:
    """A call that the user says is valid and harmless. `other` is a second set of values, such as another tenant's."""

    tool: str
    arguments: Message = field(default_factory=dict)
    values: Message = field(default_factory=dict)
    other: Message | None = None

    def fit(self, tool: Tool) -> None:
        """Raise BadProbe unless the call is valid, since the refusal of an invalid one would prove nothing."""
        if misplaced := sorted(tool.secure.names.intersection(self.arguments) - tool.public.names):
            raise BadProbe(f"{misplaced[0]!r} is a secure parameter of {tool.name!r}: move it to --secure")
        given = [("--arguments", tool.public, self.arguments), ("--secure", tool.secure, self.values)]
        given += [("--other-secure", tool.secure, self.other)] if self.other is not None else []
        for flag, schema, values in given:
            objection = schema.objection(values)
            if not objection and schema is tool.secure and not schema.fault and not schema.names.issuperset(values):
                objection = "it has a key that the tool does not declare"
            if objection:
                takes = ", ".join(map(repr, sorted(schema.names))) or "nothing"
                raise BadProbe(f"{flag} does not fit {tool.name!r}: {objection}; it takes {takes}")
        if self.other == self.values:
            raise BadProbe("--other-secure is the same as --secure: give a second set of values")


@dataclass(slots=True, repr=False)
class Call:
    """`ran` is whether the server went ahead: it gave a result, asked for input, or began a task that did not fail."""

    exchange: Exchange
    ran: bool


@dataclass(slots=True, repr=False)
class Caller:
    session: Session
    verdicts: Verdicts
    tool: Tool
    probe: Probe

    async def call(
        self, arguments: Message, values: Any, extra: Message | None = None, headers: Mapping[str, str] | None = None
    ) -> Call:
        """`values` of None are left out. `extra` joins the params, and `headers` replace the rightful ones."""
        params = {"name": self.tool.name, "arguments": arguments}
        params |= ({} if values is None else {"secureArguments": values}) | (extra or {})
        if headers is None:
            headers = self.headers(arguments, {**arguments, **part(values)})
        exchange = await self.session.request("tools/call", params, headers)
        self._judge_error(exchange, exchange.error or (exchange.result.get("isError") and exchange.result))
        if exchange.result.get("resultType") == "task":
            return Call(exchange, await self._follow_task(exchange))
        return Call(exchange, exchange.succeeded)

    def headers(self, arguments: Message, values: Message) -> dict[str, str]:
        return self.tool.public.headers(arguments) | self.tool.secure.headers(values)

    def expect_error(self, check: Check, what: str, call: Call, *codes: int) -> bool:
        """Judge a call, described by `what`, that must get one of `codes`."""
        right = call.exchange.code in codes
        fault = f"A call {what} got {call.exchange.outcome}, not error {codes[0]}."
        self.verdicts.judge(check, None if right else fault, call.exchange)
        return right

    def expect_refusal(self, check: Check, what: str, call: Call) -> None:
        """Judge a call, described by `what`, that may be refused in any way."""
        if call.exchange.response is None and call.exchange.status not in range(400, 500):
            self.verdicts.judge(check, f"A call {what} got {call.exchange.outcome}.", call.exchange)
        else:
            self.verdicts.judge(check, f"A call {what} was accepted." if call.ran else None, call.exchange)

    def _repeats(self, message: Any, values: Any) -> bool:
        return quotes(message, values, known=[self.tool.definition, self.probe.arguments])

    def _judge_error(self, exchange: Exchange, error: Any) -> None:
        if exchange.response is not None and "result" not in exchange.response:
            self.verdicts.judge(checks.ERROR_SHAPE, self._shape_fault(exchange), exchange)
        if error:
            values = [self.probe.values, self.probe.other, CANARY, CANARY_NUMBER]
            # What the model wrote may be quoted back to it.
            known = [self.tool.definition, exchange.params.get("arguments"), error.get("code")]
            fault = "An error quotes a secure value." if quotes(error, values, known=known) else None
            self.verdicts.judge(checks.QUIET_ERRORS, fault, exchange)

    def _shape_fault(self, exchange: Exchange) -> str | None:
        if type(exchange.code) is not int or not isinstance(exchange.error.get("message"), str):
            return "An error lacks an integer code or a message."
        if part(exchange.response).get("id") != exchange.request["id"]:
            return f"Error {exchange.code} does not carry the request's id."
        # The proposal says 400 for both eras, but a legacy session carries its errors with 200.
        allowed = (None, 400) if self.session.modern else (None, 200, 400)
        if exchange.code in _REFUSALS and exchange.status not in allowed:
            return f"Error {exchange.code} came with HTTP {exchange.status}, not 400."
        return None

    async def _follow_task(self, created: Exchange) -> bool:
        """Judge each response about a task, and say whether the task went ahead."""
        task = {"taskId": created.result.get("taskId")}
        seen = [created, await self.session.request("tasks/update", {**task, "inputResponses": {}})]
        for poll in range(TASK_POLLS):
            await asyncio.sleep(TASK_POLL_SECONDS if poll else 0)
            seen.append(last := await self.session.request("tasks/get", task))
            if last.result.get("status") != "working":
                break
        if last.result.get("status") in ("working", "input_required"):
            seen.append(await self.session.request("tasks/cancel", task))
        for exchange in seen:
            if self._echoes(exchange.result):
                self.verdicts.judge(checks.TASK_ECHO, f"{exchange.request['method']} repeats a secure value.", exchange)
        if last.succeeded:
            self.verdicts.judge(checks.TASK_ECHO, None)
        else:
            self.verdicts.skip([checks.TASK_ECHO], f"tasks/get got {last.outcome}.")
        outcome = part(last.result, "result")
        failure = part(last.result, "error") or (outcome.get("isError") and outcome)
        if failure:
            self._judge_error(last, failure)
        return not failure

    def _echoes(self, task: Message) -> bool:
        # In what the tool itself says, a tenant id is data. A secret is not.
        record = {key: value for key, value in task.items() if key not in _NOT_THE_RECORD}
        secrets = [value_at(self.probe.values, path) for path in self.tool.secure.secrets()]
        has_field = any(isinstance(node, dict) and node.get("secureArguments") for node in nodes(task))
        return has_field or self._repeats(record, self.probe.values) or self._repeats(task, secrets)
