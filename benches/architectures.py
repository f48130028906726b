"""test-llama-archs on a device: other layouts than stock's must not change a bit."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from gpu import Gpu
from report import row, table

from tests.engine import measures
from tests.engine.harness import LOADER, WINDOW, Record, Settings, Side

PLACEMENTS: dict[str, Settings] = {"on the device": {}, "in RAM": {"LAYERS_ON_HOST": "1"}}
VARIANTS: dict[str, tuple[Side, Settings]] = {
    "stock": (Side.STOCK, {"FERRY_SIM_SCHEDULE": "blocking"}),
    "Ferry": (Side.FERRY, {}),
    "FERRY_WINDOW=on": (Side.FERRY, WINDOW),
}
COLUMNS = ["architectures", "crash", "logits differ", "buffer over the live peak", "above stock's"]

# The records of each architecture; None if it crashed.
Results = dict[str, list[Record] | None]


def _run_all(gpu: Gpu, side: Side, settings: Settings) -> Results:
    """Starts again after a crash: a cut-down CUDA build lacks the kernels of some."""
    results: Results = {}
    while True:
        rest = f"^(?!({'|'.join(results)})$)"
        records, crashed = measures.run_models(gpu.engine, side, settings, gpu.names(1), rest)
        found: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            found[record["architecture"]].append(record)
        results |= found
        if not crashed or not records:
            return results
        results[records[-1]["architecture"]] = None


def _having(key: str, results: Results, names: list[str]) -> list[Record]:
    return [record for name in names for record in results[name] or [] if key in record]


def architectures(gpu: Gpu) -> None:
    """every architecture's logits and compute buffers; --libraries must have test-llama-archs"""
    devices = {**gpu.devices("discrete"), "FERRY_SIM_HABITS": "cuda"}
    for source in (measures.MODELS, LOADER):
        gpu.engine.library(source)
    with ThreadPoolExecutor(len(PLACEMENTS) * len(VARIANTS)) as pool:
        jobs = {
            (placement, name): pool.submit(_run_all, gpu, side, {**devices, **where, **own})
            for placement, where in PLACEMENTS.items()
            for name, (side, own) in VARIANTS.items()
        }
    table("Every architecture", ["layers", "", *COLUMNS])
    for (placement, variant), job in jobs.items():
        ours, stock = job.result(), jobs[placement, "stock"].result()
        names = [name for name in ours if ours[name] and stock.get(name)]
        differing = [
            name
            for name in names
            if _having("hash", ours, [name]) != _having("hash", stock, [name])
        ]
        theirs, mine = (_having("buffers", results, names) for results in (stock, ours))
        ratios = measures.peak_ratios([each for each in mine if each["resident"]])
        row(
            placement,
            variant,
            len(names),
            ", ".join(name for name in ours if not ours[name]) or "none",
            ", ".join(differing) or "none",
            f"{mean(ratios):.3f}" if ratios else "",
            len(measures.larger_than_stock(theirs, mine)),
        )
