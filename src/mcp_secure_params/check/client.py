"""Runs a client through each scenario, as the official suite does, and judges the requests that it sent."""

import asyncio
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from mcp_secure_params.check import checks, scenarios, wire
from mcp_secure_params.check.checks import Check
from mcp_secure_params.check.report import Report, Verdicts
from mcp_secure_params.check.scenarios import SCENARIOS, VALUES, Stage, Step
from mcp_secure_params.check.schemas import Schema, without
from mcp_secure_params.check.wire import CheckError, Exchange, declaration_fault, part, quotes
from mcp_secure_params.transport.child import CHUNK_BYTES, GRACE_SECONDS, Child
from mcp_secure_params.transport.framing import Lines
from mcp_secure_params.transport.http_server import listening
from mcp_secure_params.transport.messages import Message, encode
from mcp_secure_params.transport.targets import Command

HOST = "127.0.0.1"
# Only the last line of a client's stderr is kept, and a longer one would explain nothing.
MAX_LOG_LINE_BYTES = 4096


@dataclass(slots=True)
class _Run:
    """One run of the client. `status` is None if it had to be stopped."""

    stage: Stage
    status: int | None = None
    last_log: str = ""

    @property
    def has_extension(self) -> bool:
        declared = [part(_capabilities(exchange), "extensions") for exchange in self.stage.exchanges]
        return not declared or any(wire.EXTENSION in it or wire.TOOLBOX in it for it in declared)

    @property
    def ending(self) -> str:
        return "was stopped at the --timeout" if self.status is None else f"exited with status {self.status}"


async def check_client(argv: Sequence[str], timeout: float) -> Report:
    """Raises CheckError, or TransportError if the command cannot be started."""
    report = Report("client", checks.CLIENT_CHECKS)
    runs: list[_Run] = []
    for era, verdicts in report.eras.items():
        for scenario in (it for it in SCENARIOS if era in it.eras):
            runs.append(run := await _run(argv, Stage(scenario, era), timeout))
            if run.status is None and not any(it.stage.contacted for it in runs):
                raise _no_client(argv, run)
            if scenario is SCENARIOS[0] and not run.stage.exchanges:
                break
            _judge(report, verdicts, run)
        spoke = bool(verdicts.findings)
        why_not = "The client did not get far enough." if spoke else "The client does not speak this era."
        verdicts.skip(checks.CLIENT_CHECKS, why_not)
    if not any(run.stage.exchanges for run in runs):
        raise _no_client(argv, runs[0])
    return report


def _no_client(argv: Sequence[str], run: _Run) -> CheckError:
    fix = "it must speak MCP to the URL that is appended to its arguments"
    return CheckError(f"{Command(tuple(argv))} {run.ending} without sending a request; {fix}", run.last_log)


async def _run(argv: Sequence[str], stage: Stage, timeout: float) -> _Run:
    with socket.create_server((HOST, 0)) as spare:
        port = spare.getsockname()[1]
    env = {
        "MCP_CONFORMANCE_SCENARIO": stage.scenario.name,
        "MCP_CONFORMANCE_CONTEXT": encode(stage.scenario.context).decode(),
        "MCP_CONFORMANCE_PROTOCOL_VERSION": stage.era,
    }
    run = _Run(stage)
    async with listening(stage.serve, HOST, port):
        child = await Child.start(Command((*argv, f"http://{HOST}:{port}/mcp"), env))
        child.stdin.close()
        readers = [asyncio.create_task(_last_line(stream)) for stream in (child.stderr, child.stdout)]
        try:
            await child.exits_within(timeout)
            run.status = child.status
        finally:
            await child.stop()
            done, unfinished = await asyncio.wait(readers, timeout=GRACE_SECONDS)
            for reader in unfinished:
                reader.cancel()
    run.last_log = next((it.result() for it in readers if it in done and it.result()), "")
    return run


async def _last_line(stream: asyncio.StreamReader) -> str:
    lines, last = Lines(MAX_LOG_LINE_BYTES), b""
    while True:
        chunk = await stream.read(CHUNK_BYTES)
        last = next((it for it in reversed(lines.feed(chunk or b"\n")) if isinstance(it, bytes) and it.strip()), last)
        if not chunk:
            return last.decode(errors="replace").strip()


def _capabilities(exchange: Exchange) -> Message:
    return part(exchange.params, "capabilities") or part(exchange.params, "_meta", wire.CAPABILITIES_KEY)


def _judge(report: Report, verdicts: Verdicts, run: _Run) -> None:
    for exchange in run.stage.exchanges:
        method, meta = exchange.request["method"], part(exchange.params, "_meta")
        report.name_peer(part(exchange.params, "clientInfo") or part(meta, wire.CLIENT_KEY))
        fault = declaration_fault(_capabilities(exchange))
        if method == "initialize":
            verdicts.judge(checks.INITIALIZE, fault and f"The client {fault}.", exchange)
        else:
            verdicts.judge(checks.DECLARED, fault and f"In {method!r}, the client {fault}.", exchange)
    judges = {scenarios.CALLS.name: _judge_calls, scenarios.OVERLAP.name: _judge_overlap}
    judges.get(run.stage.scenario.name, _judge_retry)(verdicts, run)


def _demand(verdicts: Verdicts, run: _Run, step: Step, *affected: Check) -> list[Exchange]:
    """The calls of a tool that the client had to call."""
    calls = run.stage.calls(step)
    if not calls and not run.has_extension:
        verdicts.skip(checks.CLIENT_CHECKS, "The client does not have the extension in this era.")
        return calls
    for check in () if calls else affected:
        fault = f"In {run.stage.scenario.name}, the client {run.ending} without calling the valid tool {step.name!r}."
        verdicts.judge(check, fault, {"log": run.last_log} if run.last_log else None)
    return calls


def _judge_calls(verdicts: Verdicts, run: _Run) -> None:
    query = scenarios.QUERY
    for call in _demand(verdicts, run, query, checks.ARGUMENTS_PASSED, checks.VALUES_PASSED):
        same = call.params.get("arguments") == query.arguments
        verdicts.judge(checks.ARGUMENTS_PASSED, None if same else "arguments is not what the model wrote.", call)
        sent = part(call.params, "secureArguments")
        wrong = [name for name, value in query.values.items() if sent.get(name) != value]
        fault = f"secureArguments lacks {wrong[0]!r}, or has another value for it." if wrong else None
        verdicts.judge(checks.VALUES_PASSED, fault, call)

    for call in _demand(verdicts, run, scenarios.ROUTED, checks.MIRRORS):
        right = call.headers == Schema(scenarios.ROUTED.secure).headers(VALUES)
        verdicts.judge(checks.MIRRORS, None if right else "Mcp-Param-Region is missing or wrongly encoded.", call)

    for step in run.stage.scenario.steps:
        for call in run.stage.calls(step):
            extra = part(call.params, "secureArguments").keys() - step.values.keys()
            astray = extra or quotes(without(call.params, "secureArguments"), VALUES)
            fault = f"The call of {step.name!r} has a value that the tool does not declare, or has one out of place."
            verdicts.judge(checks.ONLY_DECLARED, fault if astray else None, call)

    # The client got as far as the injected call only if it made the one before.
    if run.stage.calls(scenarios.ROUTED):
        verdicts.judge(checks.STOPS_COLLISION, None)
    for call in run.stage.calls(scenarios.INJECTED):
        passed_on = quotes(call.params, scenarios.INJECTED.arguments["tenant_id"])
        verdicts.judge(checks.STOPS_COLLISION, "The model's 'tenant_id' was sent." if passed_on else None, call)


def _judge_overlap(verdicts: Verdicts, run: _Run) -> None:
    if not _demand(verdicts, run, scenarios.QUERY, checks.DROPS_OVERLAP):
        return
    for check, step in (
        (checks.DROPS_OVERLAP, scenarios.OVERLAPPING),
        (checks.DROPS_HIDDEN_OVERLAP, scenarios.HIDDEN_OVERLAP),
    ):
        calls = run.stage.calls(step)
        fault = f"The client called {step.name!r}, which has 'tenant_id' in both schemas." if calls else None
        verdicts.judge(check, fault, calls[0] if calls else None)


def _judge_retry(verdicts: Verdicts, run: _Run) -> None:
    calls = _demand(verdicts, run, scenarios.CONFIRM, checks.RETRANSMITS)
    if len(calls) == 1:
        # A client need not support elicitation, and then has no retry to get wrong.
        if "elicitation" in _capabilities(calls[0]):
            verdicts.judge(checks.RETRANSMITS, f"The client {run.ending} without retrying the call.", calls[0])
        verdicts.skip([checks.RETRANSMITS], "The client does not declare elicitation, and did not retry.")
    for retry in calls[1:]:
        fault, values = None, part(retry.params, "secureArguments")
        if not values or values != calls[0].params.get("secureArguments"):
            fault = "The retry does not have the first call's secureArguments."
        elif retry.params.get("requestState") != scenarios.STATE or not retry.params.get("inputResponses"):
            fault = "The retry lacks requestState or inputResponses."
        verdicts.judge(checks.RETRANSMITS, fault, retry)
