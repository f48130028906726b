"""ggml's own test programs, unmodified. Each also exits 0 when it skips, so cases are counted."""

import re

import pytest

from .harness import Side, flags
from .sanitizer import SANITIZE, verdict


def run(engine, program, *arguments, settings=None):
    """Runs a program under the sanitizer, which must find nothing."""
    done = engine.run_test(Side.FERRY, program, arguments, {**(settings or {}), **SANITIZE})
    assert verdict(done).races == 0
    return done


def test_alloc(engine):
    assert engine.run_test(Side.FERRY, "test-alloc").stdout.count("PASSED") == 32


@pytest.mark.parametrize(
    ("devices", "schedule", "events"),
    [
        ("discrete,discrete", "late", "on"),
        ("integrated,integrated", "late", "off"),
        ("integrated,discrete", "random", "on"),
    ],
)
def test_backend_sched(engine, devices, schedule, events):
    settings = engine.simulated(devices, schedule, events)
    output = run(engine, "test-backend-sched", "--verbose", settings=settings).stdout
    # With pageable and with pinned host memory: 50 cases per device, and 94 over all backends.
    assert output.splitlines()[-1] == "388/388 tests passed"


def test_backend_tensor(engine):
    settings = engine.simulated("integrated,discrete")
    output = run(engine, "test-backend-tensor", settings=settings).stdout
    assert "3/3 backends passed" in output
    assert "MOCK PASSED" in output


@pytest.mark.parametrize(("devices", "backends"), [("", 1), ("integrated", 2), ("discrete", 2)])
def test_opt(engine, devices, backends):
    output = run(engine, "test-opt", settings=engine.simulated(devices)).stdout
    assert "SKIPPED" not in output
    assert f"{2 * backends}/{2 * backends} backend*optimizer passed" in output


@pytest.mark.parametrize(("devices", "models"), [("integrated", 2), ("discrete,discrete", 4)])
def test_thread_safety(engine, real_model, devices, models):
    arguments = flags(
        model=real_model,
        prompt="The ferry leaves the harbour at",
        predict=8,
        ctx_size=256,
        ubatch_size=2,
        parallel=3,
        gpu_layers=99,
        threads=1,
        temp=0,
    )
    settings = engine.simulated(devices, "random")
    log = run(engine, "test-thread-safety", *arguments, settings=settings).stderr
    texts = re.findall(r"Model \d+/\d+, Context \d+/\d+: (.*)", log)
    assert len(texts) == 3 * models
    # The program only checks for errors; greedy sampling makes every context write the same text.
    assert len(set(texts)) == 1
