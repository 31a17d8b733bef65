"""Judges a server in each era that it speaks."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace

from mcp_secure_params.check import checks, wire
from mcp_secure_params.check.caller import Caller, Probe
from mcp_secure_params.check.listing import Listing, judge_schemas, judge_variants
from mcp_secure_params.check.probes import try_probes, try_unnegotiated, try_valid_call
from mcp_secure_params.check.report import Report, Verdicts
from mcp_secure_params.check.schemas import Tool
from mcp_secure_params.check.session import Lost, Session
from mcp_secure_params.check.wire import BadProbe, CheckError, Exchange, declaration_fault, part
from mcp_secure_params.transport.targets import Target

# Enough to choose from, and still one line.
MAX_SUGGESTED = 5

_HINTS = {
    401: "give credentials with --header",
    403: "give credentials with --header",
    404: "check the path, which is often /mcp",
    405: "check the path, which is often /mcp",
}


async def check_server(target: Target, probe: Probe | None, timeout: float) -> Report:
    """No tool is called without `probe`. Raises CheckError, or TransportError if a command cannot be started."""
    report = Report("server", checks.SERVER_CHECKS)
    # Legacy goes first because servers of both eras answer initialize, if only to refuse it: silence is final.
    runs = [_Run(report, report.eras[era], target, probe, timeout) for era in (wire.LEGACY, wire.MODERN)]
    for run in runs:
        await run.judge()
    if not any(run.spoken for run in runs):
        raise max(runs, key=lambda run: run.timed_out).unreachable()
    names = sorted({name for run in runs for name in run.tools})
    if probe and names and probe.tool not in names:
        listed = ", ".join(map(repr, names[:MAX_SUGGESTED])) + (", ..." if len(names) > MAX_SUGGESTED else "")
        raise BadProbe(f"{probe.tool!r} is not a tool with secure parameters; give --tool one of {listed}")
    return report


@dataclass(slots=True, repr=False)
class _Run:
    """The checks of one era."""

    report: Report
    verdicts: Verdicts
    target: Target
    probe: Probe | None
    timeout: float
    spoken: bool = False
    tools: dict[str, Tool] = field(default_factory=dict)
    _session: Session = field(init=False)
    _greeting: Exchange = field(init=False)
    _open: AsyncExitStack = field(default_factory=AsyncExitStack)

    async def judge(self) -> None:
        try:
            async with self._open:
                why_not = await self._run()
        except Lost as lost:
            why_not = f"The checks were cut short: {lost}."
        self.verdicts.skip(checks.SERVER_CHECKS, why_not)

    @property
    def timed_out(self) -> bool:
        return self._session.timed_out

    def unreachable(self) -> CheckError:
        greeting, session = self._greeting, self._session
        if self.timed_out:
            hint = "check that it is an MCP server, or raise --timeout"
        elif session.http:
            hint = _HINTS.get(greeting.status or 0, "check that an MCP server is running there")
        else:
            hint = "check that the command starts an MCP server on stdio"
        cause = greeting.problem or f"{self.target} answered initialize with {greeting.outcome}"
        return CheckError(f"{cause}; {hint}", session.last_log)

    async def _run(self) -> str:
        """Run what can be run, and return why the rest was not."""
        verdicts, probe = self.verdicts, self.probe
        await self._connect(wire.EXTENSION)
        modern, greeting = self._session.modern, self._greeting
        if self.timed_out and not modern:
            raise self.unreachable()
        versions = greeting.result.get("supportedVersions")
        self.spoken = greeting.succeeded and (not modern or (isinstance(versions, list) and wire.MODERN in versions))
        if not self.spoken:
            return f"The server does not speak this era: {greeting.request['method']} got {greeting.outcome}."

        identifier, others = self._judge_greeting()
        if identifier != wire.EXTENSION or others:
            await self._connect(identifier, *others)
        capable = await Listing.fetch(self._session)
        self.tools = capable.secure_tools()
        if not self.tools and identifier not in part(greeting.result, "capabilities", "extensions"):
            return "The server does not have the extension in this era."
        verdicts.judge(checks.LISTS, capable.fault, capable.pages[-1])
        if not self.tools:
            return "No listed tool has a secureInputSchema."
        judge_schemas(verdicts, capable, self.tools)

        caller, why_not = None, "Nothing was called: name a harmless call with --tool, --arguments and --secure."
        if probe and (tool := self.tools.get(probe.tool)):
            probe.fit(tool)
            caller = Caller(self._session, verdicts, tool, probe)
            if valid := await try_valid_call(caller):
                await try_probes(caller, valid)
                why_not = "No probe drew an error."
            else:
                caller, why_not = None, "The server refuses even the call as given, so a refusal would prove nothing."
        elif probe:
            why_not = "The tool is not listed in this era."

        await self._connect(*others)
        judge_variants(verdicts, capable, await Listing.fetch(self._session), self.tools)
        if caller:
            await try_unnegotiated(replace(caller, session=self._session), identifier)
        return why_not

    def _judge_greeting(self) -> tuple[str, list[str]]:
        """The identifier to go on with, and the other extensions to declare."""
        greeting, modern = self._greeting, self._session.modern
        self.report.name_peer(part(greeting.result, "serverInfo") or part(greeting.result, "_meta", wire.SERVER_KEY))
        capabilities = part(greeting.result, "capabilities")
        fault = declaration_fault(capabilities)
        evidence = replace(greeting, response={"result": {"capabilities": capabilities}})
        self.verdicts.judge(
            checks.ADVERTISED if modern else checks.INITIALIZE, fault and f"The server {fault}.", evidence
        )
        extensions = part(capabilities, "extensions")
        only_toolbox = wire.TOOLBOX in extensions and wire.EXTENSION not in extensions
        others = [wire.TASKS] if modern and wire.TASKS in extensions else []
        return wire.TOOLBOX if only_toolbox else wire.EXTENSION, others

    async def _connect(self, *extensions: str) -> None:
        """Go on as a client that declares `extensions`. In the legacy era that takes a new session."""
        if self.spoken and self._session.modern:
            self._session.extensions = extensions
            return
        await self._open.aclose()  # two copies of a server might fight over a port or a file
        self._session = Session(self.target, self.verdicts.era, extensions, self.timeout)
        self._greeting = await self._open.enter_async_context(self._session.opened())
