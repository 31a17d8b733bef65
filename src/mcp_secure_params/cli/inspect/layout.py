"""One server's findings, for a terminal. Whatever the server wrote passes `plain`, and is never read as markup."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from mcp_secure_params.cli.inspect.findings import Findings
from mcp_secure_params.cli.inspect.standing import ToolStanding, ToolState
from mcp_secure_params.cli.reports import clip
from mcp_secure_params.cli.terminal import plain
from mcp_secure_params.policy.summary import NAMED_TOOLS

# Room for the largest popular servers. Nobody reads more, and laying out a row takes a millisecond.
MAX_TOOL_ROWS = 150
MAX_SECTION_ROWS = 20
# The names in one cell. Those that can reach further come first.
MAX_NAMES = 12

_STYLES = {ToolState.OPEN: "bold red", ToolState.FREE: "yellow", ToolState.CLOSED: "dim"}


def blocks(found: Findings) -> Iterator[RenderableType]:
    if found.tools:
        yield _table(found.tools)
    total = len(found.tools)
    yield from _section(
        "The model chooses these, so a prompt injection can too",
        [
            (it.name, it.kind, f"on {len(it.tools)} of {total} tools" + ("" if it.proposed else ", so not proposed"))
            for it in found.candidates
        ],
    )
    yield from _section(
        "Descriptions that give a name away",
        [(it.name, _some(["the server's instructions"] * it.instructions + it.tools)) for it in found.giveaways],
    )
    widest_first = sorted(found.unconfined, key=lambda it: -len(it.tools))
    yield from _section(
        "Free-form values, which pinning will not confine", [(it.name, it.kind, _some(it.tools)) for it in widest_first]
    )
    yield from _section("Side doors", list(_side_doors(found)))
    yield from _section("Tools that the proxy would hide as unsafe", list(found.unsafe.items()))
    yield Text(_conclusion(found), "bold")


def _table(tools: list[ToolStanding]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, caption_justify="left")
    for title in ("Tool", "State", "The model sets (can reach further)", "Pinned"):
        table.add_column(title, overflow="fold", no_wrap=title == "State")
    in_order = [tool for state in ToolState for tool in tools if tool.state is state]
    for tool in in_order[:MAX_TOOL_ROWS]:
        pinned = [*(f"{name} (host)" for name in tool.host), *tool.bound]
        state = Text(tool.state, _STYLES.get(tool.state, "green"))
        table.add_row(_text(tool.name), state, _left_to_model(tool), _list(_text(name, "green") for name in pinned))
    if len(tools) > MAX_TOOL_ROWS:
        table.caption = f"And {len(tools) - MAX_TOOL_ROWS} more; --json has them all."
    return table


def _left_to_model(tool: ToolStanding) -> Text:
    if tool.state is ToolState.CLOSED:
        return _text(tool.why, "dim")
    marked = {each.keys[0] for each in tool.reaching}
    reaching = (_text(f"{each.name} ({each.kind})", "yellow") for each in tool.reaching)
    return _list([*reaching, *(_text(name) for name in tool.model if name not in marked)])


def _side_doors(found: Findings) -> Iterator[tuple[str, str]]:
    if found.open_doors:
        yield "open", f"{', '.join(found.open_doors)}: allow opens them, and no rule covers them."
    policy = found.policy
    if found.side_doors and not (policy.allow - {"tools"} or policy.resources or policy.prompts):
        yield "features", f"{', '.join(found.side_doors)}: no rule covers them, so the proxy closes them."
    if found.uncovered:
        yield "tools", f"{_some(found.uncovered)}: no pin covers these, so a pin closes them; --free opens one."


def _conclusion(found: Findings) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in found.counts.items() if count) or "none"
    sentences = [f"Tools: {counts}."]
    if found.policy.made_for:
        sentences.append(f"The profile {plain(found.policy.made_for.name)} applies.")
    if found.policy.observe:
        sentences.append("With observe on, only pins are enforced.")
    if not (found.counts[ToolState.OPEN] or found.open_doors):
        sentences.append("Nothing is open.")
    return " ".join(sentences)


def _section(title: str, rows: Sequence[tuple[str, ...]]) -> Iterator[RenderableType]:
    if rows:
        table = Table.grid(padding=(0, 2))
        for _ in rows[0]:
            table.add_column(overflow="fold")
        for row in rows[:MAX_SECTION_ROWS]:
            table.add_row(*map(_text, row))
        if len(rows) > MAX_SECTION_ROWS:
            table.add_row(Text(f"and {len(rows) - MAX_SECTION_ROWS} more", "dim"))
        yield from (Text(title, "bold"), Padding(table, (0, 0, 1, 2)))


def _text(words: str, style: str = "") -> Text:
    return Text(clip(plain(words)), style)


def _list(names: Iterable[Text]) -> Text:
    shown = list(names)
    if len(shown) > MAX_NAMES:
        shown[MAX_NAMES:] = [Text(f"and {len(shown) - MAX_NAMES} more", "dim")]
    return Text(", ").join(shown) or Text("-", "dim")


def _some(names: list[str]) -> str:
    named = ", ".join(names[:NAMED_TOOLS])
    return named if len(names) <= NAMED_TOOLS else f"{named} and {len(names) - NAMED_TOOLS} more"
