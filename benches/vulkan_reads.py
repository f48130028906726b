"""Blocking reads under ggml-vulkan on an integrated device, on stock and on Ferry."""

import re

from report import MICRO, MILLI, compared, figure, middle, row, table, turns
from vulkan_chart import binary

from tests.engine.harness import ROOT, Engine, Record, Settings, Side

THRESHOLD = "GGML_VK_UMA_NON_CACHED_DIRECT_READ_THRESHOLD"
ROUTES = {
    "stock": (Side.STOCK, {}),
    "staged": (Side.FERRY, {THRESHOLD: "off"}),
    "chosen": (Side.FERRY, {THRESHOLD: "auto"}),
}
CALIBRATION = re.compile(r"after (\S+) ms of calibration, reads of \S+ are (.*)")


def compare_sizes(engine: Engine, settings: Settings, largest: int, rounds: int) -> None:
    command = [str(engine.program(ROOT / "benches/vulkan_reads.cpp")), str(largest)]
    timed: dict[int, dict[str, list[Record]]] = {}
    calibrations, device = [], ""
    for number in range(rounds):
        for name in turns(number, ROUTES):
            side, route = ROUTES[name]
            # Stock's direct reads take most of a minute.
            if side is Side.STOCK and number > 0:
                continue
            run = engine.run(side, command, {**settings, **route})
            device, *sizes = run.records[0]["device"], *run.records[1:]
            calibrations += CALIBRATION.findall(run.stderr)
            for one in sizes:
                timed.setdefault(one["bytes"], {}).setdefault(name, []).append(one)

    columns = ["size", *(f"{name}, µs" for name in ROUTES), "chosen over the better of the two"]
    table(f"ggml_backend_tensor_get on {device}, disguised as integrated", columns)
    lags = {}
    for size, routes in timed.items():
        stock, staged, chosen = (middle(routes[name], "seconds") for name in ROUTES)
        lags[size] = chosen / min(stock, staged)
        times = (figure(seconds / MICRO) for seconds in (stock, staged, chosen))
        row(binary(size), *times, f"{lags[size]:.3f}")
    worst = max(lags, key=lambda size: lags[size])
    print(f"\nAt worst {lags[worst]:.3f}, at {binary(worst)}.")

    table("Calibrations", ["ms", "reads are"])
    for calibration in calibrations:
        row(*calibration)


def compare_saves(engine: Engine, settings: Settings, shape: str, rounds: int) -> bool:
    """Says whether Ferry's logits were stock's."""
    command = engine.logits(engine.model(shape), load="mmap", state=1, steps=1, repeats=2)
    first: dict[Side, list[Record]] = {side: [] for side in Side}
    second: dict[Side, list[Record]] = {side: [] for side in Side}
    for number in range(rounds):
        for side in turns(number, Side):
            one, two = engine.run(side, command, settings).records
            first[side].append(one)
            second[side].append(two)

    size = figure(middle(first[Side.STOCK], "state_bytes") / 2**20)
    columns = ["save", "stock → Ferry, ms", "times as fast"]
    table(f"Saving llama.cpp's state, model {shape}, {size} MiB", columns)
    for name, samples in (("a process's first, with calibration", first), ("its second", second)):
        stock, ferry = (middle(samples[side], "save_s") for side in Side)
        row(name, compared(samples, "save_s", MILLI), figure(stock / ferry))
    same = len({one["hash"] for side in Side for one in first[side] + second[side]}) == 1
    print(f"\nThe logits are {'the same' if same else 'NOT the same'} on both.")
    return same
