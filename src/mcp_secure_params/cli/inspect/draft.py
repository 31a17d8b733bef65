"""Writes a draft's plan as a commented policy file. The server's words are quoted, or are one line of a comment."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from mcp_secure_params.cli.arguments import UsageError
from mcp_secure_params.cli.inspect.findings import Findings
from mcp_secure_params.cli.inspect.plan import PlannedRule, Treatment, plan_for
from mcp_secure_params.core.notation.shapes import BLANK

# A server's description is cut to this length, so that a comment stays a line.
MAX_COMMENT_LENGTH = 100

_BARE = re.compile(r"(?!(?i:null|true|false|yes|no|on|off|y|n)$)[A-Za-z_][A-Za-z0-9_.-]*")
_OPENING = """\
# The rules are guesses from names and schemas, so read them. The proxy does not start while a blank is left.
# To see what they leave open, run inspect again with --policy and this file."""
_ABOUT_SECTION = {
    "bind": "# The proxy supplies these, and the model never sees them. Under `expose`, the host would supply them.",
    "confine": "# The model chooses these, within bounds. `never` takes a parameter away; for ids, see also `owned`.",
    "reviewed": "# These look harmless. Confine any that can name another tenant's data. An unlisted one is `never`.",
}


def save_draft(file: Path, found: Findings, server: str) -> None:
    text = "\n".join(_DraftText(found).lines(server)) + "\n"
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from None


class _DraftText:
    """Each blank is written once, at the top, with a YAML anchor by which the rules refer to it."""

    def __init__(self, found: Findings) -> None:
        self._found, self._plan = found, plan_for(found)
        self._anchors: dict[str, str] = {}
        """By the question that each answers."""
        self._blanks: list[str] = []

    def lines(self, server: str) -> Iterator[str]:
        rules = [*self._rules()]  # first, since they make the blanks
        yield from (f"# A policy for {_comment(server)}.", _OPENING)
        if self._blanks:
            yield from ("", "x-blanks:", *self._blanks)
        if self._found.fitting_profiles:
            yield from ("", "profile: none  # these rules take its place")
        yield from ("", "# Any other tool is closed, also one that the server adds later.")
        yield "only:" if self._plan.tools else "only: []"
        yield from (f"  - {_scalar(name)}" for name in self._plan.tools)
        if self._plan.closed:
            yield "# To open one of these, list it above, with rules or, if it needs no scope, under `free` too."
            yield from (f"#   {_comment(name)}: {_comment(why)}" for name, why in self._plan.closed.items())
        yield from rules

    def _rules(self) -> Iterator[str]:
        shared = self._sections(self._plan.shared)
        for key, about in _ABOUT_SECTION.items():
            if key in shared or key == "reviewed":
                yield from ("", about, f"{key}:" if key in shared else f"{key}: []", *shared.get(key, ()))
        if any(self._plan.tools.values()):
            yield from ("", "# Parameters that differ from one tool to the next.", "tools:")
        for tool, rules in self._plan.tools.items():
            yield from [f"  {_scalar(tool)}:"] if rules else []
            for key, lines in self._sections(rules).items():
                yield from (f"    {line}" for line in (f"{key}:", *lines))

    def _sections(self, rules: Iterable[PlannedRule]) -> dict[str, list[str]]:
        sections: dict[str, list[str]] = {}
        for rule in rules:
            key, line = self._line(rule)
            about = ": ".join(filter(None, (rule.parameter.kind, rule.parameter.description)))
            sections.setdefault(key, []).append(f"  {line}  # {_comment(about)}" if about else f"  {line}")
        return sections

    def _line(self, rule: PlannedRule) -> tuple[str, str]:
        """The section that `rule` goes in, and its line there."""
        name = _scalar(rule.name)
        match rule.treatment:
            case Treatment.REVIEWED:
                return "reviewed", f"- {name}"
            case Treatment.NEVER:
                return "confine", f"{name}: never"
            case Treatment.BIND:
                return "bind", f"{name}: {self._blank(rule.name, f'The value of {name}')}"
            case Treatment.BIND_SECRET:
                variable = self._blank(rule.name, f"The name of the environment variable that holds {name}")
                return "bind", f"{name}: {{env: {variable}}}"
        return "confine", f"{name}: {{{self._bounds(rule)}{', required: false' * rule.optional}}}"

    def _bounds(self, rule: PlannedRule) -> str:
        match rule.treatment:
            case Treatment.SUBPATH:
                return "subpath: ."
            case Treatment.UNDER:
                return f"under: {self._blank('folder', 'The local folder that every path must be in')}"
            case Treatment.URLS:
                question = "The URLs that every URL must be under, such as https://example.com/docs/"
                return f"urls: {self._blank('urls', question, is_list=True)}"
            case Treatment.SQL:
                dialect = self._blank("dialect", "The SQL dialect: postgres, mysql or sqlite")
                tables = self._blank("tables", "The tables that SELECT may read, with commas between", is_list=True)
                return f"sql: {{dialect: {dialect}, tables: {tables}}}"
        key = rule.parameter.keys[-1]
        question = f"What the model may give as {_scalar(key)}, with commas between; * stands for any name"
        return f"one_of: {self._blank(key, question, is_list=True)}"

    def _blank(self, name: str, question: str, *, is_list: bool = False) -> str:
        """The alias of the blank for `question`, which is added if it is new."""
        if question not in self._anchors:
            anchor = re.sub("[^A-Za-z0-9_]", "_", name)
            anchor += f"-{len(self._anchors)}" if anchor in self._anchors.values() else ""
            self._anchors[question] = anchor
            self._blanks += [f"  # {question}", f"  - &{anchor} {f'[{BLANK}]' if is_list else BLANK}"]
        return f"*{self._anchors[question]}"


def _scalar(name: str) -> str:
    return name if _BARE.fullmatch(name) else json.dumps(name, ensure_ascii=False)


def _comment(text: str) -> str:
    line = " ".join("".join(each if each.isprintable() else " " for each in text[: 2 * MAX_COMMENT_LENGTH]).split())
    return line if len(line) <= MAX_COMMENT_LENGTH else line[:MAX_COMMENT_LENGTH] + "..."
