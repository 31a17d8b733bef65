"""One server's findings, for a terminal. Whatever the server wrote passes `plain`, and is never read as markup."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from mcp_secure_params.cli.inspect.findings import Findings
from mcp_secure_params.cli.reports import clip
from mcp_secure_params.cli.terminal import plain
from mcp_secure_params.policy.summary import NAMED_TOOLS


def blocks(found: Findings) -> Iterator[RenderableType]:
    if found.tools:
        yield _views(found)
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
    yield from _section(
        "Free-form values, which pinning will not confine",
        [(it.name, it.kind, _some(it.tools)) for it in found.unconfined],
    )
    doors = []
    if found.side_doors:
        doors.append(("features", f"{', '.join(found.side_doors)}: no rule covers them, so the proxy closes them."))
    if found.uncovered:
        doors.append(("tools", f"{_some(found.uncovered)}: nothing is pinned there, so --hide any that reach too far."))
    yield from _section("Side doors", doors)
    yield from _section("Tools that the proxy would hide as unsafe", list(found.unsafe.items()))


def _views(found: Findings) -> Table:
    risky = {candidate.name for candidate in found.proposed}
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in ("Tool", "The model sets", "The host supplies"):
        table.add_column(title, overflow="fold")
    for view in found.tools:
        model = (_text(name, "yellow" if name in risky else "") for name in view.model)
        table.add_row(_text(view.name), _list(model), _list(_text(name, "green") for name in view.host))
    return table


def _section(title: str, rows: Sequence[tuple[str, ...]]) -> Iterator[RenderableType]:
    if rows:
        table = Table.grid(padding=(0, 2))
        for _ in rows[0]:
            table.add_column(overflow="fold")
        for row in rows:
            table.add_row(*map(_text, row))
        yield from (Text(title, "bold"), Padding(table, (0, 0, 1, 2)))


def _text(words: str, style: str = "") -> Text:
    return Text(clip(plain(words)), style)


def _list(names: Iterable[Text]) -> Text:
    return Text(", ").join(names) or Text("-", "dim")


def _some(names: list[str]) -> str:
    named = ", ".join(names[:NAMED_TOOLS])
    return named if len(names) <= NAMED_TOOLS else f"{named} and {len(names) - NAMED_TOOLS} more"
