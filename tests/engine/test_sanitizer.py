"""The sanitizer inside unmodified llama.cpp."""

import pytest

from .harness import NO_GRAPH_REUSE, RING_OFF, RunError, Side, flags
from .sanitizer import GO_ON, SANITIZE, verdict
from .workloads import COMMON, DEVICES, RARER, RESIDENT


def run(engine, work, devices, settings, schedule="late", side=Side.FERRY):
    settings = {**engine.simulated(devices, schedule), **settings}
    return engine.run(side, work.command(engine, devices), settings)


# With `blocking` the logits are right, and the race is there all the same.
@pytest.mark.parametrize("schedule", ["late", "blocking"])
def test_with_the_ring_off_each_input_is_reported_once(engine, schedule):
    found = verdict(run(engine, RESIDENT, "integrated", {**GO_ON, **RING_OFF}, schedule))
    assert found.culprits == {
        "inp_tokens": "tensor_set",
        "inp_pos": "tensor_set",
        "attn_inp_k_idxs": "raw write",
        "attn_inp_v_idxs": "raw write",
        "attn_inp_kq_mask": "raw write",
    }
    assert found.races == 5


def test_the_first_race_ends_the_run(engine):
    with pytest.raises(RunError, match=r"(?s)status -6.*RACE.*: 1 race\(s\) reported"):
        run(engine, RESIDENT, "integrated", {**SANITIZE, **RING_OFF})


@pytest.mark.parametrize("devices", ["", *DEVICES])
@pytest.mark.parametrize("work", COMMON, ids=str)
def test_no_race_and_the_same_logits(engine, work, devices):
    watched, plain = (run(engine, work, devices, settings) for settings in (SANITIZE, {}))
    assert verdict(watched).races == 0
    assert watched.records[0]["hash"] == plain.records[0]["hash"]
    assert "sanitize" not in plain.stderr


@pytest.mark.parametrize(
    "settings",
    [{}, {**NO_GRAPH_REUSE, "FERRY_SIM_HOST_COPIES": "on"}, {"FERRY_SIM_EVENTS": "off"}],
    ids=["plain", "rebuilt-with-async-uploads", "no-events"],
)
@pytest.mark.parametrize("devices", ["integrated", "discrete,discrete"])
@pytest.mark.parametrize("work", RARER, ids=str)
def test_no_race_in_rarer_work(engine, work, devices, settings):
    assert verdict(run(engine, work, devices, {**SANITIZE, **settings}, "random")).races == 0


def test_the_race_in_the_meta_backends_generic_sum(engine):
    """It is ggml's own, and true: the results are wrong where nothing else orders the devices."""
    settings = {**engine.simulated("discrete,discrete"), **GO_ON}
    arguments = flags(seed=1, arch="^llama$")
    ordered = engine.run_test(Side.FERRY, "test-llama-archs", arguments, settings)
    assert verdict(ordered).races == 0
    with pytest.raises(RunError, match=r"(?s)Meta.*FAIL.*op ADD.*op tensor_copy_async"):
        settings["FERRY_SIM_COLLECTIVE"] = "off"
        engine.run_test(Side.FERRY, "test-llama-archs", arguments, settings)


def test_stock_with_only_the_simulated_device_gets_no_verdict(engine):
    assert "sanitize" not in run(engine, RESIDENT, "integrated", SANITIZE, side=Side.STOCK).stderr
