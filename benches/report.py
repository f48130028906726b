"""Runs the two sides in turn, and prints what they measured as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import TypeVar

from tests.engine.harness import Record, Side

T = TypeVar("T")
Samples = dict[Side, list[Record]]

MILLI, MICRO, MEBI = 1e-3, 1e-6, 2**20


def turns(number: int, contenders: Iterable[T]) -> list[T]:
    """The order for a round. It alternates, so that a drifting machine favours nobody."""
    return list(contenders)[:: -1 if number % 2 else 1]


def in_turn(rounds: int, measure: Callable[[Side], list[Record]]) -> Samples:
    samples: Samples = {side: [] for side in Side}
    for number in range(rounds):
        for side in turns(number, Side):
            samples[side] += measure(side)
    return samples


def middle(records: Iterable[Record], key: str) -> float:
    return float(median(record[key] for record in records))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def compared(samples: Samples, key: str, unit: float = 1) -> str:
    """The medians as "stock → Ferry (Ferry over stock)"."""
    stock, ferry = (middle(samples[side], key) / unit for side in Side)
    return f"{figure(stock)} → {figure(ferry)}" + (f" ({ferry / stock:.3f}x)" if stock else "")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title: str, columns: Sequence[str]) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
