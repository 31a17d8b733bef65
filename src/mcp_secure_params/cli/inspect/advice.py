"""The command that pins what was proposed, for the user to fill in and paste."""

import shlex
import subprocess
import sys

from mcp_secure_params.cli.arguments import PLACEHOLDER
from mcp_secure_params.cli.credentials import without_credentials
from mcp_secure_params.cli.hosts import Entry
from mcp_secure_params.cli.hosts.file import NO_PROJECT
from mcp_secure_params.cli.inspect.findings import Findings
from mcp_secure_params.cli.inspect.names import Scope
from mcp_secure_params.cli.terminal import PROGRAM
from mcp_secure_params.core.credentials import words_of
from mcp_secure_params.core.masking import MASK
from mcp_secure_params.transport.targets import Command, Target


def proxy_line(found: Findings, target: Target) -> str:
    if isinstance(target, Command):
        return _line("proxy", *_rules(found), "--", *without_credentials(target.argv))
    headers = [word for name in target.headers for word in ("--header", f"{name}: {MASK}")]
    return _line("proxy", *_rules(found), *headers, *without_credentials([target.url]))


def wrap_line(found: Findings, entry: Entry, *, has_projects: bool) -> str:
    server = [f"--server={entry.name}"] if entry.name.startswith("-") else ["--server", entry.name]
    project = ["--project", entry.project] if has_projects or entry.project != NO_PROJECT else []
    return _line("wrap", str(entry.node.file), *server, *project, *_rules(found))


def _rules(found: Findings) -> list[str]:
    words = []
    for candidate in found.proposed:
        if candidate.kind is Scope.CREDENTIAL:
            words += ["--bind-secret", f"{candidate.name}={'_'.join(words_of(candidate.name)).upper() or 'SECRET'}"]
        else:
            words += ["--bind", f"{candidate.name}={PLACEHOLDER}"]
    return words


def _line(*words: str) -> str:
    return subprocess.list2cmdline([PROGRAM, *words]) if sys.platform == "win32" else shlex.join([PROGRAM, *words])
