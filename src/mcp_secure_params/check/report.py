"""What the checks found, by era, and its forms for programs: the official suite's JSON, and JUnit XML."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any
from xml.etree import ElementTree

from mcp_secure_params.check.checks import Check, Kind
from mcp_secure_params.check.wire import ERAS, Exchange
from mcp_secure_params.transport.messages import Message, encode

SEP = {"id": "SEP-3221", "url": "https://github.com/modelcontextprotocol/modelcontextprotocol/pull/3221"}

_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Status(IntEnum):
    """Of two findings for one check, the greater stands."""

    SKIPPED = 0
    SUCCESS = 1
    WARNING = 2
    FAILURE = 3


@dataclass(slots=True)
class Finding:
    """`note` quotes nothing of a peer's but names. `evidence` is the offending exchange, or a client's last words."""

    status: Status
    note: str = ""
    evidence: Message = field(default_factory=dict, repr=False)


@dataclass(slots=True)
class Verdicts:
    """The findings of one era. Of several that are equally bad, the first stands."""

    era: str
    findings: dict[Check, Finding] = field(default_factory=dict)

    def judge(self, check: Check, fault: str | None, evidence: Exchange | Message | None = None) -> None:
        """Record a pass, or else `fault`."""
        if not fault:
            self._record(check, Finding(Status.SUCCESS))
        else:
            self._record(check, _finding(check.kind is Kind.HARDENING, fault, evidence))

    def warn(self, check: Check, note: str, evidence: Exchange) -> None:
        self._record(check, _finding(True, note, evidence))

    def skip(self, checks: Iterable[Check], why: str) -> None:
        """Explain those of `checks` that have no finding yet."""
        for check in checks:
            self._record(check, Finding(Status.SKIPPED, why))

    def _record(self, check: Check, finding: Finding) -> None:
        if self.era in check.eras and (check not in self.findings or finding.status > self.findings[check].status):
            self.findings[check] = finding


def _finding(only_warns: bool, note: str, evidence: Exchange | Message | None) -> Finding:
    shown = evidence.as_json() if isinstance(evidence, Exchange) else evidence or {}
    return Finding(Status.WARNING if only_warns else Status.FAILURE, note, shown)


@dataclass(slots=True)
class Report:
    """`side` is "server" or "client", and `peer` is what that calls itself."""

    side: str
    checks: tuple[Check, ...]
    peer: str = ""
    eras: dict[str, Verdicts] = field(default_factory=lambda: {era: Verdicts(era) for era in ERAS})

    def name_peer(self, info: Message) -> None:
        self.peer = self.peer or " ".join(str(info[key]) for key in ("name", "version") if info.get(key))

    def findings(self, check: Check) -> dict[str, Finding]:
        return {era: self.eras[era].findings[check] for era in check.eras}

    def worst(self, check: Check) -> Finding:
        return max(self.findings(check).values(), key=lambda finding: finding.status)

    def counts(self) -> Counter[Status]:
        return Counter(self.worst(check).status for check in self.checks)

    def mask(self, mask: Callable[[Any], Any]) -> None:
        """Pass all that came from the peer through `mask`."""
        self.peer = mask(self.peer)
        for verdicts in self.eras.values():
            for finding in verdicts.findings.values():
                finding.evidence = {key: mask(value) for key, value in finding.evidence.items()}

    def as_json(self) -> list[Message]:
        """One entry a check, with the status of its worse era, as in the official suite's checks.json."""
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return [self._entry(check, now) for check in self.checks]

    def _entry(self, check: Check, timestamp: str) -> Message:
        worst = self.worst(check)
        eras = {
            era: {"status": finding.status.name, **({"note": finding.note} if finding.note else {}), **finding.evidence}
            for era, finding in self.findings(check).items()
        }
        return {
            "id": check.id,
            "name": check.name.title().replace("-", ""),
            "description": check.rule,
            "status": worst.status.name,
            "timestamp": timestamp,
            "specReferences": [SEP],
            **({"errorMessage": worst.note} if worst.note else {}),
            "details": {"eras": eras, **({"fix": check.fix} if worst.status > Status.SUCCESS else {})},
        }

    def as_junit(self) -> bytes:
        """A suite an era. JUnit has no warnings, so one passes and leaves its text as the case's output."""
        root = ElementTree.Element("testsuites", name=f"sep-3221 {self.side}")
        for era, verdicts in self.eras.items():
            counts = Counter(finding.status for finding in verdicts.findings.values())
            totals = {"tests": counts.total(), "failures": counts[Status.FAILURE], "skipped": counts[Status.SKIPPED]}
            name = f"{self.side}.{era}"
            suite = ElementTree.SubElement(root, "testsuite", {k: str(v) for k, v in totals.items()}, name=name)
            for check in self.checks:
                if finding := verdicts.findings.get(check):
                    _describe(ElementTree.SubElement(suite, "testcase", classname=name, name=check.id), check, finding)
        ElementTree.indent(root)
        xml: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
        return xml + b"\n"


def _describe(case: ElementTree.Element, check: Check, finding: Finding) -> None:
    note = _NOT_XML.sub("\ufffd", finding.note)
    detail = _NOT_XML.sub("\ufffd", f"{note}\n{encode(finding.evidence).decode()}\nFix: {check.fix}")
    if finding.status is Status.SKIPPED:
        ElementTree.SubElement(case, "skipped", message=note)
    elif finding.status is Status.FAILURE:
        ElementTree.SubElement(case, "failure", message=note).text = detail
    elif finding.status is Status.WARNING:
        ElementTree.SubElement(case, "system-out").text = f"WARNING: {detail}"
