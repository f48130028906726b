"""Runs stock and Ferry in turn on the same work."""

import argparse
import sys
import tempfile
from pathlib import Path

import planning
from gpu import Gpu
from inputs import ring

from tests.engine.harness import Engine, RunError

ANYWHERE = {
    bench.__name__: bench
    for bench in (
        planning.rebuilt,
        planning.unseen,
        planning.buffers,
        ring,
        planning.scaling,
        planning.heap,
    )
}
ON_GPU = {
    f"gpu-{bench.__name__}": bench for bench in (Gpu.resident, Gpu.race, Gpu.split, Gpu.experts)
}


def existing(text: str) -> Path:
    path = Path(text).resolve()
    if not path.exists():
        raise argparse.ArgumentTypeError(
            f"{path} does not exist (the defaults come from `cargo build --release` and "
            "`scripts/setup engine`)"
        )
    return path


def parse() -> argparse.Namespace:
    summaries = {name: bench.__doc__ for name, bench in [*ANYWHERE.items(), *ON_GPU.items()]}
    summaries["gpu"] = "every gpu-* benchmark; they need an engine with CUDA, or --simulate"
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="benchmarks:\n"
        + "\n".join(f"  {name:14}{summary}" for name, summary in summaries.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", default=list(ANYWHERE), help="default: all but gpu-*"
    )
    for name, meaning in (
        ("ferry", "Ferry's shared library"),
        ("libraries", "the folder with the engine's libraries"),
        ("source", "llama.cpp's tree; only include/ and ggml/include/ are read"),
    ):
        default = str(getattr(Engine, name))
        parser.add_argument(
            f"--{name}", type=existing, default=default, help=f"{meaning} (default: %(default)s)"
        )
    parser.add_argument(
        "--models",
        type=existing,
        help="a folder with 8b.gguf, 0.6b.gguf and moe.gguf (default: made in $TMPDIR, 17 GB)",
    )
    parser.add_argument(
        "--rounds", type=int, default=3, help="processes per side and measurement (default: 3)"
    )
    parser.add_argument(
        "--simulate", action="store_true", help="try gpu-* on simulated devices and tiny models"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(summaries):
        parser.error(f"no benchmark is named {min(unknown)}; choose from {', '.join(summaries)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> int:
    arguments = parse()
    names = [part for name in arguments.names for part in (ON_GPU if name == "gpu" else [name])]
    status = 0
    print("A cell with an arrow reads: stock's median → Ferry's (Ferry over stock).")
    with tempfile.TemporaryDirectory(prefix="ferry-bench-") as scratch:
        engine = Engine(Path(scratch), arguments.source, arguments.libraries, arguments.ferry)
        gpu = Gpu(engine, arguments.rounds, arguments.models, arguments.simulate)
        for name in names:
            try:
                if name in ON_GPU:
                    ON_GPU[name](gpu)
                else:
                    ANYWHERE[name](engine, arguments.rounds)
            except RunError as error:
                print(f"{name} failed: {error}", file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
