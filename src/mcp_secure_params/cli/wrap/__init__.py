"""The `wrap` command."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from mcp_secure_params.cli.arguments import Directory, Name, UsageError
from mcp_secure_params.cli.hosts import Entry, HostFile
from mcp_secure_params.cli.reports import show
from mcp_secure_params.cli.rule_options import NO_RULES, RuleOptions
from mcp_secure_params.cli.terminal import plain
from mcp_secure_params.cli.wrap.diff import diff
from mcp_secure_params.cli.wrap.entries import Change, proxy_line, unwrapped, wrapped
from mcp_secure_params.cli.wrap.json_editing import edited_json
from mcp_secure_params.cli.wrap.proxy_line import Option
from mcp_secure_params.cli.wrap.toml_editing import edited_toml
from mcp_secure_params.cli.wrap.values import for_host, notes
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
        file: The config file of Claude, Codex, Cursor, Gemini CLI, OpenCode, VS Code, Windsurf or Zed.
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
    if not (undo or options or proxy_line(old)):
        raise UsageError("give a rule, such as --bind NAME=VALUE; the inspect command proposes some")
    options = [for_host(option, old.host) for option in options]
    cautions = list(notes(old, options))
    text, after = rewritten(before, old, unwrapped(old) if undo else wrapped(old, options))
    if text == before.text:
        state = "is not wrapped" if undo else "is already wrapped with these rules"
        show(Text(plain(f"{quote(old.name)} {state}. Nothing to change.")))
        return 0
    if write:
        before.save(text)
    show(*diff(before, old, after, after.entry(old.name, None)), "", wrap=False)
    # The rules have met no server yet, and the proxy will not start with one that is misspelt.
    steps = (
        "Restart the host." if undo else "Try the rules with the inspect command on this file, then restart the host."
    )
    outcome = f"Written. {steps}" if write else "Nothing written yet: add --write."
    show(*(Text(plain(note), "yellow") for note in cautions), Text(outcome, "bold"))
    return 0


def _options(rules: RuleOptions, audit: Path | None) -> list[Option]:
    rules.names()
    return [*rules.flags(), *([("--audit", str(audit))] if audit else [])]


def rewritten(file: HostFile, entry: Entry, change: Change) -> tuple[str, HostFile]:
    """The file's text after the change, and a file with the new entry, as it was read back."""
    if file.is_toml:
        text = excerpt = edited_toml(file.text, entry.name, change.fields, change.renamed) or file.text
    else:
        # Only the entry is read again, since the file may be large.
        text = edited_json(file.text, entry.node, change.fields, change.renamed)
        entry_text = text[entry.node.start : entry.node.end + len(text) - len(file.text)]
        section = "servers" if entry.host.has_args else "mcp"
        excerpt = f'{{"{section}": {{{json.dumps(entry.name)}: {entry_text}}}}}'
    after = HostFile(file.path, excerpt)
    if after.entry(entry.name, None).fields() != change.fields:
        raise entry.node.error("this entry cannot be rewritten without harm, so nothing was written; edit it by hand")
    return text, after
