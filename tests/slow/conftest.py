import pytest

from ..engine.conftest import engine, real_model
from .support import built

__all__ = ["engine", "real_model"]


@pytest.fixture(scope="session")
def tools():
    """The folder with llama-server, llama-imatrix, ggml-rpc-server and the RPC backend."""
    return built("tools") / "bin"
