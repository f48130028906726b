"""Measures Vulkan transfers on the best device, and prints the figures as Markdown."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import vulkan_chart
import vulkan_reads
from report import MILLI, compared, figure, in_turn, row, table
from transfers.rows import FEED_FORWARD
from vulkan_chart import binary

from tests.engine import integrated
from tests.engine.harness import CACHE, ROOT, Command, Engine, Record, RunError, Side, json_lines


def measure_routes(ferry: Path, scratch: Path, largest: int) -> str:
    program = scratch / "vulkan_routes"
    compiler = [os.environ.get("CC", "cc"), "-O2", f"-I{ROOT}/include", "-o", str(program)]
    subprocess.run([*compiler, ROOT / "benches/vulkan_routes.c", ferry], check=True)
    environment = {**os.environ, "LD_PRELOAD": str(ferry)}
    return subprocess.check_output([program, str(largest)], env=environment, text=True)


def lag(timed: Record) -> float:
    """The chosen route's time over that of the better fixed one."""
    return float(timed["chosen"] / min(timed["direct"], timed["staged"]))


def print_routes(records: list[Record]) -> None:
    columns = ["memory", "transfer", "direct up to", "chosen over the better route, at worst"]
    table(f"Routes on {records[0]['device']}", columns)
    panels = vulkan_chart.panels(records)
    for (memory, reads), timed in panels.items():
        if "direct" in timed[0]:
            worst = max(timed, key=lag)
            direct = max((one["bytes"] for one in timed if one["chose"] == "direct"), default=0)
            slowest = f"{lag(worst):.3f} at {binary(worst['bytes'])}"
            row(memory, "get" if reads else "set", binary(direct), slowest)

    table("Staging", ["transfer", "size", "staged, GB/s", "pure GPU copy, GB/s", "share"])
    for reads in (0, 1):
        for one in panels["device", reads][-5:]:
            rates = [figure(one["bytes"] / one[key] / 1e9) for key in ("staged", "link")]
            share = f"{one['link'] / one['staged']:.0%}"
            row("get" if reads else "set", binary(one["bytes"]), *rates, share)

    table("Calibration", ["memory", "runs", "failed", "thresholds", "median, ms", "longest, ms"])
    runs = [record for record in records if "threshold" in record]
    for memory in dict.fromkeys(run["memory"] for run in runs):
        own = [run for run in runs if run["memory"] == memory]
        found, times = sorted(run["threshold"] for run in own), [run["seconds"] for run in own]
        row(
            memory,
            len(own),
            sum(not run["calibrated"] for run in own),
            " to ".join(dict.fromkeys(map(binary, (found[0], found[-1])))),
            *(figure(seconds / MILLI) for seconds in (median(times), max(times))),
        )


def compare_engine(engine: Engine, visible: dict[str, str], shape: str, rounds: int) -> bool:
    """Says whether Ferry's logits were stock's."""
    table(f"llama.cpp with ggml-vulkan, model {shape}", ["work", "stock → Ferry"])
    model, same = engine.model(shape), True
    resident = [
        ("load the model, ms", "load_s", MILLI),
        ("save the state, ms", "save_s", MILLI),
        ("restore it, ms", "restore_s", MILLI),
        ("prompt, all on the device, t/s", "prefill_tps", 1),
        ("decode, all on the device, t/s", "decode_tps", 1),
    ]

    def uploaded(prompt: str) -> tuple[str, str, float]:
        return f"feed-forward weights in RAM, prompt of {prompt}, t/s", "prefill_tps", 1

    long = {"on_host": FEED_FORWARD, "steps": 1, "prompt": 8192, "batch": 2048, "flash": "on"}
    for options, figures in (
        ({"state": 1, "steps": 64}, resident),
        ({"on_host": FEED_FORWARD, "steps": 1, "prompt": 512}, [uploaded("512")]),
        ({**long, "devices": "Vulkan0", "leave_free": 1536}, [uploaded("8,192, 1,536 MiB free")]),
    ):
        command = engine.logits(model, load="mmap", micro_batch=512, repeats=2, **options)

        def measure(side: Side, command: Command = command) -> list[Record]:
            # The first repeat compiles the shaders.
            return engine.run(side, command, visible).records[1:]

        samples = in_turn(rounds, measure)
        same &= len({one["hash"] for side in Side for one in samples[side]}) == 1
        for title, key, unit in figures:
            row(title, compared(samples, key, unit))
    print(f"\nThe logits are {'the same' if same else 'NOT the same'} on both.")
    return same


def run_engine(arguments: argparse.Namespace, scratch: Path, ferry: Path) -> bool:
    prefix = arguments.prefix.resolve()
    engine = Engine(scratch, prefix, prefix / "lib", ferry)
    settings = {name: value for name, value in os.environ.items() if name.startswith("GGML_VK_")}
    if arguments.part == "engine":
        return compare_engine(engine, settings, arguments.model, arguments.rounds)
    if arguments.backend:
        engine = Engine(scratch, ferry=ferry)
        settings["GGML_BACKEND_PATH"] = str(arguments.backend.resolve())
    settings |= integrated.disguise(scratch, arguments.headers.resolve())
    vulkan_reads.compare_sizes(engine, settings, arguments.largest << 20, arguments.rounds)
    return vulkan_reads.compare_saves(engine, settings, arguments.model, arguments.rounds)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench-vulkan", description=__doc__)
    parser.add_argument("--ferry", type=Path, default=Engine.ferry, help="Ferry's shared library")
    parts = parser.add_subparsers(dest="part", required=True)
    routes = parts.add_parser("routes", help="each route of the ferry_vk_* calls, at each size")
    routes.add_argument("--largest", type=int, default=256, metavar="MIB", help="default: 256")
    routes.add_argument("--json", type=Path, help="write the timings to this file")
    routes.add_argument("--from-json", type=Path, help="run nothing, and use timings from --json")
    routes.add_argument("--chart", type=Path, help="draw the timings in this SVG file")
    engine = parts.add_parser("engine", help="a llama.cpp with ggml-vulkan, on stock and on Ferry")
    reads = parts.add_parser("reads", help="its blocking reads, on a GPU disguised as integrated")
    prefix = CACHE / "older/llama-0.12"
    for part in (engine, reads):
        part.add_argument("--prefix", type=Path, default=prefix, help="has its lib/ and include/")
        part.add_argument("--model", default="8b", help="a shape of tests/engine/make_model.cpp")
        part.add_argument("--rounds", type=int, default=3, help="processes per side (default: 3)")
    reads.add_argument("--largest", type=int, default=256, metavar="MIB", help="default: 256")
    reads.add_argument("--headers", type=Path, default=integrated.HEADERS, help="has vulkan/")
    backend = "use the pinned llama.cpp with this libggml-vulkan.so, in place of --prefix"
    reads.add_argument("--backend", type=Path, help=backend)
    arguments = parser.parse_args()
    if min(vars(arguments).get(name, 1) for name in ("rounds", "largest")) < 1:
        parser.error("--rounds and --largest must be at least 1")
    ferry = arguments.ferry.resolve()

    with tempfile.TemporaryDirectory(prefix="ferry-bench-") as folder:
        scratch = Path(folder)
        if arguments.part != "routes":
            return not run_engine(arguments, scratch, ferry)
        if arguments.from_json:
            text = arguments.from_json.read_text()
        else:
            text = measure_routes(ferry, scratch, arguments.largest << 20)
    print_routes(json_lines(text))
    if arguments.json:
        arguments.json.write_text(text)
    if arguments.chart:
        arguments.chart.write_text(vulkan_chart.draw(json_lines(text)))
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, RunError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench-vulkan: {error}")
