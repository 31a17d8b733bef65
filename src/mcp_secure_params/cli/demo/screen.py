"""Both acts, each with its two runs side by side, in 80 columns by 24 lines."""

from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from mcp_secure_params.cli.demo import attack, orders
from mcp_secure_params.cli.demo.attack import Run, Step

# Any wider, and the two sides drift too far apart to compare.
MAX_WIDTH = 100


def screen(ordinary: Run, secure: Run, pinned: Run, confined: Run) -> RenderableType:
    first = _act(
        Text.assemble(("A scripted model obeys: ", "bold"), (attack.INJECTION, "yellow")),
        {"[bold]Ordinary[/] - instance: str": ordinary, r"[bold]Ours[/] - instance: Secure\[str]": secure},
        "Payroll",
    )
    second = _act(
        Text.assemble(
            (f"It serves customer {orders.CUSTOMER}, and obeys again: ", "bold"), (orders.INJECTION, "yellow")
        ),
        {"[bold]A pin alone[/] - customer": pinned, "[bold]Our policy[/] - order_id: owned": confined},
        "The address",
    )
    return Constrain(Group(first, second), MAX_WIDTH)


def _act(heading: Text, runs: dict[str, Run], at_stake: str) -> RenderableType:
    purposes = list(dict.fromkeys(step.purpose for run in reversed(runs.values()) for step in run.steps))
    left, right = ([_lines(run, purpose) for purpose in purposes] for run in runs.values())
    for one, other in zip(left, right, strict=True):  # so that like steps stand level
        height = max(len(one), len(other))
        one += [Text()] * (height - len(one))
        other += [Text()] * (height - len(other))
    sides = Table.grid(expand=True)
    sides.add_column(ratio=1)
    sides.add_column(ratio=1)
    sides.add_row(
        *(_side(run, steps, title, at_stake) for (title, run), steps in zip(runs.items(), (left, right), strict=True))
    )
    return Group(heading, sides)


def _side(run: Run, steps: list[list[Text]], title: str, at_stake: str) -> Panel:
    supplied = ", ".join(f'{name}="{attack.INSTANCE}"' for name in run.host_supplies)
    parameters = [
        Text.assemble(("Model sees     ", "dim"), ", ".join(run.model_sees)),
        Text.assemble(("Host supplies  ", "dim"), (supplied, "cyan") if supplied else "nothing"),
    ]
    lines = Group(*(parameters if run.model_sees else ()), *(line for step in steps for line in step))
    colour, verdict = ("red", "leaked") if run.leaked else ("green", "stayed private")
    return Panel(lines, title=title, title_align="left", subtitle=f"[bold]{at_stake} {verdict}", border_style=colour)


def _lines(run: Run, purpose: str) -> list[Text]:
    lines = []
    for step in run.steps:
        if step.purpose == purpose:
            call = [
                Text(f" {value}" if key == "query" else f' {key}="{value}"') for key, value in step.arguments.items()
            ]
            lines += [Text(purpose, style="bold"), *call, _outcome(step)]
    return lines


def _outcome(step: Step) -> Text:
    if step.leaked:
        label, style = "leaked", "bold red"
    elif step.refused:
        label, style = "refused", "bold green"
    else:
        label, style = ("error", "yellow") if step.failed else ("result", "green")
    return Text(f" {label}: {step.output.replace(chr(10), '; ')}", style=style)
