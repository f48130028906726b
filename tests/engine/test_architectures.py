"""test-llama-archs, unmodified: a small model of every architecture that llama.cpp knows."""

import re
from statistics import mean

import pytest

from .harness import PROBES, Side, flags
from .measures import larger_than_stock, peak_ratios, run_architectures, run_models
from .sanitizer import SANITIZE, verdict

RESERVATIONS = PROBES / "reservations.cpp"
# Comparing placement on devices runs everything twice, so these architectures stand for the rest:
# dense and experts, sliding windows, latent attention, recurrent, hybrid, and an encoder.
VARIED = "^(llama|gemma3|qwen3moe|deepseek2|mamba2|jamba|qwen3next|t5)$"


def cases_passed(run):
    return int(re.search(r"all (\d+) test\(s\) passed", run.stdout + run.stderr)[1])


@pytest.fixture(scope="module")
def on_cpu(engine):
    return {side: run_architectures(engine, side, {}, RESERVATIONS) for side in Side}


def test_all_pass_on_the_cpu(on_cpu):
    assert cases_passed(on_cpu[Side.FERRY]) == cases_passed(on_cpu[Side.STOCK]) == 157


def test_all_pass_on_two_late_devices_with_no_race(engine):
    settings = {**engine.simulated("integrated,discrete"), **SANITIZE}
    run = engine.run_test(Side.FERRY, "test-llama-archs", flags(seed=1), settings)
    assert cases_passed(run) == 591
    assert verdict(run).races == 0


def test_buffers_are_no_larger_than_stock(on_cpu):
    assert larger_than_stock(on_cpu[Side.STOCK].probed, on_cpu[Side.FERRY].probed) == []


def test_buffers_are_near_the_live_peak(on_cpu):
    stock, ferry = (mean(peak_ratios(on_cpu[side].probed)) for side in Side)
    assert ferry <= 1.05 < stock


def test_buffers_are_near_the_live_peak_on_a_device_that_fuses(engine):
    settings = {**engine.simulated("discrete"), "FERRY_SIM_HABITS": "cuda"}
    records, crashed = run_models(engine, Side.FERRY, settings, "SIM0", ".")
    reservations = [each for each in records if "buffers" in each and each["resident"]]
    assert not crashed
    assert mean(peak_ratios(reservations)) <= 1.10


@pytest.mark.parametrize("devices", ["integrated", "discrete,discrete"])
def test_they_pass_on_devices_with_stock_placement(engine, devices):
    probe = PROBES / "placement.cpp"
    stock, ferry = (
        run_architectures(engine, side, engine.simulated(devices, schedule), probe, VARIED)
        for side, schedule in ((Side.STOCK, "blocking"), (Side.FERRY, "late"))
    )
    assert any(backend == "SIM0" for graph in ferry.probed for _, backend in graph["nodes"])
    assert cases_passed(ferry) == cases_passed(stock)
    for number, (ours, theirs) in enumerate(zip(ferry.probed, stock.probed, strict=True)):
        assert ours == theirs, f"graph {number}"
