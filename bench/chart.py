"""The chart of docs/performance.md. Its colours read on light and dark pages alike, so it has no background."""

from html import escape

from bench.report import number

PANELS = {"Forwarding over HTTP": ("toolbox", "policy", "fastmcp"), "Serving one SQLite statement": ("serve",)}
FIGURE = "calls_per_cpu_second"
WIDTH, LABELS, BARS, STEP = 680, 230, 380, 24
OURS, THEIRS, INK = "#2f81f7", "#9aa4af", "#737c87"


def svg(results):
    panels = {title: _rates(results, rows) for title, rows in PANELS.items()}
    scale = BARS / max(rate for rates in panels.values() for rate in rates.values())
    shapes, y = [], 0
    for title, rates in panels.items():
        y += STEP
        shapes.append(f'<text x="8" y="{y}" font-weight="600">{title}: calls per CPU second</text>')
        for name, rate in sorted(rates.items(), key=lambda item: -item[1]):
            y += STEP
            length, colour = max(rate * scale, 1), OURS if name.startswith(("Ours", "`serve", "`Secure")) else THEIRS
            shapes += [
                f'<text x="{LABELS - 10}" y="{y}" text-anchor="end">{escape(name.replace("`", ""))}</text>',
                f'<rect x="{LABELS}" y="{y - 13}" width="{length:.1f}" height="16" rx="2" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6:.1f}" y="{y}">{number(rate)}</text>',
            ]
        y += STEP // 2
    size = f'width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}"'
    style = f'font-family="system-ui, sans-serif" font-size="13" fill="{INK}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>'
    return "\n".join([head, "<title>Calls per CPU second, beside peers</title>", *shapes, "</svg>\n"])


def _rates(results, rows):
    rates = {}
    for row in rows:
        for each in results[row]:
            for series in (each.ours, each.theirs):
                rates.setdefault(series.name, series.median(FIGURE))
    return rates
