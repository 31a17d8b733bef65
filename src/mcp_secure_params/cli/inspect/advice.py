"""The next step after a report: a command for the user to fill in and paste."""

import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from mcp_secure_params.cli.arguments import PLACEHOLDER
from mcp_secure_params.cli.credentials import without_credentials
from mcp_secure_params.cli.hosts import Entry
from mcp_secure_params.cli.hosts.file import NO_PROJECT
from mcp_secure_params.cli.inspect.findings import Findings
from mcp_secure_params.cli.inspect.names import ScopeKind
from mcp_secure_params.cli.inspect.standing import ToolState
from mcp_secure_params.cli.rule_options import RuleOptions
from mcp_secure_params.cli.terminal import PROGRAM
from mcp_secure_params.core.credentials import words_of
from mcp_secure_params.core.masking import MASK
from mcp_secure_params.core.notation.shapes import BLANK
from mcp_secure_params.transport.targets import Command, Target


@dataclass(frozen=True, slots=True)
class CommandFrame:
    """The words before and after the rules, in the command that applies rules to a server."""

    before: Sequence[str]
    after: Sequence[str] = ()

    def around(self, flags: Sequence[str]) -> str:
        words = [PROGRAM, *self.before, *flags, *self.after]
        return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


@dataclass(frozen=True, slots=True)
class Advice:
    sentences: Sequence[str] = ()
    command: str | None = None


def proxy_frame(target: Target, rules: RuleOptions) -> CommandFrame:
    before = ["proxy", *_words(rules)]
    if isinstance(target, Command):
        return CommandFrame(before, ["--", *without_credentials(target.argv)])
    headers = [word for name in target.headers for word in ("--header", f"{name}: {MASK}")]
    return CommandFrame(before, [*headers, *without_credentials([target.url])])


def wrap_frame(entry: Entry, rules: RuleOptions, *, has_projects: bool) -> CommandFrame:
    server = [f"--server={entry.name}"] if entry.name.startswith("-") else ["--server", entry.name]
    project = ["--project", entry.project] if has_projects or entry.project != NO_PROJECT else []
    return CommandFrame(["wrap", str(entry.node.file), *server, *project, *_words(rules)])


def advice_on(found: Findings, frame: CommandFrame | None) -> Advice:
    """Without a `frame`, the rules are in the proxy's file."""
    if not found.counts[ToolState.OPEN]:
        return Advice()
    if found.fitting_profiles:
        profile, *others = found.fitting_profiles
        sentences = [f"The profile {each.name} fits too: {each.title}." for each in others]
        needs = [name for name in profile.needs if name not in found.policy.sources]
        if frame is None:
            add = f"add `profile: {profile.name}`" + f", and bind {' and '.join(needs)}" * bool(needs)
            return Advice([*sentences, f"A profile confines this server: {add}."])
        flags = ["--profile", profile.name, *(word for name in needs for word in ("--bind", f"{name}={PLACEHOLDER}"))]
        return _with_command(sentences, f"To apply the profile {profile.name}", frame.around(flags))
    sentences = ["To confine the open tools, add --draft FILE to this command, and fill in that file's blanks."]
    if not (found.proposed and frame):
        return Advice(sentences)
    flags = []
    for candidate in found.proposed:
        if candidate.kind is ScopeKind.CREDENTIAL:
            flags += ["--bind-secret", f"{candidate.name}={'_'.join(words_of(candidate.name)).upper() or 'SECRET'}"]
        else:
            flags += ["--bind", f"{candidate.name}={PLACEHOLDER}"]
    return _with_command(sentences, "To begin with the pins alone", frame.around(flags))


def advice_on_draft(file: str, frame: CommandFrame | None) -> Advice:
    drafted = f"Drafted {file}. Read it, and replace each {BLANK}."
    if frame is None:
        return Advice([drafted, "Then name it under the server's `policy`."])
    return _with_command([drafted], "To apply it", frame.around(["--policy", file]))


def _with_command(sentences: list[str], purpose: str, command: str) -> Advice:
    steps = {
        f"={PLACEHOLDER}": f"replace each {PLACEHOLDER}",
        "--bind-secret": "set the variables of --bind-secret",
        MASK: f"fill in each {MASK}",
    }
    needed = " and ".join(step for sign, step in steps.items() if sign in command)
    return Advice([*sentences, f"{purpose}, {needed}:" if needed else f"{purpose}:"], command)


def _words(rules: RuleOptions) -> list[str]:
    return without_credentials([word for flag in rules.flags() for word in flag])
