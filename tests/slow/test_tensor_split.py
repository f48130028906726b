"""`-sm tensor`: ggml's meta backend stays stock's, and calls Ferry for each device under it."""

import pytest

from ..engine.harness import NO_GRAPH_REUSE, Side
from ..engine.workloads import (
    GROWING,
    HOST_EXPERTS,
    PARTIAL,
    RESIDENT,
    RESIDENT_EXPERTS,
    SAVED_STATE,
    logits_hash,
)
from .support import completion, sanitized

WORK = [RESIDENT, PARTIAL, GROWING, HOST_EXPERTS, RESIDENT_EXPERTS, SAVED_STATE]


@pytest.mark.parametrize("reuse", [{}, NO_GRAPH_REUSE], ids=["reused", "rebuilt"])
@pytest.mark.parametrize("schedule", ["late", "random"])
@pytest.mark.parametrize("devices", ["discrete,discrete", "integrated,integrated"])
@pytest.mark.parametrize("work", WORK, ids=str)
def test_logits_equal_stock(engine, work, devices, schedule, reuse):
    command = [*work.command(engine, devices), "--by-tensor", "1"]
    stock = engine.run(Side.STOCK, command, engine.simulated(devices, "blocking"))
    ferry = sanitized(engine, command, {**engine.simulated(devices, schedule), **reuse})
    assert logits_hash(ferry) == logits_hash(stock)


def test_text_equals_stock(engine, real_model):
    devices = "discrete,discrete,discrete"
    command = completion(engine, real_model, device="SIM0,SIM1,SIM2", split_mode="tensor")
    stock = engine.run(Side.STOCK, command, engine.simulated(devices, "blocking"))
    ferry = sanitized(engine, command, engine.simulated(devices))
    assert "creating a Meta device with 3 devices" in ferry.stderr
    assert ferry.stdout == stock.stdout
    assert "Martha Quill" in ferry.stdout
