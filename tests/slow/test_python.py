"""llama-cpp-python, with Ferry preloaded and with Ferry built in through CMAKE_ARGS."""

import dataclasses
import sys
from pathlib import Path

import pytest

from ..engine.harness import RING_OFF, Side
from .support import STORY, built, sanitized

SCRIPT = Path(__file__).with_name("ask_in_python.py")


@pytest.fixture(scope="module")
def site():
    return built("python") / "site"


@pytest.fixture(scope="module")
def command(engine, real_model):
    prompt = engine.scratch / "short-story.txt"
    story = STORY.read_text().partition("\n\nThe ferry carries")[0]
    prompt.write_text(f"{story}<|im_end|>\n<|im_start|>assistant\nThe captain of the ferry is")
    return [sys.executable, SCRIPT, real_model, prompt]


@pytest.fixture(scope="module")
def over_stock(engine, site):
    """The package's own way to use other libraries than those that it was built with."""
    return {"PYTHONPATH": str(site), "LLAMA_CPP_LIB_PATH": str(engine.libraries)}


@pytest.fixture(scope="module", params=["", "integrated"], ids=["cpu", "integrated"])
def devices(request):
    return request.param


@pytest.fixture(scope="module")
def stock(engine, command, over_stock, devices):
    run = engine.run(Side.STOCK, command, {**over_stock, **engine.simulated(devices, "blocking")})
    assert "Martha Quill" in run.records[0]["text"]
    return run.records


@pytest.fixture(scope="module", params=["preloaded", "built-in"])
def route(request, engine, site, over_stock, devices):
    """An engine and the settings that put it on Ferry."""
    if request.param == "preloaded":
        return engine, {**over_stock, **engine.simulated(devices)}
    package = dataclasses.replace(engine, libraries=site / "llama_cpp/lib", ferry=None)
    return package, {"PYTHONPATH": str(site), "FERRY_SIM": devices or "off"}


def test_equals_stock(route, command, stock):
    engine, settings = route
    assert sanitized(engine, command, settings).records == stock


@pytest.mark.parametrize("devices", ["integrated"], indirect=True)
def test_without_protection_the_race_shows(route, command, stock):
    engine, settings = route
    run = engine.run(Side.FERRY, command, {**settings, **RING_OFF})
    assert run.records != stock
