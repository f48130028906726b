"""llama.cpp on a CUDA device: speed beside stock, and the input race."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from report import compared, in_turn, row, table

from tests.engine.harness import Engine, Record, Settings, Side

SMALL_STAND_INS = {"8b": "tiny", "0.6b": "tiny", "moe": "tiny-moe"}
SPEED_COLUMNS = [
    "work",
    "prefill, tokens/s",
    "decode, tokens/s",
    "stock's hashes",
    "Ferry's hashes",
]
LONG_PROMPT = {"prompt": 4096, "micro_batch": 256, "steps": 32}
LONG_PROMPT_TEXT = "prompt {prompt}, micro-batch {micro_batch}, {steps} steps".format(**LONG_PROMPT)


def _hashes(records: Iterable[Record]) -> str:
    hashes = {each["hash"] + ("" if each["finite"] else " (not finite)") for each in records}
    return " ".join(sorted(hashes))


@dataclass(frozen=True)
class Gpu:
    """`simulate` substitutes simulated devices, tiny models and a quarter of each prompt."""

    engine: Engine
    rounds: int
    models: Path | None
    simulate: bool

    def _run(
        self, side: Side, shape: str, settings: Settings, prompt: int, **options: object
    ) -> list[Record]:
        # Left to choose, llama.cpp would run on the CPU if the driver were missing.
        options.setdefault("devices", self._names(1))
        if self.simulate:
            shape, prompt = SMALL_STAND_INS[shape], prompt // 4
        model = self.models / f"{shape}.gguf" if self.models else self.engine.model(shape)
        command = self.engine.logits(model, prompt=prompt, **options)
        return self.engine.run(side, command, settings).records

    def _names(self, count: int) -> str:
        return ",".join(f"{'SIM' if self.simulate else 'CUDA'}{number}" for number in range(count))

    def _devices(self, stand_ins: str) -> dict[str, str]:
        return self.engine.simulated(stand_ins if self.simulate else "")

    def _compare(
        self,
        work: str,
        shape: str,
        settings: Settings,
        prompt: int,
        repeats: int,
        **options: object,
    ) -> None:
        def measure(side: Side) -> list[Record]:
            records = self._run(side, shape, settings, prompt, repeats=repeats + 1, **options)
            return [{**record, "warm": number > 0} for number, record in enumerate(records)]

        samples = in_turn(self.rounds, measure)
        # A process's first pass loads kernels and captures graphs, so only its hash counts.
        warm = {
            side: [record for record in records if record["warm"]]
            for side, records in samples.items()
        }
        row(
            work,
            compared(warm, "prefill_tps"),
            compared(warm, "decode_tps"),
            *map(_hashes, samples.values()),
        )

    def resident(self) -> None:
        """prefill and decode with all weights on the device"""
        table("Resident models: prompt 2048, micro-batch 512, 64 decode steps", SPEED_COLUMNS)
        for shape, repeats in (("8b", 2), ("0.6b", 4)):
            self._compare(
                shape, shape, self._devices("discrete"), 2048, repeats, micro_batch=512, steps=64
            )

    def race(self) -> None:
        """inputs read in place, with the ring off and on"""
        devices = self._devices("integrated")
        # Only a blocking run of stock is right on the simulated integrated device.
        blocking = {**devices, "FERRY_SIM_SCHEDULE": "blocking"}
        expected = _hashes(self._run(Side.STOCK, "0.6b", blocking, **LONG_PROMPT))
        title = f"Inputs read in place: 0.6b, {LONG_PROMPT_TEXT}; stock gives {expected}"
        table(title, ["ring", "runs with stock's hash", "distinct hashes", "hashes"])
        for ring, depth, runs in (("off", {"GGML_SCHED_UMA_RING": "0"}, 4), ("on", {}, 20)):
            settings = {**devices, **depth, "FERRY_IN_PLACE": "on"}
            records = [
                self._run(Side.FERRY, "0.6b", settings, **LONG_PROMPT)[0] for _ in range(runs)
            ]
            hashes = [record["hash"] for record in records]
            row(ring, f"{hashes.count(expected)} of {runs}", len(set(hashes)), _hashes(records))

    def split(self) -> None:
        """one GPU as two devices"""
        table(f"GGML_CUDA_DEVICES=2: {LONG_PROMPT_TEXT}", SPEED_COLUMNS)
        settings = {**self._devices("discrete,discrete"), "GGML_CUDA_DEVICES": "2"}
        self._compare("0.6b", "0.6b", settings, repeats=2, devices=self._names(2), **LONG_PROMPT)

    def experts(self) -> None:
        """a mixture of experts, resident and with the experts on the host"""
        table("Mixture of experts: prompt 2048, micro-batch 512, 32 decode steps", SPEED_COLUMNS)
        settings = self._devices("discrete")
        self._compare("resident", "moe", settings, 2048, 2, micro_batch=512, steps=32)
        self._compare(
            "experts on the host",
            "moe",
            settings,
            2048,
            1,
            micro_batch=512,
            steps=32,
            on_host="_exps",
        )
