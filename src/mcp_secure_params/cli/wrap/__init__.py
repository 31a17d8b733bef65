"""The `wrap` command."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from mcp_secure_params.cli.arguments import Directory, Name, UsageError
from mcp_secure_params.cli.hosts import Entry, HostFile, url_key
from mcp_secure_params.cli.proxy import NO_RULES, RuleOptions
from mcp_secure_params.cli.reports import show
from mcp_secure_params.cli.terminal import plain
from mcp_secure_params.cli.wrap.diff import diff
from mcp_secure_params.cli.wrap.editing import edited
from mcp_secure_params.cli.wrap.entries import proxy_line, unwrapped, wrapped
from mcp_secure_params.cli.wrap.proxy_line import Option
from mcp_secure_params.core.names import quote


def wrap(
    file: Path,
    /,
    *,
    server: Name = None,
    project: Directory = None,
    write: bool = False,
    undo: bool = False,
    rules: RuleOptions = NO_RULES,
    audit: Annotated[Path | None, Parameter(metavar="FILE")] = None,
) -> int:
    """Put the proxy in front of a server in a host's config file.

    It shows the change, and makes it only with --write. Wrapping again adds to the entry's rules. For example:

        mcp-secure-params wrap .mcp.json --server git --bind repo_path=/src/app
        mcp-secure-params wrap .mcp.json --server git --undo --write

    Args:
        file: The config file of Claude Desktop, Claude Code, Cursor, VS Code or Gemini CLI.
        server: The entry to change, if the file has several.
        project: The entry's project in ~/.claude.json, or "none".
        write: Change the file.
        undo: Take the proxy away again.
        audit: Append one JSON line for each call to this file.
    """
    options = _options(rules, audit)
    if undo and options:
        raise UsageError("--undo takes the whole proxy away, so it goes with none of the proxy's options")
    before = HostFile(file.expanduser())
    old = before.entry(server, project)
    if not (undo or options or proxy_line(old.fields())):
        raise UsageError("give a rule, such as --bind NAME=VALUE; the inspect command proposes some")
    notes = [] if undo else list(_notes(old, rules))
    change = unwrapped(old) if undo else wrapped(old, options)
    text = edited(before.text, old.node, change.fields, change.renamed)
    # Only the entry is read again, since the file may be large.
    entry_text = text[old.node.start : old.node.end + len(text) - len(before.text)]
    after = HostFile(before.path, f'{{"servers": {{{json.dumps(old.name)}: {entry_text}}}}}')
    new = after.entry(None, None)
    if new.fields() != change.fields:
        raise old.node.error("this entry cannot be rewritten without harm, so nothing was written; edit it by hand")
    if text == before.text:
        state = "is not wrapped" if undo else "is already wrapped with these rules"
        show(Text(plain(f"{quote(old.name)} {state}. Nothing to change.")))
        return 0
    if write:
        before.save(text)
    show(*diff(before, old, after, new), "", wrap=False)
    # The rules have met no server yet, and the proxy will not start with one that is misspelt.
    steps = (
        "Restart the host." if undo else "Try the rules with the inspect command on this file, then restart the host."
    )
    outcome = f"Written. {steps}" if write else "Nothing written yet: add --write."
    show(*(Text(plain(note), "yellow") for note in notes), Text(outcome, "bold"))
    return 0


def _options(rules: RuleOptions, audit: Path | None) -> list[Option]:
    rules.names()
    given: dict[str, Sequence[str]] = {
        "--bind": rules.bind,
        "--bind-secret": rules.bind_secret,
        "--expose": rules.expose,
        "--hide": rules.hide,
        "--allow": rules.allow,
        "--on-collision": [rules.on_collision] if rules.on_collision else [],
        "--audit": [str(audit.expanduser().absolute())] if audit else [],
    }
    return [(flag, value) for flag, values in given.items() for value in values]


def _notes(entry: Entry, rules: RuleOptions) -> Iterator[str]:
    """What could keep the wrapped entry from working, and only the user can know."""
    fields = entry.fields()
    for name, _, variable in (rule.partition("=") for rule in rules.bind_secret):
        if variable in (fields.get("env") or ()):
            continue
        # Unquoted and unwritten, since it may be the secret itself, given by mistake.
        if variable not in os.environ:
            raise UsageError(
                f"--bind-secret {name}= must name a variable that is under the entry's env, or is set here"
            )
        yield f"{variable} is not under the entry's env. Add it there: most hosts pass on few variables of their own."
    for name, _, value in (rule.partition("=") for rule in rules.bind):
        if value.split("/")[0] in (".", "..", "~"):
            yield f"{name} is a relative path, and the host may start the server anywhere. A full path is safer."
    if rules.expose:
        yield "A host without the Secure Parameters extension will not see the tools that have an exposed parameter."
    if url_key(entry) and not fields.get("headers"):
        yield "The proxy cannot sign in through a browser. If this server needs that, first add a token under headers."
