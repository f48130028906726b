"""node-llama-cpp's prebuilt engines give stock's results. `scripts/sweep` tries every release."""

import sys

import pytest

from ...engine.harness import Side
from .engines import QUIET
from .published import DECODE, compare, from_npm

RELEASES = {
    "3.15.0": ("0.9.5", "0.9.5"),
    "3.16.2": ("0.9.7", "0.9.7"),
    "3.17.1": ("0.9.7", "0.9.7"),
    "3.18.1": ("0.9.7", "0.9.7"),
    "3.19.1": ("0.17.0", "0.12"),
    "3.20.0": ("0.19.0", "0.19"),
    "3.21.1": ("0.23.0", "0.24"),
    "3.22.0": ("0.25.1", "0.24"),
    "3.22.2": ("0.27.0", "0.26"),
    "3.22.3": ("0.29.0", "1.0.0"),
}
pytestmark = pytest.mark.usefixtures("node")


@pytest.mark.parametrize("release", RELEASES)
def test_results_are_stocks(engine, release, tmp_path):
    assert compare(from_npm(release, tmp_path), engine.model("tiny")) == RELEASES[release]


def test_the_comparison_would_show_the_race(engine, tmp_path):
    old = from_npm("3.16.2", tmp_path)
    command = [sys.executable, DECODE, engine.model("tiny"), old.libraries / "libllama.so"]
    blocking, late = (
        old.run(Side.STOCK, command, old.simulated("integrated", schedule) | QUIET).records
        for schedule in ("blocking", "late")
    )
    assert blocking != late
