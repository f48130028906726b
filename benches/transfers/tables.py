"""Prints the figures as a Markdown table."""

from report import MEBI, figure, row, table

from tests.engine.harness import Record

from .figures import baseline, describe_link, entrants, is_wrong, link_limit, speedup
from .rows import Contender

COLUMNS = [
    "work",
    "",
    "median",
    "first",
    "over stock default",
    "over stock best",
    "over stock, same memory",
    "share of the link",
    "share of resident",
    "extra device, MiB",
    "pinned by Ferry, MiB",
    "hashes",
]
BASES = (Contender.STOCK, Contender.BEST, Contender.SAME_MEMORY)
LEGEND = """
"Median" leaves out each context's first pass, which is under "first" with its share of the median's
speed; load and first token happen once in a process. Ratios are of speed, so above 1 is faster. The
link's share counts the bytes beside the row's name: the selected experts, or all dense host weights
once per micro-batch (though llama.cpp does not upload the last layer's). Extra device memory and
hashes are against a row's first contender. Stock best is `--load none`. Its rows on one model share
a process, so only the shortest prompt starts cold. "Same memory" is stock best at the fastest tried
micro-batch that needs no more than the free memory, and "any memory" at the fastest of them all."""


def _cell(template: str, value: float | None, unit: float = 1) -> str:
    return "" if value is None else template.format(value / unit)


def _title(figures: Record) -> str:
    notes = [
        _cell("{:,.0f} MB", figures["moved_bytes"], 1e6),
        _cell("{:.0%} of the experts", figures["experts_selected"]),
    ]
    remark = ", ".join(filter(None, notes))
    return f"{figures['title']} ({remark})" if remark else str(figures["title"])


def _hashes(contender: Contender, own: Record) -> str:
    hashes = " ".join(own["hashes"])
    if is_wrong(own):
        return f"{hashes} **{'DIFFERS FROM STOCK' if own['finite'] else 'NOT FINITE'}**"
    if contender.picks_micro_batch:
        return f"{hashes} (micro-batch {own['micro_batch']}, not compared)"
    return hashes if own["same_as_stock"] else f"{hashes} (stock has none to compare)"


def _cells(figures: Record, contender: Contender, own: Record) -> list[str]:
    unit, value = figures["unit"], own["value"]
    bases = [figures["contenders"].get(each.value, {}) for each in BASES]
    stock = baseline(figures)
    first_share = _cell(" ({:.0%})", speedup(unit, own["first"], value))
    return [
        f"{figure(value)} {unit}",
        "" if own["first"] is None else figure(own["first"]) + first_share,
        *(_cell("{:.2f}x", speedup(unit, value, base.get("value"))) for base in bases),
        _cell("{:.0%}", speedup(unit, value, link_limit(figures, contender))),
        _cell("{:.0%}", speedup(unit, value, figures["resident"])),
        f"{round((own['device_bytes'] - stock['device_bytes']) / MEBI):+,}" if stock else "",
        _cell("{:,.0f}", own["pinned_bytes"], MEBI),
        _hashes(contender, own),
    ]


def print_head(figures: Record) -> None:
    print(describe_link(figures), LEGEND, sep="\n")
    table("Transfers", COLUMNS)


def print_row(figures: Record) -> None:
    for number, contender in enumerate(entrants(figures)):
        own = figures["contenders"].get(contender.value)
        failed = ["**FAILED**", *[""] * (len(COLUMNS) - 3)]
        cells = _cells(figures, contender, own) if own else failed
        row("" if number else _title(figures), contender.value, *cells)
