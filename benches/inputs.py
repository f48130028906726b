"""What protecting a large input costs."""

from collections import defaultdict
from pathlib import Path

from report import MEBI, MILLI, figure, middle, row, table

from tests.engine.harness import Engine, Record, Side

VARIANTS = {
    "stock": (Side.STOCK, []),
    "Ferry": (Side.FERRY, []),
    "Ferry, prepare_inputs": (Side.FERRY, ["prepare"]),
}


def ring(engine: Engine, rounds: int) -> None:
    """the input ring with a 1 GiB mask, on a real GPU if the engine has one"""
    program = engine.program(Path(__file__).resolve().with_name("ring.cpp"))
    settings = engine.simulated("integrated,discrete")
    samples: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(rounds):
        for variant, (side, arguments) in VARIANTS.items():
            for record in engine.run(side, [program, *arguments], settings).records:
                samples[record["device"]][variant].append(record)

    columns = [
        "submit, ms",
        "write, submit and finish, ms",
        "over stock",
        "buffers, MiB",
        "slots, MiB",
        "wrong results",
    ]
    table("A graph with a 1 GiB mask", ["device", "", *columns])
    for device, variants in samples.items():
        for variant, records in variants.items():
            times = [figure(middle(records, key) / MILLI) for key in ("submit_s", "total_s")]
            ratio = middle(records, "total_s") / middle(variants["stock"], "total_s")
            sizes = [figure(middle(records, key) / MEBI) for key in ("buffers", "ring")]
            wrong, graphs = (sum(record[key] for record in records) for key in ("wrong", "graphs"))
            row(device, variant, *times, f"{ratio:.3f}x", *sizes, f"{wrong} of {graphs}")
