import pytest

from ...engine.conftest import engine
from ...engine.harness import CACHE, compile_cxx, path_list
from .support import HERE

__all__ = ["engine"]


@pytest.fixture(scope="session")
def sycl(engine):
    """Settings that load ggml's SYCL backend, with the CPU as its one card, on either side."""
    backend = CACHE / "sycl/backend/libggml-sycl.so"
    assert backend.exists(), "run `scripts/test-platforms sycl`, which builds the backend"
    options = ["-shared", "-fPIC", "-Wl,-soname,libcard.so", "-ldl"]
    card = compile_cxx(HERE / "card.cpp", engine.scratch / "libcard.so", *options)
    return {
        "GGML_BACKEND_PATH": str(backend),
        # The backend may need a newer C++ library than the system's, which a program loads first.
        "LD_PRELOAD": path_list(card, CACHE / "sycl/oneapi/lib/libstdc++.so.6"),
        "OCL_ICD_VENDORS": str(CACHE / "sycl/oneapi/etc/OpenCL/vendors"),
        "ONEAPI_DEVICE_SELECTOR": "opencl:cpu",
        # A debugger takes half a minute to read the runtime's symbols.
        "GGML_NO_BACKTRACE": "1",
    }
