"""What the sanitizer and the timeline cost, and what the sanitizer finds on a GPU."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from gpu import LONG, USUAL, Gpu, Options, title
from report import MICRO, figure, middle, row, table, turns

from tests.engine.harness import Engine, Record, Settings, Side
from tests.engine.sanitizer import GO_ON, SANITIZE, verdict

VARIANTS: dict[str, tuple[Side, Settings]] = {
    "stock": (Side.STOCK, {}),
    "Ferry": (Side.FERRY, {}),
    "sanitizer": (Side.FERRY, SANITIZE),
    "timeline": (Side.FERRY, {"FERRY_TRACE": "on"}),
}


def _sample(
    rounds: int, measure: Callable[[Side, Settings], list[Record]]
) -> dict[str, list[Record]]:
    samples: dict[str, list[Record]] = defaultdict(list)
    for number in range(rounds):
        for name in turns(number, VARIANTS):
            samples[name] += measure(*VARIANTS[name])
    return samples


def soak(engine: Engine, rounds: int) -> None:
    """the sanitizer's and the timeline's time and memory over many small submissions"""
    program = engine.program(Path(__file__).resolve().with_name("soak.cpp"))
    devices = {**engine.simulated("discrete"), "OMP_THREAD_LIMIT": "1"}
    samples = _sample(
        rounds, lambda side, on: engine.run(side, [program], {**devices, **on}).records
    )
    parts = {"submissions": "100,000 submissions", "backends": "1,000 backends"}
    columns = [f"resident KiB, halfway through {part} → at the end" for part in parts.values()]
    table("A graph of one node", ["", "set, submit and wait, µs", *columns])
    for name, records in samples.items():
        sizes = [
            " → ".join(figure(middle(records, f"{part}_{at}") / 1024) for at in ("half", "end"))
            for part in parts
        ]
        row(name, figure(middle(records, "submit_s") / MICRO), *sizes)


def _cost(gpu: Gpu, shape: str) -> None:
    def measure(side: Side, settings: Settings) -> list[Record]:
        settings = {**gpu.devices("discrete"), **settings}
        # A process's first pass loads kernels and captures graphs.
        return gpu.run(side, shape, settings, {**USUAL, "repeats": 4}).records[1:]

    samples = _sample(gpu.rounds, measure)
    for name, records in samples.items():
        speeds = [
            f"{figure(middle(records, key))} "
            f"({middle(records, key) / middle(samples['Ferry'], key):.3f}x)"
            for key in ("prefill_tps", "decode_tps")
        ]
        row(shape, name, *speeds, " ".join({record["hash"] for record in records}))


def cost(gpu: Gpu) -> None:
    """prefill and decode with the sanitizer or the timeline on"""
    columns = ["", "", "prefill, tokens/s (over Ferry's)", "decode, tokens/s", "hashes"]
    table(title("Watched runs", USUAL), columns)
    for shape in ("8b", "0.6b"):
        _cost(gpu, shape)


def findings(gpu: Gpu) -> None:
    """what the sanitizer reports, with the ring off and on"""
    in_place = {**gpu.devices("integrated"), "FERRY_IN_PLACE": "on"}
    one, two = gpu.devices("discrete"), gpu.devices("discrete,discrete")
    cases: dict[str, tuple[str, Settings, Options]] = {
        "inputs in place, ring off": ("0.6b", {**in_place, "GGML_SCHED_UMA_RING": "1"}, {}),
        "inputs in place": ("0.6b", in_place, {}),
        "two devices": ("0.6b", {**two, "GGML_CUDA_DEVICES": "2"}, {"devices": gpu.names(2)}),
        "streamed weights": ("0.6b", one, {"on_host": "ffn_(up|down|gate)", "state": 1}),
        "streamed experts": ("moe", one, {"on_host": "_exps", "prompt": 1024, "steps": 4}),
    }
    table(title("Reports", LONG), ["", "races", "accesses checked", "on"])
    for name, (shape, settings, work) in cases.items():
        found = verdict(gpu.run(Side.FERRY, shape, {**settings, **GO_ON}, {**LONG, **work}))
        culprits = ", ".join(f"{tensor} ({op})" for tensor, op in found.culprits.items())
        row(name, found.races, f"{found.accesses:,}", culprits)
