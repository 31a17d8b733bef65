"""The `inspect` command."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from mcp_secure_params.cli.arguments import AsJson, Seconds, UsageError, parse_target
from mcp_secure_params.cli.choosing import (
    NO_OPTIONS,
    ChosenServer,
    ServerOptions,
    behind,
    by_flags,
    file_of,
    in_config,
)
from mcp_secure_params.cli.connecting import ANSWER_SECONDS, connected
from mcp_secure_params.cli.hosts import Entry, HostFile
from mcp_secure_params.cli.hosts.file import NO_PROJECT
from mcp_secure_params.cli.inspect.advice import (
    Advice,
    CommandFrame,
    advice_on,
    advice_on_draft,
    proxy_frame,
    wrap_frame,
)
from mcp_secure_params.cli.inspect.draft import save_draft
from mcp_secure_params.cli.inspect.findings import Findings, examine
from mcp_secure_params.cli.inspect.layout import blocks
from mcp_secure_params.cli.reports import clip, show, show_json
from mcp_secure_params.cli.rule_options import NO_RULES, RuleOptions
from mcp_secure_params.cli.terminal import plain
from mcp_secure_params.cli.wrap.entries import proxy_line
from mcp_secure_params.config.targets import is_enabled
from mcp_secure_params.core.errors import Refusal, SettingsError
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.summary import count_of_tools
from mcp_secure_params.transport.messages import TransportError

# More servers than this, started together, would make each other miss the timeout.
SERVERS_AT_ONCE = 4


@dataclass(slots=True)
class _Inspection:
    """One server to inspect, and then what came of it."""

    name: str
    chosen: ChosenServer | None = None
    """None for an entry that is disabled, or cannot be read."""
    frame: CommandFrame | None = None
    """None where the rules are in the proxy's file."""
    project: str = NO_PROJECT
    has_policy_file: bool = False
    server: str | None = None
    """Its own name and version."""
    protocol: str | None = None
    findings: Findings | None = None
    advice: Advice = field(default_factory=Advice)
    error: str | None = None

    def as_json(self) -> Json:
        return {
            "name": self.name,
            "project": None if self.project == NO_PROJECT else self.project,
            "server": self.server,
            "protocol": self.protocol,
            "command": self.advice.command,
            "error": self.error,
            "disabled": not (self.findings or self.error),
            **(self.findings.as_json() if self.findings else {}),
        }


def inspect(
    *target: str,
    options: ServerOptions = NO_OPTIONS,
    draft: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    timeout: Seconds = ANSWER_SECONDS,
    as_json: AsJson = False,
    rules: RuleOptions = NO_RULES,
) -> int:
    """Show what a server leaves open to the model, and how to confine it.

    It lists the tools and calls none, shows each as pinned, confined, free, closed or open under the rules in force,
    and exits 1 if any is open. Given a file, it starts each server there, so use only a file that you trust. For
    example:

        mcp-secure-params inspect -- uvx mcp-server-git
        mcp-secure-params inspect --draft policy.yaml -- python server.py
        mcp-secure-params inspect ~/.cursor/mcp.json
        mcp-secure-params inspect proxy.yaml --claims '{"org_id": "acme"}'

    Args:
        target: A URL, a host's or the proxy's config file, or -- COMMAND [ARG...] at the end.
        draft: Write a policy for the server to this new file, with blanks to fill in.
        timeout: Seconds to wait for each answer. By default 10.
        as_json: Print an array with an object for each server.
    """
    file = file_of(target, options)
    inspections = _inspections(file, target, options, rules)
    if draft:
        _check_draft(draft, inspections)
    asyncio.run(_examine(inspections[0], timeout) if file is None else _examine_each(inspections, timeout))
    if draft and (found := (only := inspections[0]).findings):
        save_draft(draft, found, only.server or only.name)
        only.advice = advice_on_draft(str(draft), only.frame)
    if as_json:
        show_json([each.as_json() for each in inspections])
    else:
        for each in inspections:
            _show(each, first=each is inspections[0])
    return int(any(each.error or (each.findings and each.findings.need_action) for each in inspections))


def _inspections(
    file: Path | HostFile | None, words: Sequence[str], options: ServerOptions, rules: RuleOptions
) -> list[_Inspection]:
    if isinstance(file, Path):
        return [_Inspection(each.server.name, each) for each in in_config(file, options, rules)]
    if file is None:
        target = parse_target(words, options.header)
        chosen = by_flags(target, rules)
        return [_Inspection(str(target), chosen, proxy_frame(target, rules), has_policy_file=bool(rules.policy))]
    has_projects = any(entry.project != NO_PROJECT for entry in file.entries(None, None))
    return [_of_entry(entry, rules, has_projects) for entry in file.entries(options.server, options.project)]


def _of_entry(entry: Entry, rules: RuleOptions, has_projects: bool) -> _Inspection:
    inspection = _Inspection(entry.name, project=entry.project)
    try:
        line = proxy_line(entry)
        inspection.chosen = behind(entry, rules) if is_enabled(entry.node) else None
    except SettingsError as error:
        inspection.error = str(error)
        return inspection
    inspection.has_policy_file = bool(rules.policy or (line and line.values("--policy")))
    if not (line and line.values("--config")):
        inspection.frame = wrap_frame(entry, rules, has_projects=has_projects)
    return inspection


def _check_draft(draft: Path, inspections: list[_Inspection]) -> None:
    if len(inspections) > 1:
        raise UsageError("a draft is for one server; choose it with --server")
    if inspections[0].has_policy_file:
        raise UsageError("the server has a policy file already, which a draft would displace; add to that file")
    if os.path.lexists(draft):
        raise UsageError(f"{draft} exists; remove it, or give --draft another name")


async def _examine_each(inspections: list[_Inspection], timeout: float) -> None:
    """One server of a file that fails is reported beside the others."""
    turns = asyncio.Semaphore(SERVERS_AT_ONCE)

    async def one(inspection: _Inspection) -> None:
        try:
            async with turns:
                await _examine(inspection, timeout)
        except (SettingsError, TransportError) as error:
            inspection.error = str(error)

    await asyncio.gather(*map(one, inspections))


async def _examine(inspection: _Inspection, timeout: float) -> None:
    if (chosen := inspection.chosen) is None:
        return
    try:
        async with connected(chosen, timeout) as server:
            opened = await server.link.ready()
    except Refusal as refusal:
        raise SettingsError(f"the proxy would refuse this caller: {refusal}. See --claims and --header") from None
    name = " ".join(str(opened.server_info.get(key, "")) for key in ("name", "version")).strip()
    inspection.server, inspection.protocol = server.view.masker.listing(name), opened.version
    inspection.findings = examine(server, opened)
    inspection.advice = advice_on(inspection.findings, inspection.frame)


def _show(inspection: _Inspection, *, first: bool) -> None:
    name = inspection.name + ("" if inspection.project == NO_PROJECT else f" in {inspection.project}")
    title = Text.assemble("" if first else "\n", (plain(name), "bold cyan"), ": ")
    if (found := inspection.findings) is None:
        state = Text(plain(f"error: {inspection.error}"), "red") if inspection.error else Text("disabled", "dim")
        show(title + state, wrap=False)
        return
    about = f"{clip(plain(inspection.server or ''))}, MCP {inspection.protocol}, {count_of_tools(len(found.tools))}"
    show(title + about, *blocks(found), *(Text(plain(each)) for each in inspection.advice.sentences))
    if inspection.advice.command:
        show(Text(f"  {plain(inspection.advice.command)}"), wrap=False)
