"""The results, with their targets, as Markdown and as JSON."""

FIGURES = {
    "calls_per_cpu_second": "calls per CPU second",
    "cpu_us": "CPU µs a call",
    "cpu_ms": "CPU ms",
    "p99_ms": "p99, ms",
    "added_ms": "added latency, ms",
    "wait_ms": "longest wait, ms",
    "start_ms": "ms",
    "added_mb": "added memory, MB",
}
LOAD_COLUMNS = {
    "calls_per_cpu_second": "Calls per CPU second",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "peak_mb": "Peak memory, MB",
    "busy_percent": "Core busy, %",
}


def number(value):
    """Three significant digits, or more for a whole number."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def markdown(results, setting):
    """`results` maps each row's name to its Comparisons."""
    comparisons = [each for row in results.values() for each in row]
    columns = ["Path", "Beside", "Figure", "Ours", "Theirs", "Ratio"]
    targets = [[*cells(each), *_verdict(each)] for each in comparisons if each.met is not None]
    others = [cells(each) for each in comparisons if each.met is None]
    loads = [
        [f"`{name}`", series.name, *(number(series.median(figure)) for figure in LOAD_COLUMNS)]
        for name, row in results.items()
        for series in _contenders(row)
        if "p50_ms" in series.rounds[0]
    ]
    tables = [
        table("Targets", [*columns, "Target", "Result"], targets),
        table("Other paths and inputs", columns, others),
        table("Latency and memory", ["Row", "Product", *LOAD_COLUMNS.values()], loads),
    ]
    return "\n\n".join(filter(None, [setting, *tables]))


def document(results, setting):
    """Every round's figures, for JSON."""
    rows = {
        name: [{**vars(each), "ratio": each.ratio, "met": each.met} for each in row] for name, row in results.items()
    }
    return {"setting": setting, "rows": rows}


def _contenders(row):
    """Each once, and without the libraries, whose latency is the SDK's."""
    return {
        id(series): series for each in row if each.figure != "cpu_us" for series in (each.ours, each.theirs)
    }.values()


def cells(each):
    medians = [number(series.median(each.figure)) for series in (each.ours, each.theirs)]
    return [each.path, each.theirs.name, FIGURES[each.figure], *medians, f"{number(each.ratio)}x"]


def _verdict(each):
    target = f"≥ {each.at_least:g}x" if each.at_least else f"≤ {each.at_most:g}x"
    return target, "met" if each.met else "**missed**"


def table(title, columns, rows):
    if not rows:
        return None
    rule = ["--:" if cell[0].isdigit() else "---" for cell in rows[-1]]
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(cells)} |" for cells in [columns, rule, *rows])
