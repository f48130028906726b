"""What the probes measure, for the tests that assert it and the benchmarks that print it."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .harness import PROBES, Engine, Record, Run, RunError, Settings, Side, flags

MODELS = PROBES / "models.cpp"


def run_architectures(
    engine: Engine, side: Side, settings: Settings, probe: Path, pattern: str = "."
) -> Run:
    """Runs test-llama-archs, with fixed weights, on the architectures that match `pattern`."""
    return engine.run_test(side, "test-llama-archs", flags(seed=1, arch=pattern), settings, probe)


def run_models(
    engine: Engine, side: Side, settings: Settings, device: str, pattern: str
) -> tuple[list[Record], bool]:
    """The same on one device: its records, each with those of its model, and whether it crashed."""
    arguments = flags(seed=1, arch=pattern, backend=device)
    # Runs at the same time would write their models to the same file.
    settings = {**settings, "TMPDIR": tempfile.mkdtemp(dir=engine.scratch)}
    run = engine.run_test(side, "test-llama-archs", arguments, settings, MODELS, may_fail=True)
    model: Record = {}
    records = []
    for record in run.probed:
        model = record if "architecture" in record else model
        records.append({**model, **record})
    return records, "Summary:" not in run.stdout + run.stderr


def peak_ratios(reservations: Sequence[Record]) -> list[float]:
    """The first backend's compute buffer over the live peak, for each reservation that grew it."""
    return [
        each["buffers"][0] / each["live_peak"]
        for each in reservations
        if each["grew"] and each["live_peak"]
    ]


def larger_than_stock(
    stock: Sequence[Record], ferry: Sequence[Record]
) -> list[tuple[Record, Record]]:
    """The reservations, as (stock's, Ferry's), after which Ferry has a larger compute buffer."""
    if [each["nodes"] for each in stock] != [each["nodes"] for each in ferry]:
        raise RunError("stock and Ferry were asked to reserve different graphs")
    return [
        (theirs, ours)
        for theirs, ours in zip(stock, ferry, strict=True)
        if any(mine > limit for mine, limit in zip(ours["buffers"], theirs["buffers"], strict=True))
    ]


def heap_use(engine: Engine, side: Side, devices: str) -> dict[str, list[Record]]:
    """The heap allocations of each scheduler call, by phase, over a prompt and decode steps."""
    settings = engine.simulated(devices)
    if devices:
        # Loaded from a copy, the simulator's frames can be told from the scheduler's.
        copy = shutil.copyfile(engine.ferry, engine.scratch / "simulator.so")
        settings["GGML_BACKEND_PATH"] = str(copy)
    command = engine.logits(engine.model("tiny"), prompt=256, micro_batch=32, steps=32, threads=1)
    calls = engine.run(side, command, settings, PROBES / "heap.cpp").probed
    phases = ("plan", "compute", "reuse")
    return {phase: [call for call in calls if call["phase"] == phase] for phase in phases}
