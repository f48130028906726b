import os
import subprocess

import pytest

from ...engine.harness import CACHE, LAVAPIPE_DRIVER, ROOT
from .engines import find


def pytest_generate_tests(metafunc):
    """The pinned ggml's Vulkan backend takes minutes to build, so it is tested only on request."""
    if "ggml_vulkan" in metafunc.fixturenames:
        asked = ["1.0.0"] if os.environ.get("FERRY_TEST_GGML_VULKAN") else []
        metafunc.parametrize("ggml_vulkan", ["0.12", *asked], scope="session")


@pytest.fixture(scope="session")
def older(tmp_path_factory):
    """Gives the engine of a name, such as "llama-0.12"."""
    scratch = tmp_path_factory.mktemp("older")
    return lambda name: find(name, scratch)


@pytest.fixture(scope="session")
def vulkan_engine(ggml_vulkan, older, engine):
    """A llama.cpp, and the settings that give it its own ggml-vulkan on lavapipe."""
    # ggml-vulkan leaves out a CPU device unless it is named.
    lavapipe = {"VK_DRIVER_FILES": LAVAPIPE_DRIVER, "GGML_VK_VISIBLE_DEVICES": "0"}
    if ggml_vulkan == "0.12":
        return older("llama-0.12"), lavapipe
    subprocess.run([ROOT / "scripts/setup", "ggml-vulkan"], stdin=subprocess.DEVNULL, check=True)
    return engine, {**lavapipe, "GGML_BACKEND_PATH": str(CACHE / "ggml-vulkan/libggml-vulkan.so")}


@pytest.fixture
def node(older, monkeypatch):
    """Puts Node.js and npm on PATH."""
    monkeypatch.setenv("PATH", str(older("node").source / "bin"), prepend=os.pathsep)
