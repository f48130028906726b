"""Each layout is found by a preload and by CMake, and behaves like stock."""

import dataclasses
import os
import subprocess

import pytest

from ...engine.harness import ROOT, RunError, Side
from ..support import built, sanitized
from .engines import COMPILED, PREBUILT, QUIET, network

LAYOUTS = {name: layout for name, (*_, layout) in (COMPILED | PREBUILT).items()} | {
    "pinned": "1.0.0"
}


@pytest.fixture
def ggml(request, older, engine):
    return engine if request.param == "pinned" else older(request.param)


def compiles(ggml, *arguments):
    command = [os.environ.get("CC", "cc"), "-fsyntax-only", "-std=c11", f"-I{ROOT}/include"]
    command += [f"-isystem{ggml.source}/{folder}" for folder in ("ggml/src", "ggml/include")]
    return subprocess.run([*command, *arguments], capture_output=True, check=False).returncode == 0


def on_stock(ggml, command, devices):
    settings = {**ggml.simulated(devices, "blocking"), **QUIET}
    return ggml.run(Side.STOCK, command, settings).records


def on_ferry(ggml, command, devices, schedule="late"):
    return sanitized(ggml, command, {**ggml.simulated(devices, schedule), **QUIET})


@pytest.mark.parametrize(("ggml", "layout"), LAYOUTS.items(), indirect=["ggml"])
def test_a_preload_names_the_layout(ggml, layout):
    assert f"(layout {layout})" in on_ferry(ggml, [network(ggml)], "").stderr


def test_the_trials_stay_out_of_stocks_debug_log(engine):
    run = sanitized(engine, [network(engine)], {"GGML_SCHED_DEBUG": "2", "FERRY_LOG": "", **QUIET})
    assert "SPLIT #0: CPU" in run.stderr
    assert "trial" not in run.stderr


@pytest.mark.parametrize("ggml", [*COMPILED, "pinned"], indirect=True)
def test_ferrys_signatures_are_the_engines(ggml):
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    assert compiles(ggml, *strict, ROOT / "cmake/shim/attach.c")


@pytest.mark.parametrize("schedule", ["late", "random"])
@pytest.mark.parametrize("devices", ["integrated", "discrete", "discrete,integrated"])
@pytest.mark.parametrize("ggml", LAYOUTS, indirect=True)
def test_results_placement_and_names_are_stocks(ggml, devices, schedule):
    command = [network(ggml)]
    [stock] = on_stock(ggml, command, devices)
    assert len(stock["copies"]) == 2
    assert on_ferry(ggml, command, devices, schedule).records == [stock]


def test_the_network_shows_a_change_of_placement(older):
    def attention(ggml):
        return dict(on_stock(ggml, [network(ggml)], "discrete")[0]["nodes"])["FLASH_ATTN_EXT"]

    assert (attention(older("whisper-0.13")), attention(older("llama-0.18"))) == ("CPU", "SIM0")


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
    # That library has stock's soname, so the rest of the stock build takes it for its own.
    built_in = dataclasses.replace(ggml, ferry=folder / name / "bin/libggml-base.so")
    command = [network(ggml), "guarded"]
    run = sanitized(built_in, command, {**ggml.simulated("discrete"), **QUIET})
    assert f"(layout {LAYOUTS[name]})" in run.stderr
    assert run.records == on_stock(ggml, command, "discrete")


def test_built_into_a_static_engine_with_long_names(older):
    stock = dataclasses.replace(older("whisper-0.13"), libraries=built("long-names") / "bin")
    folder = built("older-built-in") / "static/ggml/src"
    archives = [folder / f"lib{name}.a" for name in ("ggml", "ggml-cpu", "ggml-base")]
    program = network(stock, "-DGGML_MAX_NAME=128", *archives, "-fopenmp", "-ldl")
    settings = {"FERRY_SIM": "integrated", "FERRY_DISABLE": "1", **QUIET}
    run = sanitized(dataclasses.replace(stock, ferry=None), [program], settings)
    assert run.records == on_stock(stock, [network(stock, "-DGGML_MAX_NAME=128")], "integrated")
    assert "ignoring FERRY_DISABLE" in run.stderr
