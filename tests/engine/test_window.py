"""The window inside unmodified llama.cpp."""

import json
import re

import pytest

from .harness import NO_GRAPH_REUSE, PROBES, WINDOW, Side, longest_window
from .measures import run_architectures
from .sanitizer import SANITIZE, verdict
from .workloads import (
    EXPERT_CACHE,
    GROWING,
    HOST_EXPERTS,
    HOST_FEED_FORWARD,
    PARTIAL,
    RESIDENT,
    SAVED_STATE,
    Workload,
    logits_hash,
    stock_hash,
)


def beside_stock(engine, work, devices, settings):
    """Ferry's run, which has stock's logits and no race."""
    command = work.command(engine, devices)
    ferry = engine.run(Side.FERRY, command, {**settings, **WINDOW, **SANITIZE})
    assert logits_hash(ferry) == stock_hash(engine, tuple(command), devices, ())
    assert verdict(ferry).races == 0
    return ferry


@pytest.mark.parametrize("reuse", [{}, NO_GRAPH_REUSE], ids=["reused", "rebuilt"])
@pytest.mark.parametrize("devices", ["discrete", "integrated", "discrete,discrete"])
@pytest.mark.parametrize("work", [RESIDENT, PARTIAL, HOST_EXPERTS, HOST_FEED_FORWARD], ids=str)
def test_a_prompt_is_held_and_has_stocks_logits(engine, work, devices, reuse):
    run = beside_stock(engine, work, devices, {**engine.simulated(devices, "random"), **reuse})
    # In a pipeline, llama.cpp synchronizes before it reuses a graph.
    is_cut_short = work is RESIDENT and "," in devices and not reuse
    assert longest_window(run.stderr) >= (3 if is_cut_short else 5)


@pytest.mark.parametrize("work", [GROWING, SAVED_STATE], ids=str)
def test_other_work_has_stocks_logits(engine, work):
    beside_stock(engine, work, "discrete", engine.simulated("discrete"))


def test_the_expert_cache_keeps_its_callback(engine):
    # The steps first go through the cache, and then grow too large for it.
    work = Workload("cached", "tiny-moe", {**EXPERT_CACHE.options, "growth": 11})
    run = beside_stock(engine, work, "discrete", engine.simulated("discrete"))
    assert longest_window(run.stderr) >= 4


def test_every_architecture_has_stocks_logits(engine):
    probe = PROBES / "outputs.cpp"
    stock = run_architectures(engine, Side.STOCK, engine.simulated("discrete", "blocking"), probe)
    settings = {**engine.simulated("discrete"), **WINDOW, **SANITIZE}
    ferry = run_architectures(engine, Side.FERRY, settings, probe)
    assert ferry.probed == stock.probed
    assert verdict(ferry).races == 0
    # Each context tells of its first window of several graphs.
    assert ferry.stderr.count("graphs run together") > len(stock.probed) / 4


@pytest.mark.parametrize("work", [HOST_FEED_FORWARD, HOST_EXPERTS], ids=str)
def test_sixteen_micro_batches_upload_under_a_quarter_of_stocks_bytes(engine, work):
    options = {**work.options, "prompt": 16 * 32, "micro_batch": 32, "steps": 0}
    command = Workload(work.name, work.shape, options).command(engine, "discrete")
    probe, devices = PROBES / "uploads.cpp", engine.simulated("discrete", "blocking")
    [stock] = engine.run(Side.STOCK, command, devices, probe).probed
    [ferry] = engine.run(Side.FERRY, command, {**devices, **WINDOW}, probe).probed
    assert 0 < ferry["bytes"] <= stock["bytes"] / 4


@pytest.mark.parametrize("work", [HOST_FEED_FORWARD, HOST_EXPERTS], ids=str)
def test_by_default_a_whole_prompt_is_held_and_decoding_is_not(engine, work):
    settings = {**engine.simulated("discrete"), "FERRY_STREAM_MEMORY": "1M", "FERRY_LOG": "debug"}
    command = work.command(engine, "discrete")
    run = engine.run(Side.FERRY, command, settings)
    assert logits_hash(run) == stock_hash(engine, tuple(command), "discrete", ())
    assert re.findall(r"a window of (\d+) runs", run.stderr) == ["6"]


def test_a_short_window_uploads_only_the_selected_experts(engine):
    options = {**HOST_EXPERTS.options, "prompt": 64, "micro_batch": 32, "steps": 0}
    command = Workload("few", "sparse-moe", options).command(engine, "discrete")
    probe, devices = PROBES / "uploads.cpp", engine.simulated("discrete", "blocking")
    stock = engine.run(Side.STOCK, command, devices, probe)
    ferry = engine.run(Side.FERRY, command, {**devices, **WINDOW}, probe)
    assert logits_hash(ferry) == logits_hash(stock)
    assert longest_window(ferry.stderr) == 2
    # The first layer's are uploaded whole, before the window's length is known.
    assert ferry.probed[0]["bytes"] < 1.25 * stock.probed[0]["bytes"]


def test_the_trace_shows_that_graphs_take_turns(engine, tmp_path):
    path = tmp_path / "trace.json"
    settings = {**engine.simulated("discrete"), **WINDOW, "FERRY_TRACE": str(path)}
    work = Workload("prompt", "tiny", {**HOST_FEED_FORWARD.options, "prompt": 192, "steps": 0})
    engine.run(Side.FERRY, work.command(engine, "discrete"), settings)
    events = json.loads(path.read_text())["traceEvents"]
    splits = [each["args"] for each in events if each["ph"] == "X" and each["cat"] == "compute"]
    order = [(each["split"], each["held_graph"]) for each in splits if "held_graph" in each]
    of_first = [at for at, (_, graph) in enumerate(order) if graph == 0]
    assert of_first[-1] > order.index((2, 2))
