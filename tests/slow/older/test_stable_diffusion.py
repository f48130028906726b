"""stable-diffusion-cpp-python gives stock's image. Its one library holds a ggml with long names."""

import json
import sys
from pathlib import Path

import pytest

from ...engine.harness import Engine, Side, path_list
from ..support import built, sanitized

COMMAND = [sys.executable, "-B", Path(__file__).with_name("upscale.py")]


def image(run):
    """The engine prints its progress on standard output."""
    return json.loads(run.stdout.splitlines()[-1])


@pytest.mark.parametrize("devices", ["", "integrated", "discrete"])
def test_equals_stock(devices, tmp_path):
    engine = Engine(tmp_path, libraries=tmp_path)
    packages = {"PYTHONPATH": path_list(built("diffusion") / "site", engine.source / "gguf-py")}
    stock = image(engine.run(Side.STOCK, COMMAND, packages | engine.simulated(devices, "blocking")))
    assert stock["size"] == [24, 24] and stock["shades"] > 50
    run = sanitized(engine, COMMAND, packages | engine.simulated(devices))
    assert image(run) == stock
    assert "on ggml 0.9.8" in run.stderr
    assert ("SIM0" in run.stdout + run.stderr) == bool(devices)
