"""llama-perplexity on two devices, where llama.cpp pipelines micro-batches between them."""

import hashlib
import re

import pytest

from .harness import Side, flags


def perplexity(engine, side, model, settings, logits):
    """The estimate as printed, and a hash of every probability behind it."""
    arguments = flags(
        model=model,
        file=engine.source / "CONTRIBUTING.md",
        ctx_size=192,
        batch_size=192,
        ubatch_size=32,
        chunks=2,
        device="SIM0,SIM1",
        gpu_layers=99,
        fit="off",
        threads=1,
        save_all_logits=logits,
    )
    command = [engine.libraries / "llama-perplexity", *arguments, "--no-warmup", "--verbose"]
    log = engine.run(side, command, settings).stderr
    assert "pipeline parallelism enabled" in log
    estimate = float(re.search(r"Final estimate: PPL = (\S+)", log)[1])
    return estimate, hashlib.sha256(logits.read_bytes()).hexdigest()


@pytest.mark.parametrize("devices", ["discrete,discrete", "integrated,integrated"])
def test_equals_stock(engine, real_model, devices, tmp_path):
    stock, ferry = (
        perplexity(
            engine, side, real_model, engine.simulated(devices, schedule), tmp_path / side.name
        )
        for side, schedule in ((Side.STOCK, "blocking"), (Side.FERRY, "late"))
    )
    assert 1 < stock[0] < 100
    assert ferry == stock
