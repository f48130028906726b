"""What planning costs in time and memory, and how tightly it packs."""

from functools import partial
from pathlib import Path
from statistics import mean

from report import MEBI, MICRO, MILLI, compared, in_turn, middle, row, table

from tests.engine.harness import NO_GRAPH_REUSE, PROBES, Engine, Record, Settings, Side
from tests.engine.measures import heap_use, larger_than_stock, peak_ratios, run_architectures

HERE = Path(__file__).resolve().parent
DEVICES = {
    "CPU": "",
    "simulated integrated GPU": "integrated",
    "simulated discrete GPU": "discrete",
}


def _time_plans(engine: Engine, rounds: int, title: str, **options: int) -> None:
    command = engine.logits(engine.model("deep"), prompt=64, micro_batch=64, threads=1, **options)

    def steps(settings: Settings, side: Side) -> list[Record]:
        run = engine.run(side, command, {**settings, **NO_GRAPH_REUSE}, HERE / "plan_timer.cpp")
        # The first graph is the prompt's, and carries the resets of setting the context up.
        return run.probed[1:]

    table(title, ["device", "nodes", "graphs", "reset + alloc_graph, µs"])
    for name, devices in DEVICES.items():
        samples = in_turn(rounds, partial(steps, engine.simulated(devices)))
        ferry = samples[Side.FERRY]
        row(name, f"{middle(ferry, 'nodes'):,.0f}", len(ferry), compared(samples, "seconds", MICRO))


def rebuilt(engine: Engine, rounds: int) -> None:
    """reset + alloc_graph of a graph that llama.cpp rebuilds for every token"""
    _time_plans(engine, rounds, "A rebuilt graph", steps=100)


def unseen(engine: Engine, rounds: int) -> None:
    """the same, with a batch size that has not been seen before each time"""
    _time_plans(engine, rounds, "An unseen shape", steps=32, growth=1)


def buffers(engine: Engine, _rounds: int) -> None:
    """compute buffers over the live peak, across test-llama-archs"""
    samples = in_turn(
        1, lambda side: run_architectures(engine, side, {}, PROBES / "reservations.cpp").probed
    )
    table(
        "Compute buffer over the live peak",
        ["", "reservations that grew it", "mean", "worst", "above stock's"],
    )
    for side, reservations in samples.items():
        ratios = peak_ratios(reservations)
        larger = (
            f"{len(larger_than_stock(samples[Side.STOCK], reservations))} of {len(reservations)}"
        )
        row(
            side.value,
            len(ratios),
            f"{mean(ratios):.3f}",
            f"{max(ratios):.3f}",
            larger if side is Side.FERRY else "",
        )


def scaling(engine: Engine, rounds: int) -> None:
    """time and memory of reserve and alloc_graph from 1,000 to 100,000 nodes"""

    def plan(kind: str, nodes: int, side: Side) -> list[Record]:
        program = engine.program(HERE / "scaling.cpp")
        return engine.run(side, [program, kind, str(nodes)], engine.simulated("discrete")).records

    times = {"reserve_s": "reserve, ms", "unseen_s": "unseen shape, ms", "rebuilt_s": "rebuilt, ms"}
    table(
        "Planning large graphs",
        ["graph", "nodes", "splits", *times.values(), "added resident memory, MiB"],
    )
    for kind in ("chain", "transformer", "wide", "splits"):
        for nodes in (1_000, 10_000, 100_000):
            samples = in_turn(rounds, partial(plan, kind, nodes))
            splits = samples[Side.FERRY][0]["splits"]
            timings = [compared(samples, key, MILLI) for key in times]
            row(kind, f"{nodes:,}", f"{splits:,}", *timings, compared(samples, "memory", MEBI))


def heap(engine: Engine, _rounds: int) -> None:
    """heap allocations while a reused graph is computed"""
    table(
        "Heap allocations in computes of a reused graph",
        ["device", "", "computes", "scheduler's", "backends'"],
    )
    for name, devices in {**DEVICES, "two simulated discrete GPUs": "discrete,discrete"}.items():
        for side in Side:
            computes = heap_use(engine, side, devices)["reuse"]
            totals = [
                sum(compute[owner] for compute in computes) for owner in ("scheduler", "backends")
            ]
            row(name, side.value, len(computes), *totals)
