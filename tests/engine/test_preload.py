"""LD_PRELOAD reaches every process that an engine's launcher starts, with or without ggml in it."""

import subprocess
import sys

import pytest

from .harness import Side


def observe(engine, side, command):
    environment = engine.environment(side, {})
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("interpreter", "script", "print_maps"),
    [
        (
            "sh",
            "echo out | tr a-z A-Z; echo err >&2; ls /proc/$$/task | wc -l; exit 3",
            "cat /proc/$$/maps; :",
        ),
        (
            sys.executable,
            "import os, sys; print('OUT', flush=True); os.system('echo err >&2');"
            "print(len(os.listdir('/proc/self/task'))); sys.exit(3)",
            "print(open('/proc/self/maps').read())",
        ),
    ],
    ids=["sh", "python3"],
)
def test_a_program_without_ggml_is_unchanged(engine, interpreter, script, print_maps):
    _, maps, _ = observe(engine, Side.FERRY, [interpreter, "-c", print_maps])
    assert engine.ferry.name in maps
    assert "libggml-base" not in maps
    for side in Side:
        assert observe(engine, side, [interpreter, "-c", script]) == (3, "OUT\n1\n", "err\n")


def test_an_engine_loaded_by_ctypes_runs_on_ferry(engine):
    # ctypes keeps the engine's symbols out of the global scope, where Ferry would look first.
    script = """
import ctypes, sys

class Params(ctypes.Structure):
    _fields_ = [("room_for_any_field", ctypes.c_uint64 * 64)]

llama = ctypes.CDLL(sys.argv[1])
llama.llama_model_default_params.restype = llama.llama_context_default_params.restype = Params
llama.llama_model_load_from_file.restype = llama.llama_init_from_model.restype = ctypes.c_void_p
model = llama.llama_model_load_from_file(sys.argv[2].encode(), llama.llama_model_default_params())
context = llama.llama_init_from_model(ctypes.c_void_p(model), llama.llama_context_default_params())
print(context is not None)
"""
    command = [sys.executable, "-c", script, engine.libraries / "libllama.so", engine.model("tiny")]
    assert engine.run(Side.FERRY, command).stdout == "True\n"
