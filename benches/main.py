"""Runs stock and Ferry in turn on the same work."""

import argparse
import sys
import tempfile
from pathlib import Path

import planning
import transfers
import watching
from architectures import architectures
from gpu import Gpu
from inputs import ring
from transfers.rows import PARTS, WINDOW_PARTS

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
        watching.soak,
    )
}
ON_GPU = {
    f"gpu-{bench.__name__}": bench
    for bench in (Gpu.resident, Gpu.race, Gpu.split, Gpu.pinned, Gpu.experts, architectures)
} | {"gpu-watching": watching.cost, "gpu-sanitizer": watching.findings}
TRANSFERS = {f"transfers-{name}": part for name, part in (PARTS | WINDOW_PARTS).items()}
GROUPS = {
    "gpu": list(ON_GPU),
    "transfers": [f"transfers-{name}" for name in PARTS],
    "window": [f"transfers-{name}" for name in WINDOW_PARTS],
}


def absolute(text: str) -> Path:
    return Path(text).resolve()


def check_paths(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    """Refuses before anything runs, since a run on a GPU is too dear to lose to a typo."""
    engine = [arguments.ferry, arguments.libraries, arguments.source]
    for path in [] if arguments.from_json else engine:
        if not path.exists():
            parser.error(
                f"{path} does not exist (the defaults come from `cargo build --release` and "
                "`scripts/setup engine`)"
            )
    folders = [path.parent for path in (arguments.json, arguments.chart) if path]
    for path in (arguments.models, arguments.from_json, *folders):
        if path and not path.exists():
            parser.error(f"{path} does not exist")


def parse() -> argparse.Namespace:
    summaries = {name: bench.__doc__ for name, bench in [*ANYWHERE.items(), *ON_GPU.items()]}
    summaries |= {name: part.summary for name, part in TRANSFERS.items()}
    for name, (first, *_, last) in GROUPS.items():
        summaries[name] = f"{first} to {last}; they need an engine with CUDA, or --simulate"
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="benchmarks:\n"
        + "\n".join(f"  {name:21}{summary}" for name, summary in summaries.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all that need no GPU")
    for name, meaning in (
        ("ferry", "Ferry's shared library"),
        ("libraries", "the folder with the engine's libraries"),
        ("source", "llama.cpp's tree; only include/ and ggml/include/ are read"),
    ):
        default = str(getattr(Engine, name))
        parser.add_argument(
            f"--{name}", type=absolute, default=default, help=f"{meaning} (default: %(default)s)"
        )
    parser.add_argument(
        "--models",
        type=absolute,
        help="a folder with {8b,0.6b,moe,moe-spread,moe-wide}.gguf "
        "(default: made in $TMPDIR, up to 38 GB)",
    )
    parser.add_argument(
        "--rounds", type=int, default=3, help="processes per side and measurement (default: 3)"
    )
    parser.add_argument(
        "--simulate", action="store_true", help="use simulated devices and tiny models for a GPU"
    )
    for name, meaning in (
        ("json", "write the figures of transfers-* to this file"),
        ("chart", "draw the figures of transfers-* in this SVG file"),
        ("from-json", "run nothing, and print or draw the figures that --json saved"),
    ):
        parser.add_argument(f"--{name}", type=absolute, metavar="FILE", help=meaning)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(summaries):
        parser.error(f"no benchmark is named {min(unknown)}; choose from {', '.join(summaries)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.from_json and (arguments.names or arguments.json):
        parser.error("--from-json runs nothing, so it takes neither names nor --json")
    arguments.names = [
        part for name in arguments.names or ANYWHERE for part in GROUPS.get(name, [name])
    ]
    has_figures = arguments.from_json or TRANSFERS.keys() & set(arguments.names)
    if (arguments.json or arguments.chart) and not has_figures:
        parser.error("--json and --chart hold the figures of transfers-*; name one of those")
    check_paths(parser, arguments)
    return arguments


def main() -> int:
    arguments = parse()
    if arguments.from_json:
        return transfers.replay(arguments.from_json, arguments.chart)
    names = [name for name in arguments.names if name not in TRANSFERS]
    parts = [part for name, part in TRANSFERS.items() if name in arguments.names]
    status = 0
    if names:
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
        if parts:
            status |= transfers.run(gpu, parts, arguments.json, arguments.chart)
    return status


if __name__ == "__main__":
    sys.exit(main())
