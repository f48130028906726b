"""Published builds of ggml: fetching one, and comparing it on Ferry with itself on stock.

Run as a module, this does so for all of them, and writes the table in docs/engines.md.
"""

import fcntl
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ...engine.harness import CACHE, ROOT, Command, Engine, RunError, Side
from ..support import sanitized
from .engines import COMPILED, PREBUILT, QUIET, find, network

NPM_PACKAGE = "@node-llama-cpp/linux-x64"
# The first of each that has ggml 0.9.5.
OLDEST_NPM, OLDEST_CONDA = (3, 15, 0), 7700
DECODE = Path(__file__).with_name("decode.py")
DEVICES = ["", "integrated", "discrete"]
MANUAL = ROOT / "docs/engines.md"


def output(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True).stdout


def cached(name: str, fill: Callable[[Path], object]) -> Path:
    """A folder of the cache, which gets its name once `fill` has filled it."""
    folder, partial = CACHE / "published" / name, CACHE / "published/partial"
    with (CACHE / "locks/published").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            fill(partial)
            partial.rename(folder)
    return folder


def from_npm(version: str, scratch: Path) -> Engine:
    def fill(folder: Path) -> None:
        archive = output("npm", "pack", "--silent", f"{NPM_PACKAGE}@{version}", cwd=folder).strip()
        output("tar", "-xf", archive, "--strip-components=3", "package/bins/linux-x64", cwd=folder)
        (folder / archive).unlink()
        # Some are named like libggml.b8121.so.
        for library in folder.glob("lib*.*.so"):
            (folder / (library.name.partition(".")[0] + ".so")).symlink_to(library.name)

    libraries = cached(f"node-{version}", fill)
    # A program looks for the backends in its own folder.
    for backend in libraries.glob("libggml-cpu*"):
        (scratch / backend.name).symlink_to(backend)
    return Engine(scratch, libraries=libraries)


def from_conda(version: str, scratch: Path) -> Engine:
    create = [
        "micromamba",
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "-c",
        "conda-forge",
    ]
    package = f"llama.cpp={version}=cpu_*"
    prefix = cached(f"conda-{version}", lambda at: output(*create, "--prefix", at / "env", package))
    return Engine(scratch, libraries=prefix / "env/lib")


def compare(engine: Engine, model: Path) -> tuple[str, str]:
    """Fails unless the engine gives stock's results on Ferry. Returns its version and layout."""
    commands: list[Command] = [[network(engine)]]
    if (llama := engine.libraries / "libllama.so").exists():
        commands.append([sys.executable, DECODE, model, llama])
    for command in commands:
        for devices in DEVICES:
            stock = engine.run(Side.STOCK, command, engine.simulated(devices, "blocking") | QUIET)
            ferry = sanitized(engine, command, engine.simulated(devices) | QUIET)
            assert ferry.records == stock.records != [], f"{command} differs on {devices!r}"
            assert ("SIM0" in ferry.stdout + ferry.stderr) == bool(devices)
    [(version, layout)] = re.findall(r"on ggml (\S+) \(layout (\S+)\)", ferry.stderr)
    return version, layout


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def builds(scratch: Path) -> Iterator[tuple[str, str, Engine]]:
    """The publisher, the release and the engine of each."""

    def folder() -> Path:
        return Path(tempfile.mkdtemp(dir=scratch))

    for version in json.loads(output("npm", "view", NPM_PACKAGE, "versions", "--json")):
        if numbers(version) >= OLDEST_NPM:
            yield "node-llama-cpp", version, from_npm(version, folder())
    found = output("micromamba", "search", "--json", "-c", "conda-forge", "llama.cpp=*=cpu_*")
    for version in sorted({package["version"] for package in json.loads(found)["result"]["pkgs"]}):
        if numbers(version) >= (OLDEST_CONDA,):
            yield "conda-forge's llama.cpp", version, from_conda(version, folder())
    for name, (publisher, version, _) in (PREBUILT | COMPILED).items():
        yield publisher, version, find(name, scratch)
    pin = re.findall(r"^(\S+)==(\S+)", (ROOT / "scripts/engine.txt").read_text(), re.MULTILINE)[0]
    yield pin[0], pin[1], Engine(folder())


def sweep(scratch: Path) -> int:
    model = Engine(scratch).model("tiny")
    rows: dict[tuple[str, str], dict[str, set[str]]] = {}
    failures = 0
    for publisher, release, engine in builds(scratch):
        try:
            row = compare(engine, model)
        except (RunError, AssertionError) as failure:
            print(failure, file=sys.stderr)
            row, failures = ("**not served**", "-"), failures + 1
        print(f"{publisher} {release}: ggml {row[0]}, layout {row[1]}", file=sys.stderr)
        rows.setdefault(row, {}).setdefault(publisher, set()).add(release)

    table = "| ggml | layout | builds |\n|---|---|---|\n"
    for row in sorted(rows, key=lambda row: [numbers(text) for text in row]):
        named = (f"{who} {', '.join(sorted(all, key=numbers))}" for who, all in rows[row].items())
        table += f"| {row[0]} | `{row[1]}` | {'; '.join(named)} |\n"
    manual, count = re.subn(r"\| ggml \| layout \| builds \|\n(\|.*\n)*", table, MANUAL.read_text())
    assert count == 1, f"{MANUAL} has no such table"
    MANUAL.write_text(manual)
    return min(failures, 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(sweep(Path(temporary)))
