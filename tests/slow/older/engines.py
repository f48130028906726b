"""The engines of `scripts/setup older`, by the names of their folders."""

import functools
import subprocess
from pathlib import Path

import pytest

from ...engine.harness import CACHE, ROOT, Engine, compile_cxx

NETWORK = Path(__file__).resolve().parent / "network.cpp"

# The engines whose source is at hand, with the layout of each.
COMPILED = {
    "whisper-0.13": "0.12",
    "llama-0.19": "0.19",
    "llama-0.24": "0.24",
    "llama-0.26": "0.26",
}


@functools.cache
def set_up():
    subprocess.run([ROOT / "scripts/setup", "older"], stdin=subprocess.DEVNULL, check=True)


@functools.cache
def find(name, scratch):
    set_up()
    folder = CACHE / "older" / name
    if not (folder / "complete").exists():
        pytest.skip(f"{name} comes from conda-forge, and micromamba is not on PATH")
    (scratch / name).mkdir()
    if name in COMPILED:
        return Engine(scratch / name, folder / "source", folder / "build/bin")
    return Engine(scratch / name, folder, folder / "lib")


@functools.cache
def network(engine, *options):
    """network.cpp, compiled against the engine's shared libraries unless `options` name others."""
    output = engine.scratch / f"network-{len(list(engine.scratch.glob('network-*')))}"
    headers = [f"-I{engine.source}/ggml/include", f"-I{engine.source}/include"]
    shared = [f"-L{engine.libraries}", f"-Wl,-rpath-link,{engine.libraries}", "-lggml"]
    shared += ["-lggml-base", "-Wl,--allow-shlib-undefined"]
    is_static = any(str(option).endswith(".a") for option in options)
    return compile_cxx(NETWORK, output, *headers, *options, *([] if is_static else shared))
