"""Draws the figures as a self-contained SVG: a panel of bars for each row, on its own scale."""

import math
from collections.abc import Iterator
from html import escape

from report import figure

from tests.engine.harness import Record

from .figures import RATE, baseline, describe_link, entrants, is_wrong, link_limit, speedup

COLUMNS, MARGIN, HEAD = 2, 20, 66
PANEL_WIDTH, PANEL_PADDING = 490, 50
NAME_WIDTH, BAR_WIDTH, BAR_HEIGHT, BAR_PITCH = 128, 190, 14, 18
# The chart brings its own background, since a page's theme need not be the system's.
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 13px; font-weight: bold } .strong { font-weight: bold } .note { fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 }
.STOCK { fill: #9aa4af } .BEST, .SAME_MEMORY, .ANY_MEMORY { fill: #d98a1f }
.NO_WINDOW { fill: #8db8ee } .FERRY, .WINDOW { fill: #2378dd }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9ea7b3 } .card { fill: #0d1117; stroke: #3d444d }
}
"""


def label(x: float, y: float, style: str, content: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(content)}</text>'


def _remark(row: Record) -> str:
    notes = [f"{'longer' if row['unit'] == RATE else 'shorter'} is faster"]
    last = entrants(row)[-1]
    name, ferry = last.value, row["contenders"].get(last.value, {}).get("value")
    limit = "resident speed" if row["resident"] else "the link"
    if share := speedup(row["unit"], ferry, row["resident"] or link_limit(row, last)):
        notes.append(f"{name} reaches {share:.0%} of {limit}")
    return "; ".join(notes)


def _panel(row: Record, x: int, y: int) -> Iterator[str]:
    yield label(x, y, "title", row["title"])
    yield label(x, y + 16, "note", _remark(row))
    values = {name: own["value"] for name, own in row["contenders"].items()}
    for number, contender in enumerate(entrants(row)):
        top, left = y + 24 + number * BAR_PITCH, x + NAME_WIDTH
        line = top + BAR_HEIGHT - 3
        style = "strong" if contender.is_ferry else ""
        yield label(x, line, style, contender.value)
        if not (value := values.get(contender.value)):
            yield label(left, line, "note", "failed")
            continue
        width = max(BAR_WIDTH * value / max(values.values()), 1)
        caption = f"{figure(value)} {row['unit']}"
        ratio = speedup(row["unit"], value, baseline(row).get("value"))
        if is_wrong(row["contenders"][contender.value]):
            caption += ", WRONG"
        elif ratio and number:
            caption += f", {ratio:.2f}x"
        size = f'width="{width:.1f}" height="{BAR_HEIGHT}"'
        yield f'<rect x="{left}" y="{top}" {size} rx="2" class="{contender.name}"/>'
        yield label(left + width + 6, line, style, caption)


def document(title: str, size: tuple[int, int], body: list[str], style: str = "") -> str:
    width, height = size
    frame = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {frame} role="img">',
        f"<title>{escape(title)}</title><style>{STYLE}{style}</style>",
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8" class="card"/>',
        label(MARGIN, 28, "title", title),
    ]
    return "\n".join([*head, *body, "</svg>\n"])


def draw(figures: Record) -> str:
    rows = figures["rows"]
    width = 2 * MARGIN + COLUMNS * PANEL_WIDTH
    panel_height = PANEL_PADDING + BAR_PITCH * max((len(entrants(row)) for row in rows), default=0)
    height = HEAD + math.ceil(len(rows) / COLUMNS) * panel_height + MARGIN // 2
    title = "llama.cpp on stock ggml and on Ferry: medians, and speed over each panel's first bar"
    note = f"{describe_link(figures)} Stock best loads into pinned memory."
    lines = [label(MARGIN, 46, "note", note)]
    for number, row in enumerate(rows):
        down, across = divmod(number, COLUMNS)
        lines += _panel(row, MARGIN + across * PANEL_WIDTH, HEAD + 14 + down * panel_height)
    return document(title, (width, height), lines)
