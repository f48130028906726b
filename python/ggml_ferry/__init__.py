"""Puts the ggml engines that are imported after this package on Ferry.

The dynamic loader binds a library's calls to the first definition in the global scope. So once
Ferry is there, an engine that is loaded later calls Ferry, as it would under LD_PRELOAD.
"""

import ctypes
import os
import warnings
from pathlib import Path

__all__ = ["LIBRARY", "__version__"]

LIBRARY: Path = Path(__file__).resolve().with_name("libggml_ferry.so")
"""The package's shared library. As GGML_BACKEND_PATH, it adds the simulated device."""


class _SymbolInfo(ctypes.Structure):
    """The C library's Dl_info."""

    _fields_ = [(name, ctypes.c_char_p) for name in ("file", "base", "symbol", "address")]


_process = ctypes.CDLL(None)


def _file_of(function: object) -> str:
    info = _SymbolInfo()
    _process.dladdr(function, ctypes.byref(info))
    return os.fsdecode(info.file)


def _loaded_libraries() -> list[ctypes.CDLL]:
    mappings = [
        line.split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines()
    ]
    libraries = []
    for path in {fields[5] for fields in mappings if len(fields) == 6 and b"x" in fields[1]}:
        try:
            libraries.append(ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD))
        except OSError:
            continue  # The program itself, or code that the loader did not map.
    return libraries


def _stock_ggmls() -> list[str]:
    """The files of the loaded ggmls, whatever their names, less those with Ferry built in."""
    ggmls = [library for library in _loaded_libraries() if hasattr(library, "ggml_op_name")]
    stock = [ggml for ggml in ggmls if not hasattr(ggml, "ferry_version")]
    return sorted({_file_of(ggml.ggml_op_name) for ggml in stock})


def _load() -> ctypes.CDLL:
    # A second Ferry would get no calls: those go to the first, as under `ferry run`.
    if hasattr(_process, "ferry_version"):
        return _process
    if too_early := _stock_ggmls():
        warnings.warn(
            f"ggml_ferry was imported after {' and '.join(too_early)}, which stays on stock ggml: "
            "import ggml_ferry before the engine's package",
            RuntimeWarning,
            stacklevel=3,
        )
    return ctypes.CDLL(str(LIBRARY), os.RTLD_GLOBAL)


def _version(ferry: ctypes.CDLL) -> str:
    version: bytes = ctypes.CFUNCTYPE(ctypes.c_char_p)(("ferry_version", ferry))()
    return version.decode()


__version__: str = _version(_load())
"""The version of the Ferry in this process."""
