"""Builds programs for AArch64, and runs them under QEMU."""

from pathlib import Path

from ...engine.command import run
from ...engine.harness import CACHE, ROOT
from ...package.conftest import GGML_SOURCE, build, output

HERE = Path(__file__).resolve().parent
BUILT = ROOT / "target/cross/aarch64-unknown-linux-gnu/release"
LIBRARY = BUILT / "libggml_ferry.so"
STOCK = CACHE / "aarch64/bin"
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
WITH_GGML = [f"-I{GGML_SOURCE}/include", f"-L{STOCK}", "-lggml", "-lggml-cpu", "-lggml-base"]


def cross_compile(source, target, *options):
    compiler = "aarch64-linux-gnu-g++" if source.suffix == ".cpp" else "aarch64-linux-gnu-gcc"
    output(compiler, "-O2", "-Wall", "-Wextra", "-Werror", source, "-o", target, *options)
    return target


def cross_build(source, folder, *targets, **variables):
    toolchain = HERE / "toolchain.cmake"
    return build(source, folder, *targets, CMAKE_TOOLCHAIN_FILE=toolchain, **variables)


def emulate(*command, preload="", libraries=STOCK, **settings):
    """The loader's variables are set for the program alone, since QEMU has a loader too."""
    loader = ["-E", f"LD_PRELOAD={preload}", "-E", f"LD_LIBRARY_PATH={libraries}"]
    done = run(*QEMU, *loader, *command, **{"FERRY_LOG": "info", **settings})
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def with_simulated_gpu(library):
    return {"GGML_BACKEND_PATH": library, "FERRY_SIM": "integrated", "FERRY_SIM_SCHEDULE": "late"}
