"""Reduces records to the figures that are saved as JSON, printed and drawn."""

import math
from collections.abc import Sequence

from report import middle

from tests.engine.harness import Record

from .rows import EXPERTS, UPLOADED_BY_LOAD, USUAL, Contender, Measure, Row
from .runs import Runs

RATE, TIME = "tokens/s", "ms"
ONCE_PER_PROCESS = (Measure.LOAD, Measure.FIRST_TOKEN)


def speedup(unit: str, value: float | None, base: float | None) -> float | None:
    """How many times as fast as `base` a value is."""
    if not value or not base:
        return None
    return value / base if unit == RATE else base / value


def _unit(row: Row) -> str:
    return RATE if row.measure in (Measure.PREFILL, Measure.DECODE) else TIME


def _median(row: Row, records: Sequence[Record], warm: bool) -> float:
    chosen = [record for record in records if record["warm"] == warm]
    return middle(chosen, row.measure.value) * (1 if _unit(row) == RATE else 1000)


def _contender(row: Row, records: Sequence[Record], expected: set[str]) -> Record:
    once = row.measure in ONCE_PER_PROCESS
    hashes = {record["hash"] for record in records}
    pinned = [record["pinned_bytes"] for record in records]
    return {
        "value": _median(row, records, warm=not once),
        "first": None if once else _median(row, records, warm=False),
        "micro_batch": records[0]["micro_batch"],
        "device_bytes": max(record["device_bytes"] for record in records),
        "pinned_bytes": None if None in pinned else max(pinned),
        "hashes": sorted(hashes),
        "finite": all(record["finite"] for record in records),
        "same_as_stock": len(hashes | expected) == 1 if expected else None,
    }


def _moved_bytes(row: Row, runs: Runs, records: Sequence[Record]) -> int | None:
    """The bytes that the link's limit is reckoned from, where they are known."""
    work = row.work
    if row.measure is Measure.LOAD:
        return runs.weigh(work.shape, UPLOADED_BY_LOAD)
    if row.measure in (Measure.SAVE, Measure.RESTORE):
        return int(records[0]["state_bytes"])
    if row.measure is not Measure.PREFILL or not work.on_host:
        return None
    if work.on_host == EXPERTS:
        return runs.selected.get(work, {}).get("bytes")
    micro_batches = math.ceil(runs.tokens(work.prompt) / runs.tokens(work.micro_batch))
    return runs.weigh(*work.model) * micro_batches


def row_figures(row: Row, runs: Runs, link: Record | None) -> Record:
    """A contender that failed is left out of `contenders`; what is unknown is None."""
    entered = row.work.contenders
    ran = {each: records for each in entered if (records := runs.records(row.work, each))}
    stock = ran.get(Contender.STOCK) or ran.get(Contender.BEST, [])
    expected = {record["hash"] for record in stock}
    moved = _moved_bytes(row, runs, next(iter(ran.values()))) if ran else None
    limit = selected = None
    if moved and link:
        seconds = moved / link["down" if row.measure is Measure.SAVE else "up"]
        limit = runs.tokens(row.work.prompt) / seconds if _unit(row) == RATE else seconds * 1e3
    if moved and row.work.on_host == EXPERTS:
        selected = moved / runs.selected[row.work]["whole"]
    resident = runs.records(row.resident, Contender.STOCK) if row.resident else []
    return {
        "title": row.title,
        "unit": _unit(row),
        "moved_bytes": moved,
        "experts_selected": selected,
        "link_limit": limit,
        "resident": _median(row, resident, warm=True) if resident else None,
        "entered": [each.value for each in entered],
        # Another micro-batch rounds differently, so its logits have no hash to match.
        "contenders": {
            each.value: _contender(row, records, set() if each.picks_micro_batch else expected)
            for each, records in ran.items()
        },
    }


def entrants(row: Record) -> Sequence[Contender]:
    """The contenders of a row's figures, failed ones included. Older files do not list them."""
    return [Contender(name) for name in row["entered"]] if "entered" in row else USUAL


def link_limit(row: Record, contender: Contender) -> float | None:
    """None for those that move fewer bytes than the limit is reckoned from."""
    is_held = contender is Contender.FERRY and Contender.NO_WINDOW in entrants(row)
    is_other = is_held or contender.picks_micro_batch or contender is Contender.WINDOW
    return None if is_other else row["link_limit"]


def baseline(row: Record) -> Record:
    """Stock default's figures, or stock best's in a row without it; empty if that one failed."""
    return dict(row["contenders"].get(entrants(row)[0].value, {}))


def is_wrong(contender: Record) -> bool:
    return contender["same_as_stock"] is False or not contender["finite"]


def describe_link(figures: Record) -> str:
    link = figures["link"]
    if not link:
        return "The link was not measured."
    rates = f"{link['up'] / 1e9:.1f} GB/s to the device, {link['down'] / 1e9:.1f} GB/s from it"
    return f"{link['device']}: {rates}." + (" Simulated." if figures["simulated"] else "")
