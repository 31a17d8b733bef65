"""The figures of docs/performance.md: those that a user would choose by, without the benchmark's own targets."""

from bench import chart
from bench.report import cells, number, table
from tests.support.processes import ROOT

PAGE = ROOT / "docs" / "performance.md"
BEGIN, END = "<!-- results -->", "<!-- end of results -->"
ROWS = ("toolbox", "fastmcp", "policy", "gateways", "stdio", "start", "serve", "server", "client", "rules")


def publish(results, setting):
    """Rewrite the page's tables and its chart from the results of `ROWS`."""
    forwarding = [each for row in ROWS[:6] for each in results[row] if _is_against_the_best_peer(each)]
    tables = [
        _comparisons("Forwarding", forwarding),
        _comparisons("Serving a Python tool", results["serve"]),
        _libraries([*results["server"], *results["client"]]),
        _rules(results["rules"]),
    ]
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(BEGIN)
    figures = "\n\n".join([setting, *tables])
    PAGE.write_text(f"{before}{BEGIN}\n\n{figures}\n\n{END}{rest.partition(END)[2]}", encoding="utf-8")
    PAGE.with_suffix(".svg").write_text(chart.svg(results), encoding="utf-8")


def _is_against_the_best_peer(comparison):
    # Only those have a target. Both eras of client cost about the same, so one stands for both.
    return comparison.met is not None and "legacy client" not in comparison.path


def _comparisons(title, comparisons):
    return table(title, ["Path", "Beside", "Figure", "Ours", "Theirs", "Ratio"], list(map(cells, comparisons)))


def _libraries(comparisons):
    by_library = {}
    for each in comparisons:
        by_library.setdefault((each.ours.name, each.theirs.name), []).append(each.ratio)
    rows = [[*names, f"{number(min(ratios))}x to {number(max(ratios))}x"] for names, ratios in by_library.items()]
    return table("The libraries", ["Library", "Beside", "CPU time a call, over all cases"], rows)


def _rules(comparisons):
    """Each rule's small input and its large one, on one line."""
    by_rule = {}
    for each in comparisons:
        rule, _, size = each.path.partition(", ")
        added = max(each.ours.median("cpu_us") - each.theirs.median("cpu_us"), 0)
        by_rule.setdefault(rule, []).append((size, f"{added:,.0f}"))
    rows = [
        [rule, small[0].partition(" ")[2], small[1], large[1]]
        for rule, sizes in by_rule.items()
        if len(sizes) == 2
        for small, large in [sizes]
    ]
    return table("What a rule adds to a call", ["Rule", "Input", "CPU µs, with 2", "With 200"], rows)
