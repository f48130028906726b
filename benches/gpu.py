"""llama.cpp on a CUDA device: speed beside stock, and the input race."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

from report import MEBI, compared, in_turn, row, table

from tests.engine.harness import Engine, Record, Run, Settings, Side

SMALL_STAND_INS = {
    "8b": "tiny",
    "0.6b": "tiny",
    "moe": "tiny-moe",
    "moe-spread": "tiny-moe-spread",
    "moe-wide": "tiny-moe-spread",
}
SPEED_COLUMNS = ["", "prefill, tokens/s", "decode, tokens/s", "stock's hashes", "Ferry's hashes"]

Options = dict[str, Any]
USUAL: Options = {"prompt": 2048, "micro_batch": 512, "steps": 64}
LONG: Options = {"prompt": 4096, "micro_batch": 256, "steps": 32}


def title(subject: str, work: Options) -> str:
    sizes = "prompt {prompt}, micro-batch {micro_batch}, {steps} decode steps".format(**work)
    return f"{subject}: {sizes}"


def _hashes(records: Iterable[Record]) -> str:
    hashes = {each["hash"] + ("" if each["finite"] else " (not finite)") for each in records}
    return " ".join(sorted(hashes))


@dataclass(frozen=True)
class Gpu:
    """`simulate` substitutes simulated devices, tiny models, shorter prompts and one thread."""

    engine: Engine
    rounds: int
    models: Path | None
    simulate: bool

    def run(
        self, side: Side, shape: str, settings: Settings, work: Options, probe: Path | None = None
    ) -> Run:
        # Left to choose, llama.cpp would run on the CPU if the driver were missing.
        work = {"devices": self.names(1), **work}
        if self.simulate:
            work.update(prompt=work["prompt"] // 4, threads=1)
        command = self.engine.logits(self.model(shape), **work)
        return self.engine.run(side, command, settings, probe)

    def model(self, shape: str) -> Path:
        shape = SMALL_STAND_INS[shape] if self.simulate else shape
        return self.models / f"{shape}.gguf" if self.models else self.engine.model(shape)

    def names(self, count: int) -> str:
        return ",".join(f"{'SIM' if self.simulate else 'CUDA'}{number}" for number in range(count))

    def devices(self, stand_ins: str) -> dict[str, str]:
        return self.engine.simulated(stand_ins if self.simulate else "")

    def _compare(
        self, name: str, shape: str, settings: Settings, repeats: int, work: Options
    ) -> None:
        def measure(side: Side) -> list[Record]:
            records = self.run(side, shape, settings, {**work, "repeats": repeats + 1}).records
            return [{**record, "warm": number > 0} for number, record in enumerate(records)]

        samples = in_turn(self.rounds, measure)
        # A process's first pass loads kernels and captures graphs, so only its hash counts.
        warm = {
            side: [record for record in records if record["warm"]]
            for side, records in samples.items()
        }
        speeds = [compared(warm, key) for key in ("prefill_tps", "decode_tps")]
        row(name, *speeds, *map(_hashes, samples.values()))

    def resident(self) -> None:
        """prefill and decode with all weights on the device"""
        table(title("Resident models", USUAL), SPEED_COLUMNS)
        for shape, repeats in (("8b", 2), ("0.6b", 4)):
            self._compare(shape, shape, self.devices("discrete"), repeats, USUAL)

    def race(self) -> None:
        """inputs read in place, with the ring on and off"""
        devices = self.devices("integrated")
        # Only a blocking run of stock is right on the simulated integrated device.
        blocking = {**devices, "FERRY_SIM_SCHEDULE": "blocking"}
        expected = _hashes(self.run(Side.STOCK, "0.6b", blocking, LONG).records)
        columns = ["ring", f"runs with stock's hash, {expected}", "distinct hashes", "hashes"]
        table(title("0.6b with inputs read in place", LONG), columns)
        # Off comes last, since a race may also crash.
        for ring, depth, runs in (("on", {}, 20), ("off", {"GGML_SCHED_UMA_RING": "0"}, 4)):
            settings = {**devices, **depth, "FERRY_IN_PLACE": "on"}
            records = [self.run(Side.FERRY, "0.6b", settings, LONG).records[0] for _ in range(runs)]
            hashes = [record["hash"] for record in records]
            row(ring, f"{hashes.count(expected)} of {runs}", len(set(hashes)), _hashes(records))

    def split(self) -> None:
        """one GPU as two devices"""
        table(title("GGML_CUDA_DEVICES=2", LONG), SPEED_COLUMNS)
        settings = {**self.devices("discrete,discrete"), "GGML_CUDA_DEVICES": "2"}
        self._compare("0.6b", "0.6b", settings, 2, {**LONG, "devices": self.names(2)})

    def pinned(self) -> None:
        """the most pinned host memory, with a long context"""
        work = {"prompt": 16384, "micro_batch": 2048, "steps": 4, "context": 131072}
        table(title("0.6b at context 131,072", work), ["", "pinned, MiB"])

        def peak(settings: Settings, options: Options, side: Side) -> list[Record]:
            run = self.run(side, "0.6b", settings, options, Path(__file__).with_name("pinned.cpp"))
            return [max(run.probed, key=itemgetter("bytes"))]

        one = self.devices("discrete")
        two = {**self.devices("discrete,discrete"), "GGML_CUDA_DEVICES": "2"}
        for name, settings, options in (
            ("one device", one, work),
            ("FERRY_IN_PLACE=on", {**one, "FERRY_IN_PLACE": "on"}, work),
            ("two devices", two, {**work, "devices": self.names(2)}),
        ):
            samples = in_turn(self.rounds, partial(peak, settings, options))
            row(name, compared(samples, "bytes", MEBI))

    def experts(self) -> None:
        """a mixture of experts, resident and with the experts on the host"""
        # Decoding with the experts on the host runs on the CPU, and is slow.
        work = {**USUAL, "steps": 32}
        table(title("Mixture of experts", work), SPEED_COLUMNS)
        settings = self.devices("discrete")
        self._compare("resident", "moe", settings, 2, work)
        self._compare("experts on the host", "moe", settings, 1, {**work, "on_host": "_exps"})
