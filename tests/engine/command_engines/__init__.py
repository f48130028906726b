"""Small engines for the tests of the command, in the forms in which engines come."""

import functools
import sys
from pathlib import Path

from ..harness import compile_cxx

HERE = Path(__file__).resolve().parent
LIBRARY = ("-shared", "-fPIC")


@functools.cache
def _build(engine, source, name, *options):
    headers = f"-I{engine.source}/ggml/include"
    return compile_cxx(HERE / source, engine.scratch / name, headers, *options)


def copier(engine, name="copier", *options):
    link = [f"-L{engine.libraries}", f"-Wl,-rpath,{engine.libraries}", "-lggml", "-lggml-base"]
    return _build(engine, "copier.cpp", name, *options, *link)


def copier_library(engine):
    return copier(engine, "libcopier.so", *LIBRARY)


def static(engine, name="static", *options):
    """Stripped, and with stock's own objects."""
    objects = sorted(engine.libraries.parent.glob("ggml/src/CMakeFiles/ggml-base.dir/*.o"))
    return _build(engine, "static.cpp", name, *objects, "-s", "-fopenmp", "-ldl", *options)


def static_library(engine, name, *options):
    return static(engine, f"lib{name}.so", *LIBRARY, *options)


def unknown_library(engine):
    """Its ggml has an allocator function that Ferry lacks."""
    return static_library(engine, "unknown", "-Wl,--defsym=ggml_gallocr_novel=ggml_gallocr_free")


def in_python(library, mode="", flags="RTLD_LOCAL"):
    script = f"import ctypes, os, sys; ctypes.CDLL(sys.argv[1], os.{flags}).work(b'{mode}')"
    return [sys.executable, "-c", script, library]


def in_script(folder, text):
    script = folder / "launch.sh"
    script.write_text(f"#!/bin/sh\n{text}\n")
    script.chmod(0o755)
    return script
