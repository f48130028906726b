"""Prints the figures as a Markdown table."""

from report import MEBI, figure, row, table

from tests.engine.harness import Record

from .figures import describe_link, is_wrong, speedup
from .runs import Contender

COLUMNS = [
    "work",
    "",
    "median",
    "first",
    "over stock default",
    "over stock best",
    "share of the link",
    "share of resident",
    "extra device, MiB",
    "pinned by Ferry, MiB",
    "hashes",
]
LEGEND = """
"Median" leaves out each context's first pass, which is under "first"; load and first token happen
once in a process. Ratios are of speed, so above 1 is faster. The link's share counts the bytes
beside the row's name: the selected experts, or all dense host weights once per micro-batch (though
llama.cpp does not upload the last layer's). Extra device memory is over stock default's. Stock best
is `--load none`. Its rows on one model share a process, so only the shortest prompt starts cold."""


def _cell(template: str, value: float | None, unit: float = 1) -> str:
    return "" if value is None else template.format(value / unit)


def _title(figures: Record) -> str:
    notes = [
        _cell("{:,.0f} MB", figures["moved_bytes"], 1e6),
        _cell("{:.0%} of the experts", figures["experts_selected"]),
    ]
    remark = ", ".join(filter(None, notes))
    return f"{figures['title']} ({remark})" if remark else str(figures["title"])


def _hashes(own: Record) -> str:
    hashes = " ".join(own["hashes"])
    if is_wrong(own):
        return f"{hashes} **{'DIFFERS FROM STOCK' if own['finite'] else 'NOT FINITE'}**"
    return hashes if own["same_as_stock"] else f"{hashes} (stock has none to compare)"


def _cells(figures: Record, own: Record) -> list[str]:
    unit, value = figures["unit"], own["value"]
    stock, best = (
        figures["contenders"].get(each.value, {}) for each in (Contender.STOCK, Contender.BEST)
    )
    return [
        f"{figure(value)} {unit}",
        "" if own["first"] is None else figure(own["first"]),
        *(_cell("{:.2f}x", speedup(unit, value, base.get("value"))) for base in (stock, best)),
        _cell("{:.0%}", speedup(unit, value, figures["link_limit"])),
        _cell("{:.0%}", speedup(unit, value, figures["resident"])),
        f"{round((own['device_bytes'] - stock['device_bytes']) / MEBI):+,}" if stock else "",
        _cell("{:,.0f}", own["pinned_bytes"], MEBI),
        _hashes(own),
    ]


def print_head(figures: Record) -> None:
    print(describe_link(figures), LEGEND, sep="\n")
    table("Transfers", COLUMNS)


def print_row(figures: Record) -> None:
    for number, contender in enumerate(Contender):
        own = figures["contenders"].get(contender.value)
        cells = _cells(figures, own) if own else ["**FAILED**", *[""] * (len(COLUMNS) - 3)]
        row("" if number else _title(figures), contender.value, *cells)
