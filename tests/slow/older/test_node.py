"""node-llama-cpp itself, as npm installs it, gives stock's tokens and probabilities."""

from pathlib import Path

import pytest

from ...engine.harness import Engine, Side
from ..support import sanitized
from .published import NPM_PACKAGE, cached, output

SCRIPT = Path(__file__).with_name("ask_in_node.mjs")
PROMPT = "The ferry crosses the river at dawn and at dusk. " * 4 + "The capital of France is"


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize("release", ["3.16.2", "3.22.3"])
def test_equals_stock(real_model, release, tmp_path):
    # The optional packages are the builds for every GPU.
    install = ["npm", "install", "--silent", "--omit=optional", "--ignore-scripts", "--prefix"]
    packages = [f"{name}@{release}" for name in ("node-llama-cpp", NPM_PACKAGE)]
    installed = cached(f"installed-{release}", lambda folder: output(*install, folder, *packages))
    (tmp_path / "node_modules").symlink_to(installed / "node_modules")

    engine, command = Engine(tmp_path, libraries=tmp_path), ["node", SCRIPT, real_model, PROMPT]
    [stock] = engine.run(Side.STOCK, command).records
    assert stock[0][0] == " Paris"
    assert sanitized(engine, command).records == [stock]
