"""Each way to use Ferry from CMake. An engine that holds it is then installed and used in turn."""

import re

import pytest

from ..engine.harness import GREETING, ROOT
from .conftest import GGML_SOURCE, build, output

EXAMPLES = ROOT / "examples"
QUICK_GGML = {
    "GGML_NATIVE": "OFF",
    "GGML_LLAMAFILE": "OFF",
    "GGML_CPU_REPACK": "OFF",
    "GGML_AVX2": "OFF",
}


def check_engine(program, **settings):
    for kind, where in [("off", "CPU, ring depth 1"), ("integrated", "SIM0, ring depth 2")]:
        text = output(program, FERRY_SIM=kind, **settings)
        assert GREETING.search(text)
        assert f"on {where}: 128 of 128 samples right" in text


def check_installed_engine(built, scratch):
    installed = scratch / "installed"
    output("cmake", "--install", built, "--prefix", installed)
    assert not list(installed.rglob("*ferry*"))
    user = build(ROOT / "tests/package/plain_user", scratch / "user", CMAKE_PREFIX_PATH=installed)
    check_engine(user / "engine", LD_LIBRARY_PATH=installed / "lib")


def test_find_package(prefix, stock_ggml, tmp_path):
    built = build(EXAMPLES / "find_package", tmp_path, CMAKE_PREFIX_PATH=f"{prefix};{stock_ggml}")
    settings = {
        "GGML_BACKEND_PATH": prefix / "lib/libggml_ferry.so",
        "LD_LIBRARY_PATH": stock_ggml / "lib",
    }
    check_engine(built / "engine", **settings)
    with pytest.raises(AssertionError, match=r"ring depth 1: \d?\d of 128 samples right"):
        output(built / "engine", GGML_SCHED_UMA_RING=0, **settings)


def test_add_subdirectory_with_a_static_ggml(prefix, tmp_path):
    built = build(
        EXAMPLES / "add_subdirectory",
        tmp_path / "build",
        GGML_SOURCE_DIR=GGML_SOURCE,
        FERRY_STATIC_LIBRARY=prefix / "lib/libggml_ferry.a",
        BUILD_SHARED_LIBS="OFF",
        **QUICK_GGML,
    )
    check_engine(built / "engine")
    check_installed_engine(built, tmp_path)
    # No preload reaches this engine, and the Ferry inside it counts.
    assert "warning" not in output(prefix / "bin/ferry", "run", built / "engine")


def test_fetch_content_with_a_shared_ggml(prefix, repository, tmp_path):
    built = build(
        EXAMPLES / "fetch_content",
        tmp_path / "build",
        GGML_SOURCE_DIR=GGML_SOURCE,
        FERRY_REPOSITORY=repository,
        FERRY_REVISION="main",
        FERRY_STATIC_LIBRARY=prefix / "lib/libggml_ferry.a",
        BUILD_SHARED_LIBS="ON",
        **QUICK_GGML,
    )
    check_engine(built / "engine")
    check_installed_engine(built, tmp_path)
    assert "Ferry can serve this engine" in output(prefix / "bin/ferry", "doctor", built / "engine")


def test_the_installed_package_injects_ferry_without_cargo(prefix, tmp_path):
    built = build(
        GGML_SOURCE.parent,
        tmp_path,
        "ggml-base",
        CMAKE_PROJECT_INCLUDE=prefix / "lib/cmake/ggml-ferry/inject.cmake",
        LLAMA_BUILD_COMMON="OFF",
        LLAMA_BUILD_APP="OFF",
    )
    assert "FERRY_CARGO" not in (built / "CMakeCache.txt").read_text()
    symbols = output("nm", "--dynamic", "--defined-only", built / "bin/libggml-base.so")
    assert re.search(r" T ferry_version$", symbols, re.MULTILINE)
