"""The pinned ggml, changed as a next version might be, is handed to stock and refused by CMake."""

import os
import shutil
import subprocess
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
    # What a preloaded Ferry says of it, if it can tell, and what the configure step says.
    preloaded: str | None
    configured: str


def slot_after(name):
    """Stock's vtables are written without field names, so a slot at the end leaves them right."""
    return [("src/ggml-backend-impl.h", name, name + "; void (*another)(void)")]


CHANGES = [
    Change(
        "buffer-slot",
        slot_after("struct ggml_tensor * const * dsts, size_t n_tensors)"),
        "its buffer types have 8 slots and its buffers 15",
        "not that of 1.0.0: it differs in the buffer interface",
    ),
    Change(
        "backend-slot",
        slot_after("struct ggml_backend_graph_optimize_params * params)"),
        "its backend interface is laid out differently",
        "not that of 1.0.0: it differs in the backend interface",
    ),
    Change(
        "more-sources",
        [("include/ggml.h", "#define GGML_MAX_SRC ", "#define GGML_MAX_SRC 12 //")],
        "its tensor is laid out differently",
        "not that of 1.0.0: it differs in GGML_MAX_SRC, the tensor",
    ),
    Change(
        "graph-field",
        [("src/ggml-impl.h", "uint64_t uid;", "uint64_t uid, another;")],
        "its graph is laid out differently",
        "not that of 1.0.0: it differs in the graph",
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
    # Only the headers show this one.
    Change(
        "swapped-slots",
        [
            ("src/ggml-backend-impl.h", "(*event_record)", "(*swapped)"),
            ("src/ggml-backend-impl.h", "(*event_wait)", "(*event_record)"),
            ("src/ggml-backend-impl.h", "(*swapped)", "(*event_wait)"),
        ],
        None,
        "not that of 1.0.0: it differs in the backend interface",
    ),
]


def changed_copy(engine, change, folder):
    ggml = shutil.copytree(engine.source / "ggml", folder / "ggml")
    for file, old, new in change.edits:
        text = (ggml / file).read_text()
        assert text.count(old) == 1, old
        (ggml / file).write_text(text.replace(old, new))
    return ggml


@pytest.mark.parametrize("change", [c for c in CHANGES if c.preloaded], ids=lambda c: c.name)
def test_a_preload_hands_over(engine, change, tmp_path):
    ggml = changed_copy(engine, change, tmp_path)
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

    run = engine.run(Side.STOCK, [program], {"LD_PRELOAD": str(engine.ferry)})
    assert run.stdout == "1010101 in 32 bytes\n"
    [warning] = run.stderr.splitlines()
    assert f"in {library} has an unknown layout: {change.preloaded};" in warning


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.name)
def test_cmake_stops_at_configure_time(engine, change, tmp_path):
    changed_copy(engine, change, tmp_path)
    project = "cmake_minimum_required(VERSION 3.21)\nproject(other C)\nadd_subdirectory(ggml)\n"
    (tmp_path / "CMakeLists.txt").write_text(project)
    command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DGGML_CPU=OFF"]
    command += [f"-DCMAKE_PROJECT_INCLUDE={ROOT}/cmake/inject.cmake"]
    command += [f"-DFERRY_STATIC_LIBRARY={engine.ferry.with_suffix('.a')}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode
    assert change.configured in " ".join(done.stderr.split())
