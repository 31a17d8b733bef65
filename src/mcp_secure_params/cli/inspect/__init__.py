"""The `inspect` command."""

import asyncio
from dataclasses import asdict, dataclass

from rich.text import Text

from mcp_secure_params.cli.arguments import PLACEHOLDER, AsJson, Directory, Headers, Name, Seconds, parse_target
from mcp_secure_params.cli.connecting import ANSWER_SECONDS, connected
from mcp_secure_params.cli.credentials import masker_for
from mcp_secure_params.cli.hosts import Entry, file_named_by, target_of
from mcp_secure_params.cli.hosts.file import NO_PROJECT
from mcp_secure_params.cli.inspect.advice import proxy_line, wrap_line
from mcp_secure_params.cli.inspect.findings import Findings, examine
from mcp_secure_params.cli.inspect.names import Scope
from mcp_secure_params.cli.inspect.screen import blocks
from mcp_secure_params.cli.reports import clip, show, show_json
from mcp_secure_params.cli.terminal import plain
from mcp_secure_params.config.targets import is_enabled
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.masking import MASK
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.summary import count_of_tools
from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.transport.targets import Target

# More servers than this, started together, would make each other miss the timeout.
SERVERS_AT_ONCE = 4


@dataclass(slots=True)
class _Report:
    name: str
    project: str = NO_PROJECT
    server: str | None = None
    """Its own name and version."""
    protocol: str | None = None
    findings: Findings | None = None
    command: str | None = None
    error: str | None = None
    disabled: bool = False

    def as_json(self) -> Json:
        fields: Json = asdict(self) | {"project": None if self.project == NO_PROJECT else self.project}
        findings: Json = fields.pop("findings") or {}
        return {**fields, **findings}


def inspect(
    *target: str,
    server: Name = None,
    project: Directory = None,
    header: Headers = (),
    timeout: Seconds = ANSWER_SECONDS,
    as_json: AsJson = False,
) -> int:
    """Find the parameters that a server should not leave to the model.

    It lists the server's tools and calls none, prints the command that pins those parameters, and exits 1 if there
    are any. Given a host's config file, it starts each server there as the host would, so use only a file that you
    trust. For example:

        mcp-secure-params inspect -- uvx mcp-server-git
        mcp-secure-params inspect ~/.cursor/mcp.json

    Args:
        target: A URL, a host's config file, or -- COMMAND [ARG...] at the end.
        server: Inspect only this entry of the config file.
        project: Inspect only the entries of this project in ~/.claude.json, or of "none".
        header: Send this header to a server at a URL. May be repeated.
        timeout: Seconds to wait for each answer. By default 10.
        as_json: Print an array with an object for each server.
    """
    if file := file_named_by(target, header, server, project):
        has_projects = any(entry.project != NO_PROJECT for entry in file.entries(None, None))
        reports = asyncio.run(_entries(file.entries(server, project), timeout, has_projects))
    else:
        where = parse_target(target, header)
        reports = [report := _Report(str(where))]
        if (found := asyncio.run(_examine(report, where, timeout))).proposed:
            report.command = proxy_line(found, where)
    if as_json:
        show_json([report.as_json() for report in reports])
    else:
        for report in reports:
            _show(report, first=report is reports[0])
    return int(any(report.error or (report.findings and report.findings.need_action) for report in reports))


async def _entries(entries: list[Entry], timeout: float, has_projects: bool) -> list[_Report]:
    turns = asyncio.Semaphore(SERVERS_AT_ONCE)

    async def one(entry: Entry) -> _Report:
        report = _Report(entry.name, entry.project)
        try:
            entry.fields()
            if not is_enabled(entry.node):
                report.disabled = True
                return report
            async with turns:
                found = await _examine(report, target_of(entry), timeout)
        except (SettingsError, TransportError) as error:
            report.error = str(error)
        else:
            report.command = wrap_line(found, entry, has_projects=has_projects) if found.proposed else None
        return report

    return await asyncio.gather(*map(one, entries))


async def _examine(report: _Report, target: Target, timeout: float) -> Findings:
    masker = masker_for(target)
    async with connected(target, timeout, masker) as link:
        opened = await link.ready()
    report.server = masker.text(" ".join(str(opened.server_info.get(key, "")) for key in ("name", "version")).strip())
    report.protocol, report.findings = opened.version, examine(opened, link.catalogue)
    return report.findings


def _show(report: _Report, *, first: bool) -> None:
    name = report.name + ("" if report.project == NO_PROJECT else f" in {report.project}")
    title = Text.assemble("" if first else "\n", (plain(name), "bold cyan"), ": ")
    if (found := report.findings) is None:
        state = Text("disabled", "dim") if report.disabled else Text(plain(f"error: {report.error}"), "red")
        return show(title + state, wrap=False)
    about = f"{clip(plain(report.server or ''))}, MCP {report.protocol}, {count_of_tools(len(found.tools))}"
    show(title + about, *blocks(found))
    if report.command is None:
        return show(Text("Nothing to pin.", "bold"))
    kinds = {candidate.kind for candidate in found.proposed}
    steps = [f"replace each {PLACEHOLDER}"] * bool(kinds - {Scope.CREDENTIAL})
    steps += ["set the variables of --bind-secret"] * (Scope.CREDENTIAL in kinds)
    steps += [f"fill in each {MASK}"] * (MASK in report.command)
    show(Text(f"To pin them, {' and '.join(steps)}:", "bold"))
    return show(Text(f"  {plain(report.command)}"), wrap=False)
