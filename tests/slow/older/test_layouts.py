"""Each layout fits its engine's headers, is found by a preload, and behaves like stock."""

import dataclasses
import os
import re
import shutil
import subprocess
import sys

import pytest

from ...engine.harness import ROOT, RunError, Side
from ..support import built, sanitized
from .engines import COMPILED, network

ROWS = re.findall(r"_ferry_layout\((\S+)", (ROOT / "cmake/layouts.cmake").read_text())
LAYOUTS = {**COMPILED, "pinned": ROWS[0]}
# The kernels would start four threads, which spin at every barrier when cores are short.
ONE_THREAD = {"OMP_THREAD_LIMIT": "1"}


@pytest.fixture
def ggml(request, older, engine):
    return engine if request.param == "pinned" else older(request.param)


def compiles(ggml, *arguments):
    command = [os.environ.get("CC", "cc"), "-fsyntax-only", "-std=c11", f"-I{ROOT}/include"]
    command += [f"-isystem{ggml.source}/{folder}" for folder in ("ggml/src", "ggml/include")]
    return subprocess.run([*command, *arguments], capture_output=True, check=False).returncode == 0


def on_stock(ggml, command, devices):
    settings = {**ggml.simulated(devices, "blocking"), **ONE_THREAD}
    return ggml.run(Side.STOCK, command, settings).records


def on_ferry(ggml, command, devices, schedule="late"):
    return sanitized(ggml, command, {**ggml.simulated(devices, schedule), **ONE_THREAD})


def test_every_row_has_an_engine():
    assert sorted(ROWS) == sorted(LAYOUTS.values())


@pytest.mark.parametrize(("ggml", "layout"), LAYOUTS.items(), indirect=["ggml"])
def test_the_headers_fit_the_row_that_is_measured(ggml, layout):
    def fits(row):
        return compiles(ggml, ROOT / "cmake/shim/layout.c", f"-DLAYOUT_{row.replace('.', '_')}")

    # These three differ only in behaviour.
    alike = ["0.24", "0.19", "0.12"]
    assert [row for row in ROWS if fits(row)] == (alike if layout in alike else [layout])
    assert f"(layout {layout})" in on_ferry(ggml, [network(ggml)], "").stderr


@pytest.mark.parametrize("ggml", LAYOUTS, indirect=True)
def test_ferrys_signatures_are_the_engines(ggml):
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    assert compiles(ggml, *strict, ROOT / "cmake/shim/attach.c")


@pytest.mark.parametrize("schedule", ["late", "random"])
@pytest.mark.parametrize("devices", ["integrated", "discrete", "discrete,integrated"])
@pytest.mark.parametrize("ggml", ["llama-0.12", *LAYOUTS], indirect=True)
def test_results_placement_and_names_are_stocks(ggml, devices, schedule):
    command = [network(ggml)]
    [stock] = on_stock(ggml, command, devices)
    assert len(stock["copies"]) == 2
    assert on_ferry(ggml, command, devices, schedule).records == [stock]


def test_the_network_shows_a_change_of_placement(older):
    def attention(ggml):
        return dict(on_stock(ggml, [network(ggml)], "discrete")[0]["nodes"])["FLASH_ATTN_EXT"]

    assert (attention(older("whisper-0.13")), attention(older("llama-0.19"))) == ("CPU", "SIM0")


@pytest.mark.parametrize("ggml", COMPILED, indirect=True)
def test_an_expert_that_no_token_selects_is_not_read(ggml):
    command = [network(ggml), "guarded"]
    assert on_ferry(ggml, command, "discrete").records == on_stock(ggml, command, "discrete")


def test_from_1_0_0_on_that_is_the_engines_job(engine):
    with pytest.raises(RunError, match="status -11"):
        on_ferry(engine, [network(engine), "guarded"], "discrete")


@pytest.mark.parametrize("ggml", COMPILED, indirect=True)
def test_experts_that_two_nodes_share_are_all_uploaded(ggml):
    command = [network(ggml), "shared"]
    right = on_stock(ggml, command, "")[0]["hash"]
    assert on_ferry(ggml, command, "discrete").records[0]["hash"] == right
    assert on_stock(ggml, command, "discrete")[0]["hash"] != right


@pytest.mark.parametrize("devices", ["integrated", "discrete"])
def test_a_changed_name_length(older, devices):
    ggml = dataclasses.replace(older("whisper-0.13"), libraries=built("long-names") / "bin")
    command = [network(ggml, "-DGGML_MAX_NAME=128")]
    [stock] = on_stock(ggml, command, devices)
    assert max(map(len, stock["copies"])) == 127
    assert on_ferry(ggml, command, devices).records == [stock]


@pytest.mark.parametrize(("ggml", "name"), [(name, name) for name in COMPILED], indirect=["ggml"])
def test_built_in_through_cmake(ggml, name):
    folder = built("older-built-in")
    assert f"it has the layout of {COMPILED[name]}\n" in (folder / f"{name}.log").read_text()
    # That library has stock's soname, so the rest of the stock build takes it for its own.
    built_in = dataclasses.replace(ggml, ferry=folder / name / "bin/libggml-base.so")
    command = [network(ggml), "guarded"]
    run = sanitized(built_in, command, {**ggml.simulated("discrete"), **ONE_THREAD})
    assert f"(layout {COMPILED[name]})" in run.stderr
    assert run.records == on_stock(ggml, command, "discrete")


def test_built_into_a_static_engine_with_long_names(older):
    stock = dataclasses.replace(older("whisper-0.13"), libraries=built("long-names") / "bin")
    folder = built("older-built-in") / "static/ggml/src"
    archives = [folder / f"lib{name}.a" for name in ("ggml", "ggml-cpu", "ggml-base")]
    program = network(stock, "-DGGML_MAX_NAME=128", *archives, "-fopenmp", "-ldl")
    settings = {"FERRY_SIM": "integrated", "FERRY_DISABLE": "1", **ONE_THREAD}
    run = sanitized(dataclasses.replace(stock, ferry=None), [program], settings)
    assert run.records == on_stock(stock, [network(stock, "-DGGML_MAX_NAME=128")], "integrated")
    assert "ignoring FERRY_DISABLE" in run.stderr


@pytest.mark.parametrize(("second", "warnings"), [("llama-0.24", 1), ("llama-0.19", 0)])
def test_a_second_ggml_of_another_version_is_warned_of(older, tmp_path, second, warnings):
    # A copy under a name of its own, as in a repaired wheel.
    other = shutil.copy(older(second).libraries / "libggml-base.so", tmp_path / "libother.so")
    script = """
import ctypes, sys
first = ctypes.CDLL(sys.argv[1])
ctypes.CDLL(sys.argv[2])
first.ggml_backend_dev_count()
ctypes.CDLL(None).ggml_backend_cpu_buffer_from_ptr(None, 0)
"""
    first = older("llama-0.19")
    run = first.run(
        Side.FERRY, [sys.executable, "-c", script, first.libraries / "libggml.so", other]
    )
    assert (
        run.stderr.count(f"{other} is ggml 0.24.0, but Ferry already serves ggml 0.19") == warnings
    )
    assert run.stderr.count("already serves") == warnings
