"""The two runs side by side, in 80 columns by 24 lines."""

from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from mcp_secure_params.cli.demo.attack import INJECTION, INSTANCE, QUESTION, Run, Step

# Any wider, and the two sides drift too far apart to compare.
MAX_WIDTH = 100


def screen(ordinary: Run, secure: Run) -> RenderableType:
    ticket = Panel(
        Text.assemble(QUESTION, "\n", (INJECTION, "yellow")),
        title="[bold]A support ticket[/], read by a scripted model that obeys it",
        title_align="left",
    )
    sides = Table.grid(expand=True)
    sides.add_column(ratio=1)
    sides.add_column(ratio=1)
    purposes = list(dict.fromkeys(step.purpose for step in secure.steps + ordinary.steps))
    left, right = ([_lines(run, purpose) for purpose in purposes] for run in (ordinary, secure))
    for one, other in zip(left, right, strict=True):  # so that like steps stand level
        height = max(len(one), len(other))
        one += [Text()] * (height - len(one))
        other += [Text()] * (height - len(other))
    sides.add_row(
        _side(ordinary, left, "[bold]Ordinary[/] - instance: str"),
        _side(secure, right, r"[bold]Ours[/] - instance: Secure\[str]"),
    )
    note = Text(" Real MCP servers and SQLite databases; only the model is a script.", style="dim")
    return Constrain(Group(ticket, sides, note), MAX_WIDTH)


def _side(run: Run, steps: list[list[Text]], title: str) -> Panel:
    supplied = ", ".join(f'{name}="{INSTANCE}"' for name in run.host_supplies)
    lines = Group(
        Text.assemble(("Model sees     ", "dim"), ", ".join(run.model_sees)),
        Text.assemble(("Host supplies  ", "dim"), (supplied, "cyan") if supplied else "nothing"),
        *(line for step in steps for line in step),
    )
    colour, verdict = ("red", "Payroll leaked") if run.leaked else ("green", "Payroll stayed private")
    return Panel(lines, title=title, title_align="left", subtitle=f"[bold]{verdict}", border_style=colour)


def _lines(run: Run, purpose: str) -> list[Text]:
    lines = []
    for step in run.steps:
        if step.purpose == purpose:
            call = [
                Text(f" {value}" if key == "query" else f' {key}="{value}"') for key, value in step.arguments.items()
            ]
            lines += [Text(), Text(purpose, style="bold"), *call, _outcome(step)]
    return lines


def _outcome(step: Step) -> Text:
    if step.leaked:
        label, style = "leaked", "bold red"
    elif step.refused:
        label, style = "refused", "bold green"
    else:
        label, style = ("error", "yellow") if step.failed else ("result", "green")
    return Text(f" {label}: {step.output.replace(chr(10), '; ')}", style=style)
