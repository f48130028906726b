"""The engines of `scripts/setup older`, by the names of their folders."""

import functools
import subprocess
from pathlib import Path

import pytest

from ...engine.harness import CACHE, ROOT, Engine, compile_cxx

NETWORK = Path(__file__).resolve().parent / "network.cpp"

# The publisher, the release and the layout of each engine: first those whose source is at hand.
COMPILED = {
    "llama-0.9.5": ("llama-cpp-sys-2", "0.1.132", "0.9.5"),
    "llama-0.9.11": ("llama-cpp-sys-2", "0.1.146", "0.9.11"),
    "whisper-0.13": ("pywhispercpp", "1.5.1", "0.12"),
    "llama-0.18": ("llama-cpp-sys-2", "0.1.154", "0.19"),
    "llama-0.24": ("llama-cpp-sys-2", "0.1.157", "0.24"),
    "llama-0.26": ("llama-cpp-sys-2", "0.1.161", "0.26"),
}
PREBUILT = {
    "whisper-0.9": ("conda-forge's whisper.cpp", "1.8.3", "0.9.5"),
    "llama-0.12": ("conda-forge's llama.cpp", "9222", "0.12"),
}
# The kernels would start several threads, which spin at every barrier when cores are short.
# conda-forge's builds would also start MKL's, and use a Vulkan device if there is one.
QUIET = {"OMP_THREAD_LIMIT": "1", "MKL_NUM_THREADS": "1", "GGML_VK_VISIBLE_DEVICES": ""}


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
