"""Older versions of llama.cpp give stock's logits and text: conda-forge's, and the crate's."""

import functools
import re

import pytest

from ...engine.harness import NO_GRAPH_REUSE, PROBES, ROOT, Side
from ...engine.workloads import COMMON, GROWING, HOST_FEED_FORWARD, RESIDENT, logits_hash
from ..support import sanitized
from .engines import QUIET

ENGINES = ["llama-0.12", "llama-0.26"]


@pytest.fixture(params=ENGINES)
def llama(request, older):
    return older(request.param)


@functools.cache
def stock_hash(llama, command, devices):
    settings = {**llama.simulated(devices, "blocking"), **QUIET}
    return logits_hash(llama.run(Side.STOCK, command, settings))


@pytest.mark.parametrize(
    ("devices", "schedule", "reuse"),
    [
        ("", "late", {}),
        ("integrated", "late", {}),
        ("integrated", "random", NO_GRAPH_REUSE),
        ("discrete", "late", {}),
        ("discrete,discrete", "random", {}),
    ],
    ids=["cpu", "integrated", "integrated-rebuilt", "discrete", "two-discrete"],
)
@pytest.mark.parametrize("work", [*COMMON, GROWING, HOST_FEED_FORWARD], ids=str)
def test_logits(llama, work, devices, schedule, reuse):
    command = tuple(work.command(llama, devices))
    run = sanitized(llama, command, {**llama.simulated(devices, schedule), **reuse, **QUIET})
    assert logits_hash(run) == stock_hash(llama, command, devices)


def test_stock_has_the_race(llama):
    command = tuple(RESIDENT.command(llama, "integrated"))
    [late] = llama.run(Side.STOCK, command, {**llama.simulated("integrated"), **QUIET}).records
    assert late["hash"] != stock_hash(llama, command, "integrated")


@pytest.mark.parametrize("work", COMMON, ids=str)
def test_placement(llama, work):
    command = work.command(llama, "discrete")
    settings = {**llama.simulated("discrete", "blocking"), **QUIET}
    stock, ferry = (llama.run(side, command, settings, PROBES / "placement.cpp") for side in Side)
    assert [graph["nodes"] for graph in ferry.probed] == [graph["nodes"] for graph in stock.probed]


@pytest.mark.parametrize("devices", ["", "integrated"])
def test_real_model(llama, real_model, devices):
    command = tuple(llama.logits(real_model, prompt=48, micro_batch=16, steps=2, threads=1))
    run = sanitized(llama, command, {**llama.simulated(devices), **QUIET})
    assert logits_hash(run) == stock_hash(llama, command, devices)


@pytest.mark.parametrize(
    ("devices", "options", "buffer"),
    [
        ("", [], "CPU"),
        ("integrated", ["--device", "SIM0"], "SIM0"),
        ("discrete,discrete", ["--device", "SIM0,SIM1", "-sm", "tensor", "-fa", "on"], r"Meta\S*"),
    ],
    ids=["cpu", "integrated", "meta-backend"],
)
def test_the_prebuilt_program(older, real_model, devices, options, buffer):
    llama = older("llama-0.12")
    prompt = (ROOT / "scripts/demo-prompt.txt").read_text()[:200]
    command = [llama.source / "bin/llama-completion", "-m", real_model, "-p", prompt, *options]
    command += ["-n", "12", "-ub", "32", "-c", "256", "-t", "1", "--temp", "0", "-no-cnv"]
    command += ["--no-display-prompt", "--no-warmup", "--verbose"]
    stock = llama.run(Side.STOCK, command, {**llama.simulated(devices, "blocking"), **QUIET})
    assert len(stock.stdout.split()) > 4
    ferry = sanitized(llama, command, {**llama.simulated(devices), **QUIET})
    assert ferry.stdout == stock.stdout
    assert re.search(f"{buffer} KV buffer size", ferry.stderr)
    # Allocated like any other buffer, a meta buffer would take its whole size on every device.
    sizes = re.compile(r"\S+ (?:model|KV) buffer size = .*")
    assert sizes.findall(ferry.stderr) == sizes.findall(stock.stderr)
