import os

import pytest

from .engines import find


@pytest.fixture(scope="session")
def older(tmp_path_factory):
    """Gives the engine of a name, such as "llama-0.12"."""
    scratch = tmp_path_factory.mktemp("older")
    return lambda name: find(name, scratch)


@pytest.fixture
def node(older, monkeypatch):
    """Puts Node.js and npm on PATH."""
    monkeypatch.setenv("PATH", str(older("node").source / "bin"), prepend=os.pathsep)
