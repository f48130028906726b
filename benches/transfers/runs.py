"""Runs work on each contender, and keeps the records."""

import math
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from gpu import Gpu, Options
from report import MEBI, middle, turns

from tests.engine import harness
from tests.engine.harness import Record, RunError, Side, flags

from .rows import EXPERTS, Contender, Work

HERE = Path(__file__).resolve().parent
LINK, WEIGH, PROBE = (HERE / f"{name}.cpp" for name in ("link", "weigh", "expert_uploads"))
# ggml leaves a smaller batch to the CPU.
SMALLEST_OFFLOAD = 32


class Runs:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.failures: list[str] = []
        # The `bytes` of experts that a prompt selects, of the `whole` that it selects from.
        self.selected: dict[Work, Record] = {}
        self._records: dict[tuple[Work, Contender], list[Record]] = defaultdict(list)
        self._weights: dict[tuple[str, str], int] = {}
        self._settings = gpu.devices("discrete")

    @contextmanager
    def surviving(self, subject: str) -> Iterator[None]:
        """Notes a failure, and lets the other measurements go on."""
        try:
            yield
        except (RunError, subprocess.SubprocessError, OSError) as error:
            print(f"{subject} failed: {error}", file=sys.stderr)
            self.failures.append(f"{subject}: {error}")

    def prepare(self, shapes: Iterable[str]) -> None:
        """Compiles and writes everything first, so that none of it runs beside a measurement."""
        engine = self.gpu.engine
        sources = [harness.HERE / "make_model.cpp", harness.HERE / "logits.cpp", LINK, WEIGH]
        with ThreadPoolExecutor() as pool:
            maker, *jobs = [pool.submit(engine.program, source) for source in sources]
            jobs.append(pool.submit(engine.library, PROBE))
            maker.result()
            jobs += [pool.submit(self._cache_model, shape) for shape in shapes]
            for job in jobs:
                with self.surviving("preparing"):
                    job.result()

    def _cache_model(self, shape: str) -> Path:
        model = self.gpu.model(shape)
        # Otherwise the first contender would pay for reading a given model from the disk.
        if self.gpu.models:
            with model.open("rb") as file:
                while file.read(1 << 24):
                    pass
        return model

    def link(self) -> Record:
        """The device's name, and bytes per second `up` to it and `down` from it."""
        mebibytes = "8" if self.gpu.simulate else "256"
        engine = self.gpu.engine
        command: harness.Command = [engine.program(LINK), self.gpu.names(1), mebibytes]
        records = engine.run(Side.STOCK, command, self._settings).records
        return {**records[0], **{key: middle(records, key) for key in ("up", "down")}}

    def weigh(self, shape: str, pattern: str) -> int:
        if (shape, pattern) not in self._weights:
            engine = self.gpu.engine
            run = engine.run(Side.STOCK, [engine.program(WEIGH), self.gpu.model(shape), pattern])
            self._weights[shape, pattern] = run.records[0]["bytes"]
        return self._weights[shape, pattern]

    def tokens(self, count: int) -> int:
        """The size at which a prompt or a micro-batch really runs."""
        return max(count // 8, SMALLEST_OFFLOAD) if self.gpu.simulate else count

    def records(self, work: Work, contender: Contender) -> list[Record]:
        if contender.picks_micro_batch:
            return self._fastest_rival(work, must_fit=contender is Contender.SAME_MEMORY)
        return self._records[work if contender.is_ferry else work.for_stock, contender]

    def _fastest_rival(self, work: Work, must_fit: bool) -> list[Record]:
        if not (own := self.records(work, Contender.BEST)):
            return []
        room = middle(own, "idle_device_bytes") + work.free_mib * MEBI
        rivals = [self.records(rival, Contender.BEST) for rival in work.rivals]
        if must_fit:
            rivals = [each for each in rivals if all(one["device_bytes"] <= room for one in each)]
        return max(
            [own, *rivals],
            key=lambda each: middle((one for one in each if one["warm"]), "prefill_tps"),
        )

    def measure(self, works: Sequence[Work]) -> None:
        """Runs work that has one `model`."""
        # Only a process's first context has a first token after start, and short work reports it.
        works = sorted(works, key=lambda work: work.prompt)
        for_stock = dict.fromkeys(each for work in works for each in (work.for_stock, *work.rivals))
        # Pinning a model takes stock longer than all the work on it, so that is done once.
        pinned = [work for work in for_stock if Contender.BEST in work.contenders]
        processes = [(Contender.BEST, pinned)] if pinned else []
        for work in works:
            default = (Contender.STOCK, [work.for_stock])
            if Contender.STOCK in work.contenders and default not in processes:
                processes.append(default)
            processes += [(each, [work]) for each in work.contenders if each.is_ferry]
        for number in range(self.gpu.rounds):
            for contender, contexts in turns(number, processes):
                with self.surviving(f"{contexts[0].shape} on {contender.value}"):
                    self._process(contender, contexts)

    def _share(self, work: Work, share: float) -> int:
        return int(share * self.weigh(*work.model)) if share else 0

    def _options(self, work: Work, contender: Contender) -> Options:
        return {
            "prompt": self.tokens(work.prompt),
            "micro_batch": self.tokens(work.micro_batch),
            "batch": work.batch and self.tokens(work.batch),
            "outputs": work.outputs,
            "flash": work.flash,
            "leave_free": work.free_mib,
            "steps": work.steps,
            "repeats": work.passes_of(contender),
            "state": int(work.state),
            "expert_cache": self._share(work, work.expert_cache),
        }

    def _process(self, contender: Contender, contexts: Sequence[Work]) -> None:
        engine, first = self.gpu.engine, contexts[0]
        command = engine.logits(
            self.gpu.model(first.shape),
            devices=self.gpu.names(1),
            on_host=first.on_host,
            load="none" if contender is Contender.BEST else "auto",
            threads=1 if self.gpu.simulate else max(len(os.sched_getaffinity(0)) // 2, 1),
            **self._options(first, contender),
        )
        for work in contexts[1:]:
            command = [*command, "--then", *flags(**self._options(work, contender))]
        settings = dict(self._settings)
        if first.pin_limit:
            settings["FERRY_PIN_LIMIT"] = str(self._share(first, first.pin_limit))
        if contender is Contender.NO_WINDOW:
            settings["FERRY_WINDOW"] = "off"
        elif self.gpu.simulate:
            # A window is for more weights than this.
            settings["FERRY_STREAM_MEMORY"] = "1M"
        side = Side.FERRY if contender.is_ferry else Side.STOCK
        counts = contender is Contender.STOCK and first.on_host == EXPERTS

        started = time.monotonic()
        run = engine.run(side, command, settings, PROBE if counts else None)
        records = run.records
        records[0]["first_token_s"] = records[0]["logits_at"] - started
        passes = [
            (work, number) for work in contexts for number in range(work.passes_of(contender))
        ]
        for (work, number), record in zip(passes, records, strict=True):
            record.update(warm=number > 0, micro_batch=self.tokens(work.micro_batch))
            self._records[work, contender].append(record)
        # What the cache uploads depends on what it already holds.
        if counts and not first.expert_cache:
            calls = run.probed[: math.ceil(first.prompt / (first.batch or first.prompt))]
            self.selected[first] = {key: sum(call[key] for call in calls) for key in calls[0]}
