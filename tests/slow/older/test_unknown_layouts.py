"""The pinned ggml, changed as a next version might be, is served or else left to stock."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from ...engine.harness import ROOT, Side

PROGRAM = Path(__file__).resolve().parent / "one_tensor.c"


@dataclass(frozen=True)
class Change:
    name: str
    # A file of ggml's, a piece of it, and what takes the place of that piece.
    edits: list[tuple[str, str, str]]
    # What a preloaded Ferry says of it, and what the configure step says.
    preloaded: str
    configured: str


def slot_after(name):
    """Stock's vtables are written without field names, so a slot at the end leaves them right."""
    return [("src/ggml-backend-impl.h", name, name + "; void (*another)(void)")]


CHANGES = [
    Change(
        "buffer-slot",
        slot_after("struct ggml_tensor * const * dsts, size_t n_tensors)"),
        "its buffer interface has 15 slots",
        "it differs in the buffer interface",
    ),
    Change(
        "backend-slot",
        slot_after("struct ggml_backend_graph_optimize_params * params)"),
        "its backend interface has 17 slots",
        "it differs in the backend interface",
    ),
    Change(
        "more-sources",
        [("include/ggml.h", "#define GGML_MAX_SRC ", "#define GGML_MAX_SRC 12 //")],
        "its tensor is laid out differently",
        "it differs in GGML_MAX_SRC, the tensor",
    ),
    Change(
        "graph-field",
        [("src/ggml-impl.h", "uint64_t uid;", "uint64_t uid, another;")],
        "its graph is laid out differently",
        "it differs in the graph",
    ),
    Change(
        "device-property",
        [
            (
                "include/ggml-backend.h",
                "struct ggml_backend_dev_caps caps;",
                "struct ggml_backend_dev_caps caps; int more;",
            )
        ],
        "its list of a device's properties is laid out differently",
        "it differs in the properties of a device",
    ),
    Change(
        "scheduler-function",
        [
            (
                "include/ggml-backend.h",
                "// Utils",
                "\nGGML_API void ggml_backend_sched_new_trick(void);",
            ),
            ("src/ggml-backend.cpp", "// utils", "void ggml_backend_sched_new_trick(void) {}"),
        ],
        "it has ggml_backend_sched_new_trick, which Ferry does not replace",
        "has ggml_backend_sched_new_trick, which Ferry does not replace",
    ),
    Change(
        "swapped-slots",
        [
            ("src/ggml-backend-impl.h", "(*event_record)", "(*swapped)"),
            ("src/ggml-backend-impl.h", "(*event_wait)", "(*event_record)"),
            ("src/ggml-backend-impl.h", "(*swapped)", "(*event_wait)"),
        ],
        "its backend interface is laid out differently",
        "it differs in the backend interface",
    ),
]


# A release that drops functions and ops, adds others, and lets one more op run in place.
HARMLESS = [
    ("src/ggml.c", "struct ggml_tensor * ggml_sleep(", "struct ggml_tensor * ggml_nap("),
    ("src/ggml.c", "void ggml_build_forward_order(", "void ggml_build_in_order("),
    ("src/ggml.c", '"SLEEP",', '"NAP",'),
    ("src/ggml-alloc.c", "case GGML_OP_FILL:", "case GGML_OP_FILL: case GGML_OP_SIN:"),
    ("src/ggml-backend.cpp", "// utils", 'extern "C" void ggml_backend_new_trick(void) {}'),
]


def changed_copy(engine, edits, folder):
    ggml = shutil.copytree(engine.source / "ggml", folder / "ggml")
    for file, old, new in edits:
        text = (ggml / file).read_text()
        assert text.count(old) == 1, old
        (ggml / file).write_text(text.replace(old, new))
    return ggml


def build(engine, edits, tmp_path):
    """The changed library, and a program that is linked to it."""
    ggml = changed_copy(engine, edits, tmp_path)
    compiler = [os.environ.get("CC", "cc"), f"-I{ggml}/include", f"-I{ggml}/src"]
    generated = engine.libraries.parent / "ggml/src"
    files = ["ggml.c", "ggml-alloc.c", "ggml-backend.cpp", "ggml-threading.cpp", "ggml-quants.c"]
    # Under a name of its own, as in a repaired wheel. The meta backend is left to stock's library.
    library, program = tmp_path / "libggml-base-1a2b3c.so", tmp_path / "program"
    sources = ["-D_GNU_SOURCE", f"-I{generated}", *(ggml / "src" / file for file in files)]
    stock = [engine.libraries / "libggml-base.so", "-lstdc++", "-lm"]
    subprocess.run([*compiler, "-shared", "-fPIC", *sources, *stock, "-o", library], check=True)
    command = [
        *compiler,
        "-Wall",
        "-Wextra",
        "-Werror",
        PROGRAM,
        library,
        f"-Wl,-rpath-link,{engine.libraries}",
    ]
    subprocess.run([*command, "-o", program], check=True)
    return library, program


def test_a_release_that_changes_nothing_in_use_is_served(engine, tmp_path):
    library, program = build(engine, HARMLESS, tmp_path)
    assert engine.run(Side.FERRY, [program]).stdout == "1010101 in 32 bytes\n"
    script = """
import ctypes, sys
stock, ferry = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(None)
stock.ggml_op_name.restype = ctypes.c_char_p
sine = next(op for op in range(99) if stock.ggml_op_name(op) == b"SIN")
print(ferry.ggml_op_can_inplace(sine) & 1)
ferry.ggml_backend_cpu_buffer_from_ptr(None, 0)
"""
    for ggml, in_place in (library, "1\n"), (engine.libraries / "libggml-base.so", "0\n"):
        assert engine.run(Side.FERRY, [sys.executable, "-c", script, ggml]).stdout == in_place


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.name)
def test_a_preload_hands_over(engine, change, tmp_path):
    library, program = build(engine, change.edits, tmp_path)
    run = engine.run(Side.STOCK, [program], {"LD_PRELOAD": str(engine.ferry)})
    assert run.stdout == "1010101 in 32 bytes\n"
    [warning] = run.stderr.splitlines()
    assert f"in {library} has an unknown layout: {change.preloaded};" in warning


def test_a_library_whose_file_has_gone_is_judged_all_the_same(engine, tmp_path):
    [change] = (each for each in CHANGES if each.name == "scheduler-function")
    library, _ = build(engine, change.edits, tmp_path)
    script = """
import ctypes, os, sys
ctypes.CDLL(sys.argv[1]), os.remove(sys.argv[1])
ctypes.CDLL(None).ggml_backend_cpu_buffer_type()
"""
    command = [sys.executable, "-c", script, library]
    run = engine.run(Side.STOCK, command, {"LD_PRELOAD": str(engine.ferry)})
    assert change.preloaded in run.stderr


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.name)
def test_cmake_stops_at_configure_time(engine, change, tmp_path):
    changed_copy(engine, change.edits, tmp_path)
    project = "cmake_minimum_required(VERSION 3.21)\nproject(other C)\nadd_subdirectory(ggml)\n"
    (tmp_path / "CMakeLists.txt").write_text(project)
    command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DGGML_CPU=OFF"]
    command += [f"-DCMAKE_PROJECT_INCLUDE={ROOT}/cmake/inject.cmake"]
    command += [f"-DFERRY_STATIC_LIBRARY={engine.ferry.with_suffix('.a')}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode
    assert change.configured in " ".join(done.stderr.split())
