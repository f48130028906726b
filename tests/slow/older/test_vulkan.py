"""llama.cpp with its own ggml-vulkan, on lavapipe."""

import re
from pathlib import Path

import pytest

from ...engine.harness import WINDOW, RunError, Side, longest_window
from ...engine.workloads import logits_hash
from ..support import sanitized

HERE = Path(__file__).resolve().parent
IMPORTED = "Vulkan0 buffers are imported host memory"
PLACEMENTS = {
    "on the device": {"state": 1},
    "weights uploaded": {"on_host": "ffn_", "load": "mmap"},
}


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_logits_are_stocks(vulkan_engine, placement):
    engine, lavapipe = vulkan_engine
    options = {"prompt": 96, "micro_batch": 32, "steps": 3, "threads": 1, "verbose": 1}
    command = engine.logits(engine.model("tiny"), **options, **PLACEMENTS[placement])
    stock = engine.run(Side.STOCK, command, lavapipe)
    assert "Vulkan0 compute buffer size" in stock.stderr
    for setting in ("off", "on"):
        run = sanitized(engine, command, {**lavapipe, "FERRY_VK_IMPORT": setting})
        assert (IMPORTED in run.stderr) == (setting == "on")
        assert "left to the backend" not in run.stderr
        assert logits_hash(run) == logits_hash(stock)
    held = sanitized(engine, command, {**lavapipe, **WINDOW})
    assert longest_window(held.stderr) > 1
    assert logits_hash(held) == logits_hash(stock)


def test_a_model_over_the_limit_runs_from_system_memory(vulkan_engine):
    engine, lavapipe = vulkan_engine
    options = {"prompt": 32, "micro_batch": 32, "steps": 1, "threads": 1, "state": 1}
    command = engine.logits(engine.model("tiny"), **options)
    expected = logits_hash(engine.run(Side.STOCK, command, lavapipe))
    capped = {**lavapipe, "FERRY_MEMORY_LIMIT": "Vulkan0=2M", "FERRY_SYSTEM_MEMORY_MIN": "0"}
    with pytest.raises(RunError, match="Vulkan0: FERRY_MEMORY_LIMIT allows"):
        engine.run(Side.FERRY, command, capped)
    # Only the weights spill. The cache, which is cleared, and the compute buffer are large too.
    for mode, buffers in (("spill", 1), ("large", 3)):
        run = sanitized(engine, command, {**capped, "FERRY_SYSTEM_MEMORY": mode})
        assert run.stderr.count("go to imported system memory") == buffers
        assert logits_hash(run) == expected


def run_counted(vulkan_engine, side, command, **settings):
    engine, lavapipe = vulkan_engine
    counters = {"LD_PRELOAD": str(engine.library(HERE / "vulkan_counters.cpp"))}
    return engine.run(side, command, {**lavapipe, **counters, **settings})


def test_a_tokens_inputs_are_stored_to_mapped_memory(vulkan_engine):
    engine, _ = vulkan_engine
    command = engine.logits(engine.model("tiny"), prompt=1, steps=8, threads=1)
    logs = (run_counted(vulkan_engine, side, command).stderr for side in Side)
    stock, ferry = (int(re.search(r"(\d+) device copies", log)[1]) for log in logs)
    assert 0 < ferry <= stock


def run_copies(vulkan_engine, side, **settings):
    engine, _ = vulkan_engine
    program = engine.program(HERE / "vulkan_copies.cpp")
    return run_counted(vulkan_engine, side, [program], **settings)


def copies(vulkan_engine, side, **settings):
    return run_copies(vulkan_engine, side, **settings).records[-1]


def test_an_async_upload_does_not_wait_for_the_queue(vulkan_engine):
    stock, ferry = copies(vulkan_engine, Side.STOCK), copies(vulkan_engine, Side.FERRY)
    assert stock["stalls"] >= 6
    assert ferry["stalls"] == 0
    # A large read is cut into pieces.
    assert stock["large"] == 1 < ferry["large"]
    assert copies(vulkan_engine, Side.FERRY, FERRY_STAGING="off")["stalls"] >= 6


def test_blocking_copies_of_imported_memory_leave_the_queue_alone(vulkan_engine):
    small_ring = {"FERRY_STAGING_PIECE": "256K", "FERRY_STAGING_DEPTH": "3"}
    assert copies(vulkan_engine, Side.FERRY, **small_ring)["blocking"] > 0
    imported = copies(vulkan_engine, Side.FERRY, FERRY_VK_IMPORT="on")
    assert imported["blocking"] == 0
    # After queued work, one submission gives the host barrier.
    assert imported["large"] == 1


def test_without_pinned_memory_or_import_the_backend_does_the_copies(vulkan_engine):
    # The ring would be larger than any allocation of lavapipe's.
    huge_ring = {"FERRY_STAGING_PIECE": "64M", "FERRY_STAGING_DEPTH": "64"}
    run = run_copies(
        vulkan_engine, Side.FERRY, **huge_ring, FERRY_VK_IMPORT="on", REFUSE_IMPORT="1"
    )
    assert "Vulkan copies take the plain route" in run.stderr
    assert run.stderr.count("a Vulkan0 buffer is left to the backend") == 1
    assert run.records[-1]["stalls"] >= 6
