"""Builds programs against an engine and runs them on stock or on Ferry, for tests and benches."""

import enum
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PROBES = HERE / "probes"
LOADER = HERE / "load_devices.cpp"
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("FERRY_CACHE") or USER_CACHE / "ferry").resolve()

GREETING = re.compile(r"Ferry \S+ on ggml")
NO_GRAPH_REUSE = {"LLAMA_GRAPH_REUSE_DISABLE": "1"}
WINDOW = {"FERRY_WINDOW": "on"}
RING_OFF = {"GGML_SCHED_UMA_RING": "1"}
# What `scripts/setup vulkan` installs, and its software driver as VK_DRIVER_FILES names it.
VULKAN = CACHE / "vulkan"
LAVAPIPE_DRIVER = str(VULKAN / f"share/vulkan/icd.d/lvp_icd.{os.uname().machine}.json")

Record = dict[str, Any]
Settings = Mapping[str, str]
Command = Sequence[str | Path]


class Side(enum.Enum):
    STOCK = "stock"
    FERRY = "Ferry"


class RunError(Exception):
    """A program failed, or did not run on the side that was asked for."""


@dataclass(frozen=True)
class Run:
    stdout: str
    stderr: str
    probed: list[Record]

    @property
    def records(self) -> list[Record]:
        """The output of a program that prints JSON lines."""
        return json_lines(self.stdout)


def json_lines(text: str) -> list[Record]:
    return [json.loads(line) for line in text.splitlines()]


def longest_window(log: str) -> int:
    """The most graphs that ran together, or 0 if no two did."""
    return max(map(int, re.findall(r"window: (\d+) graphs", log)), default=0)


def path_list(*paths: Path | str | None) -> str:
    return ":".join(str(path) for path in paths if path)


def flags(**options: object) -> list[str]:
    """Turns `micro_batch=64` into `--micro-batch 64`."""
    pairs = [("--" + name.replace("_", "-"), str(value)) for name, value in options.items()]
    return [word for pair in pairs for word in pair]


def device_names(devices: str) -> str:
    """Turns "integrated,discrete" into "SIM0,SIM1"."""
    return ",".join(f"SIM{number}" for number, kind in enumerate(devices.split(",")) if kind)


def compile_cxx(source: Path, output: Path, *options: str | Path) -> Path:
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-Wall", "-Wextra", "-Werror"]
    subprocess.run([*command, source, "-o", output, *options], check=True)
    return output


@dataclass(frozen=True)
class Engine:
    """A shared build of llama.cpp. What is compiled or generated for it is kept in `scratch`."""

    scratch: Path
    source: Path = CACHE / "llama.cpp"
    libraries: Path = CACHE / "stock/bin"
    ferry: Path = Path(os.environ.get("FERRY_LIBRARY") or ROOT / "target/release/libggml_ferry.so")

    def program(self, source: Path, *libraries: str) -> Path:
        link = [f"-l{name}" for name in (*libraries, "llama", "ggml", "ggml-base")]
        return self._compile(source, source.stem, link)

    def library(self, source: Path) -> Path:
        return self._compile(source, f"{source.stem}.so", ["-shared", "-fPIC", "-lggml"])

    def _compile(self, source: Path, name: str, link: Sequence[str]) -> Path:
        output = self.scratch / name
        if not output.exists():
            options = [f"-I{self.source}/include", f"-I{self.source}/ggml/include", f"-I{PROBES}"]
            options += [f"-I{self.source}/common"]
            options += [f"-L{self.libraries}", f"-Wl,-rpath-link,{self.libraries}", *link, "-ldl"]
            # A CUDA backend imports from the driver, which the linker may not see.
            compile_cxx(source, output, "-O2", *options, "-Wl,--allow-shlib-undefined")
        return output

    def model(self, shape: str) -> Path:
        """A model with random weights; make_model.cpp lists the shapes."""
        path = self.scratch / f"{shape}.gguf"
        if not path.exists():
            self.run(Side.STOCK, [self.program(HERE / "make_model.cpp"), shape, path])
        return path

    def logits(self, model: Path, **options: object) -> Command:
        """The command line for logits.cpp."""
        return [self.program(HERE / "logits.cpp"), model, *flags(**options)]

    def simulated(
        self, devices: str, schedule: str = "late", events: str = "on", seed: int = 1
    ) -> dict[str, str]:
        """Settings that load devices such as "integrated,discrete", on either side; "" is none."""
        if not devices:
            return {}
        return {
            "GGML_BACKEND_PATH": str(self.ferry),
            "FERRY_SIM": devices,
            "FERRY_SIM_SCHEDULE": schedule,
            "FERRY_SIM_EVENTS": events,
            "FERRY_SIM_SEED": str(seed),
        }

    def environment(
        self, side: Side, settings: Settings, probe: Path | None = None
    ) -> dict[str, str]:
        """The caller's environment, less any variable that would change the comparison."""
        ours = ("FERRY_", "GGML_", "LLAMA_", "LD_PRELOAD")
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(ours)
        }
        # The probe comes first, so that the next definition of what it wraps is the side's own.
        preload = [
            self.library(probe) if probe else None,
            self.ferry if side is Side.FERRY else None,
            settings.get("LD_PRELOAD"),
        ]
        return {
            **environment,
            "FERRY_LOG": "info",
            **settings,
            "LD_PRELOAD": path_list(*preload),
            "LD_LIBRARY_PATH": path_list(self.libraries, os.environ.get("LD_LIBRARY_PATH")),
        }

    def run(
        self,
        side: Side,
        command: Command,
        settings: Settings | None = None,
        probe: Path | None = None,
        may_fail: bool = False,
    ) -> Run:
        """Runs a command, with the source file `probe` compiled and preloaded."""
        with tempfile.NamedTemporaryFile("r", dir=self.scratch) as log:
            done = subprocess.run(
                command,
                env=self.environment(side, {**(settings or {}), "PROBE_LOG": log.name}, probe),
                cwd=self.scratch,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
                timeout=1800,
            )
            probed = log.read()

        def failure(problem: str) -> RunError:
            words = [*map("=".join, (settings or {}).items()), *map(str, command)]
            output = done.stdout[-2000:] + done.stderr[-4000:]
            return RunError(f"{problem} on {side.value}: {' '.join(words)}\n{output}")

        if done.returncode and not may_fail:
            raise failure(f"status {done.returncode}")
        # The loader only warns when it cannot preload, and stock would be compared with itself.
        greeted = bool(GREETING.search(done.stderr))
        if greeted != (side is Side.FERRY):
            raise failure("Ferry took effect" if greeted else "Ferry did not take effect")
        if probe and not probed and not may_fail:
            raise failure(f"{probe.name} saw nothing")
        return Run(done.stdout, done.stderr, json_lines(probed))

    def run_test(
        self,
        side: Side,
        name: str,
        arguments: Sequence[str] = (),
        settings: Settings | None = None,
        probe: Path | None = None,
        may_fail: bool = False,
    ) -> Run:
        """Runs one of llama.cpp's test programs."""
        loader = self.library(LOADER)
        # They ask for four threads, which spin at every barrier when cores are short.
        settings = {**(settings or {}), "OMP_THREAD_LIMIT": "1", "LD_PRELOAD": str(loader)}
        return self.run(side, [self.libraries / name, *arguments], settings, probe, may_fail)
