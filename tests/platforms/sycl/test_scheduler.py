"""llama.cpp on ggml's SYCL backend: the ring and the sanitizer."""

import pytest

from ...engine.harness import NO_GRAPH_REUSE, RING_OFF, WINDOW, Side, longest_window
from ...engine.sanitizer import GO_ON, verdict
from ...engine.workloads import logits_hash
from ...slow.support import sanitized
from .support import decode, peaks

# More than the input ring's slots take, which are optional memory.
RING_BYTES = 1 << 20
HOST_WEIGHTS = {"on_host": "ffn_", "load": "mmap"}
WORK = {
    "resident": ({}, {}),
    "rebuilt graphs and saved state": ({"state": 1}, NO_GRAPH_REUSE),
    "partial offload": ({"gpu_layers": 3}, {}),
    "weights uploaded": (HOST_WEIGHTS, {}),
}


@pytest.mark.parametrize("work", WORK)
def test_logits_are_stocks_with_no_race_and_in_no_more_memory(engine, sycl, work):
    options, settings = WORK[work]
    command, settings = decode(engine, **options), {**sycl, **settings}
    stock, ferry = engine.run(Side.STOCK, command, settings), sanitized(engine, command, settings)
    assert logits_hash(ferry) == logits_hash(stock)
    (device, pinned), (stock_device, stock_pinned) = peaks(ferry), peaks(stock)
    assert 0 < device <= stock_device
    assert 0 < pinned <= stock_pinned + RING_BYTES


def test_with_the_ring_off_the_logits_are_wrong_and_the_sanitizer_says_why(engine, sycl):
    command = decode(engine)
    expected = logits_hash(engine.run(Side.STOCK, command, sycl))
    assert logits_hash(engine.run(Side.FERRY, command, sycl)) == expected
    unprotected = engine.run(Side.FERRY, command, {**sycl, **RING_OFF, **GO_ON})
    assert unprotected.records[0]["hash"] != expected
    assert verdict(unprotected).culprits["attn_inp_kq_mask"] == "raw write"


def test_a_window_gives_stocks_logits(engine, sycl):
    # Otherwise the backend attaches state to quantized weights, and no graph with them is held.
    command, settings = decode(engine, **HOST_WEIGHTS), {**sycl, "GGML_SYCL_ENABLE_OPT": "0"}
    held = sanitized(engine, command, {**settings, **WINDOW})
    assert longest_window(held.stderr) > 1
    assert logits_hash(held) == logits_hash(engine.run(Side.STOCK, command, settings))
