"""Draws the Vulkan routes as an SVG: speed against size, for each memory and direction."""

import math
from collections.abc import Iterator

from transfers.chart import MARGIN, document, label

from tests.engine.harness import Record

HEAD, PANEL_WIDTH, PANEL_HEIGHT = 84, 450, 190
AXIS_WIDTH, PLOT_WIDTH, PLOT_HEIGHT = 34, 385, 130
SLOWEST, FASTEST = 0.1, 100
NO_LIMIT = 2**63
LINES = {"direct": "direct", "staged": "staged", "link": "pure GPU copy over the link"}
LINE_STYLE = """
polyline { fill: none; stroke-width: 2 } .grid { stroke: #8b949e; stroke-width: 1; opacity: 0.3 }
.direct { stroke: #d98a1f } .staged { stroke: #2da44e }
.link { stroke: #9aa4af; stroke-dasharray: 4 3 }
"""


def binary(size: int) -> str:
    if size >= NO_LIMIT:
        return "no limit"
    return f"{size / 2**20:.3g} MiB" if size >= 2**20 else f"{size / 2**10:.3g} KiB"


def panels(records: list[Record]) -> dict[tuple[str, int], list[Record]]:
    """The timings by memory and direction. Those of the device's memory also get the link's."""
    link = {(one["reads"], one["bytes"]): one for one in records if "link" in one}
    found: dict[tuple[str, int], list[Record]] = {}
    for one in (record for record in records if "chosen" in record):
        limit = link[one["reads"], one["bytes"]] if one["memory"].startswith("device") else {}
        found.setdefault((one["memory"], one["reads"]), []).append({**limit, **one})
    return found


def _line(style: str, points: list[tuple[float, float]]) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline class="{style}" points="{path}"/>'


def _dot(x: float, y: float) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" class="FERRY"/>'


def _panel(title: str, timed: list[Record], x: int, y: int) -> Iterator[str]:
    left, bottom = x + AXIS_WIDTH, y + 14 + PLOT_HEIGHT
    across = [left + PLOT_WIDTH * index / (len(timed) - 1) for index in range(len(timed))]

    def height(rate: float) -> float:
        return bottom - PLOT_HEIGHT * math.log(max(rate / SLOWEST, 1), FASTEST / SLOWEST)

    def points(key: str) -> list[tuple[float, float]]:
        rates = (one["bytes"] / one[key] / 1e9 for one in timed)
        return list(zip(across, map(height, rates), strict=True))

    yield label(x, y, "title", title)
    for rate in (SLOWEST, 1, 10, FASTEST):
        yield _line("grid", [(left, height(rate)), (across[-1], height(rate))])
        yield label(x, height(rate) + 4, "note", str(rate))
    for at, one in list(zip(across, timed, strict=True))[::4]:
        yield label(at - 22, bottom + 16, "note", binary(one["bytes"]))
    yield from (_line(key, points(key)) for key in LINES if key in timed[0])
    yield from (_dot(*point) for point in points("chosen"))


def draw(records: list[Record]) -> str:
    found = panels(records)
    title = f"Blocking transfers on {records[0]['device']}: GB/s against size, medians"
    body = [_dot(MARGIN + 4, 46), label(MARGIN + 14, 50, "", "the route that Ferry chose")]
    for index, (key, name) in enumerate(LINES.items()):
        left = 220 + 100 * index
        body += [_line(key, [(left, 46), (left + 22, 46)]), label(left + 28, 50, "", name)]
    for index, ((memory, reads), timed) in enumerate(found.items()):
        name = f"{'get from' if reads else 'set to'} memory: {memory}"
        body += _panel(name, timed, MARGIN + reads * PANEL_WIDTH, HEAD + index // 2 * PANEL_HEIGHT)
    size = 2 * (MARGIN + PANEL_WIDTH), HEAD + len(found) // 2 * PANEL_HEIGHT
    return document(title, size, body, LINE_STYLE)
