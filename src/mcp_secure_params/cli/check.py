"""`check server` and `check client`."""

import asyncio
import json
from collections.abc import Coroutine, Iterator
from pathlib import Path
from typing import Any

from cyclopts import App
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from mcp_secure_params.check.caller import Probe
from mcp_secure_params.check.checks import Check, Kind
from mcp_secure_params.check.client import check_client
from mcp_secure_params.check.report import Finding, Report, Status
from mcp_secure_params.check.scenarios import VALUES
from mcp_secure_params.check.server import check_server
from mcp_secure_params.check.wire import ERAS, BadProbe, CheckError
from mcp_secure_params.cli.arguments import (
    AsJson,
    Headers,
    JsonText,
    Name,
    Seconds,
    UsageError,
    parse_object,
    parse_target,
)
from mcp_secure_params.cli.credentials import masker_for
from mcp_secure_params.cli.reports import clip, show, show_json
from mcp_secure_params.cli.terminal import plain, say
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.transport.targets import Url

# From this width on, the table has room for each check's rule.
WIDE_COLUMNS = 120

_MARKS = {
    Status.SUCCESS: ("pass", "green"),
    Status.FAILURE: ("FAIL", "bold red"),
    Status.WARNING: ("warn", "yellow"),
    Status.SKIPPED: ("skip", "dim"),
}
_LABELS = {"request": "Request", "headers": "Headers", "httpStatus": "HTTP", "response": "Reply", "log": "Log"}

app = App(name="check", help="Judge a server or a client against SEP-3221. Exits 1 if a check fails.")


@app.command(sort_key=0)
def server(
    *target: str,
    tool: Name = None,
    arguments: JsonText = None,
    secure: JsonText = None,
    other_secure: JsonText = None,
    header: Headers = (),
    timeout: Seconds = 10,
    as_json: AsJson = False,
    junit: Path | None = None,
) -> int:
    """Judge a server, in each era that it speaks.

    Without --tool, no tool is called. With --tool, the call is sent some dozens of times, mostly with one thing wrong.
    A faulty server will run those too, so choose a call that is harmless to repeat.

    Args:
        target: The server's URL, or -- COMMAND [ARG...] at the end.
        tool: A tool with secure parameters, to call.
        arguments: Valid ordinary arguments for it, as a JSON object.
        secure: Valid secure values for it, as a JSON object. The report masks them.
        other_secure: A second valid set, to replay state with if the server takes no made-up values.
        header: 'NAME: VALUE', sent with each HTTP request. May be repeated.
        timeout: Seconds to wait for each answer.
        as_json: Print the results in the official conformance suite's shape.
        junit: Also write the results to this file as JUnit XML.
    """
    where = parse_target(target, header)
    given = parse_object(arguments, "--arguments"), parse_object(secure, "--secure")
    other = None if other_secure is None else parse_object(other_secure, "--other-secure")
    if tool is None and (arguments, secure, other_secure) != (None, None, None):
        raise UsageError("--arguments, --secure and --other-secure describe a call: name its tool with --tool")
    headers = where.headers.values() if isinstance(where, Url) else ()
    masker = Masker([given[1], other, *headers], (), masker_for(where))
    probe = None if tool is None else Probe(tool, *given, other)
    return _finish(check_server(where, probe, timeout), masker, as_json, junit)


@app.command(sort_key=1)
def client(*command: str, timeout: Seconds = 30, as_json: AsJson = False, junit: Path | None = None) -> int:
    """Judge a client, by running it against a server of the checker's own.

    The command runs once a scenario, with the server's URL as its last argument. MCP_CONFORMANCE_PROTOCOL_VERSION has
    the version to speak, and MCP_CONFORMANCE_CONTEXT a JSON object. The client binds that object's secureArguments,
    lists the tools, makes each of its toolCalls whose tool it kept, accepts any elicitation, and exits.

    Args:
        command: -- COMMAND [ARG...], at the end.
        timeout: Seconds to wait for each run.
        as_json: Print the results in the official conformance suite's shape.
        junit: Also write the results to this file as JUnit XML.
    """
    if not command or not command[0] or "://" in command[0]:
        raise UsageError("name the client's command: check client -- COMMAND [ARG...]")
    return _finish(check_client(command, timeout), Masker([VALUES]), as_json, junit)


def _finish(checking: Coroutine[Any, Any, Report], masker: Masker, as_json: bool, junit: Path | None) -> int:
    try:
        report = asyncio.run(checking)
    except BadProbe as error:
        raise UsageError(str(error)) from None
    except CheckError as error:
        say(f"error: {error}" + (f". Its last words: {clip(masker.text(error.log))}" if error.log else ""))
        return 1
    # Under "data" no key belongs to the protocol, so numbers are masked as well.
    report.mask(lambda evidence: masker.error({"data": evidence})["data"])
    if as_json:
        show_json(report.as_json())
    else:
        show(*_blocks(report, wide=Console().width >= WIDE_COLUMNS))
    if junit:
        try:
            junit.parent.mkdir(parents=True, exist_ok=True)
            junit.write_bytes(report.as_junit())
        except OSError as error:
            raise UsageError(f"cannot write {junit}: {error.strerror}; give --junit another path") from None
    return 1 if report.counts()[Status.FAILURE] else 0


def _blocks(report: Report, *, wide: bool) -> Iterator[RenderableType]:
    yield Text(f"SEP-3221 {report.side} checks" + (f": {clip(plain(report.peer))}" if report.peer else ""), "bold")
    yield _table(report, wide)
    for status in (Status.FAILURE, Status.WARNING):
        for check in report.checks:
            if report.worst(check).status is status:
                yield from _explanation(check, report.findings(check))
    yield from _skips(report)
    counts = report.counts()
    words = {Status.SUCCESS: "passed", Status.FAILURE: "failed", Status.WARNING: "warned", Status.SKIPPED: "skipped"}
    yield Text(", ".join(f"{counts[status]} {word}" for status, word in words.items()), "bold")


def _table(report: Report, wide: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("Check", overflow="fold")
    for era in ERAS:
        table.add_column(era, no_wrap=True)
    if wide:
        table.add_column("Rule", style="dim")
    for kind in Kind:
        table.add_row(Text(kind, "bold"))
        for check in (it for it in report.checks if it.kind is kind):
            findings = report.findings(check)
            marks = [Text(*_MARKS[findings[era].status]) if era in findings else "" for era in ERAS]
            table.add_row(check.name, *marks, *([check.rule] if wide else []))
        table.add_section()
    return table


def _explanation(check: Check, findings: dict[str, Finding]) -> Iterator[RenderableType]:
    faults = {era: finding for era, finding in findings.items() if finding.status > Status.SUCCESS}
    rows = _rows()
    for note in dict.fromkeys(finding.note for finding in faults.values()):
        eras = [era for era, finding in faults.items() if finding.note == note]
        rows.add_row("Found", Text(f"{clip(plain(note))} ({', '.join(eras)})"))
        for key, value in faults[eras[0]].evidence.items():
            text = value if key == "log" else json.dumps(value, ensure_ascii=False, default=str)
            rows.add_row(_LABELS[key], Text(clip(plain(text))))
    rows.add_row("Fix", Text(check.fix))
    yield Text.assemble(_MARKS[max(finding.status for finding in faults.values())], " ", (check.id, "bold"))
    yield from (rows, "")


def _skips(report: Report) -> Iterator[RenderableType]:
    reasons: dict[str, dict[str, list[str]]] = {}
    for check in report.checks:
        for era, finding in report.findings(check).items():
            if finding.status is Status.SKIPPED:
                reasons.setdefault(finding.note, {}).setdefault(check.name, []).append(era)
    for note, skipped in reasons.items():
        eras = ", ".join(sorted({era for eras in skipped.values() for era in eras}, reverse=True))
        subject = next(iter(skipped)) if len(skipped) == 1 else f"{len(skipped)} checks"
        rows = _rows()
        rows.add_row("Why", Text(plain(note)))
        yield from (Text.assemble(_MARKS[Status.SKIPPED], " ", (subject, "bold"), f" ({eras})"), rows, "")


def _rows() -> Table:
    rows = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    rows.add_column(style="dim", width=max(map(len, _LABELS.values())))
    rows.add_column(overflow="fold")
    return rows
