"""The Python package, from the manylinux wheel and from a git URL, in fresh environments."""

import platform
import re
import shutil
import sys
from pathlib import Path

import pytest

from ..engine.command import FERRY, run
from ..engine.harness import GREETING, ROOT, Engine, compile_cxx
from .conftest import MODEL, STOCK, check_command_runs_an_engine, output, preloaded_by

PROMPT = (ROOT / "scripts/demo-prompt.txt").read_text()[:500]
# As an engine's package does, this one loads its libraries outside the global scope.
PACKAGE = """
import ctypes, pathlib
library = ctypes.CDLL(str(pathlib.Path(__file__).with_name("answer.so")))
def answer(*words):
    library.main(3, (ctypes.c_char_p * 3)(b"answer", *map(str.encode, words)))
"""


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """A folder with the module `engine`: the demo's program, over stock llama.cpp."""
    folder = tmp_path_factory.mktemp("engine")
    stock = Engine(folder)
    options = [f"-I{stock.source}/{part}" for part in ("include", "ggml/include")]
    options += [f"-L{stock.libraries}", f"-Wl,-rpath,{stock.libraries}", "-shared", "-fPIC"]
    options += ["-lllama", "-lggml", "-lggml-base"]
    compile_cxx(ROOT / "scripts/demo-engine/answer.cpp", folder / "answer.so", *options)
    (folder / "engine.py").write_text(PACKAGE)
    return folder


def python(venv, code, *launcher, **options):
    done = run(*launcher, venv / "bin/python", "-c", code, **options)
    assert done.returncode == 0, done.stderr[-4000:]
    return done


def library_in(venv):
    [path] = venv.glob("lib/python*/site-packages/ggml_ferry/libggml_ferry.so")
    return path


def answer(venv, engine, imports, device, **settings):
    code = f"import {imports}; engine.answer('{MODEL}', '{device}')"
    return python(venv, code, cwd=engine, stdin=PROMPT, FERRY_LOG="info", **settings)


@pytest.fixture(scope="module")
def reference(wheel_venv, engine):
    done = answer(wheel_venv, engine, "engine", "CPU")
    assert done.stdout
    assert not GREETING.search(done.stderr)
    return done.stdout


def test_the_import_puts_a_later_engine_on_ferry(venv, engine, reference):
    simulated = {"GGML_BACKEND_PATH": library_in(venv)}
    assert answer(venv, engine, "engine", "SIM0", **simulated).stdout != reference
    done = answer(venv, engine, "ggml_ferry, engine", "SIM0", **simulated)
    assert done.stdout == reference
    assert GREETING.search(done.stderr)
    assert "RuntimeWarning" not in done.stderr


def test_an_earlier_engine_stays_on_stock_with_one_warning(wheel_venv, engine, reference):
    done = answer(wheel_venv, engine, "engine, ggml_ferry, ggml_ferry", "CPU")
    [warning] = re.findall(r".*RuntimeWarning.*", done.stderr)
    assert warning.startswith("<string>:1: ")
    assert warning.count(f"{STOCK}/bin/libggml-base.so") == 1
    assert "stays on stock" in warning
    assert done.stdout == reference
    assert not GREETING.search(done.stderr)


def test_under_ferry_run_the_import_adds_no_second_ferry_and_is_never_late(wheel_venv, engine):
    code = "import engine, ggml_ferry; print(open('/proc/self/maps').read())"
    done = python(wheel_venv, code, FERRY, "run", cwd=engine)
    mapped = set(re.findall(r"/\S*libggml_ferry\.so", done.stdout))
    assert mapped == {str(preloaded_by(FERRY))}
    assert "RuntimeWarning" not in done.stderr


def test_the_import_is_silent_without_an_engine_and_there_is_one_version(venv):
    code = "import ggml_ferry, importlib.metadata as m; print(ggml_ferry.LIBRARY);"
    code += "print('ferry', ggml_ferry.__version__); print('ferry', m.version('ggml-ferry'))"
    done = python(venv, code, cwd="/")
    version = output(FERRY, "--version").strip()
    assert done.stdout.splitlines() == [str(library_in(venv)), version, version]
    assert done.stderr == ""


def test_the_command_is_native_and_uses_the_packages_library(venv):
    ferry = venv / "bin/ferry"
    assert ferry.read_bytes().startswith(b"\x7fELF")
    assert preloaded_by(ferry) == library_in(venv)
    check_command_runs_an_engine(ferry)


def test_the_command_passes_over_the_library_of_another_release(wheel_venv, tmp_path):
    other = tmp_path / library_in(wheel_venv).relative_to(wheel_venv)
    other.parent.mkdir(parents=True)
    shutil.copy(FERRY.with_name(other.name), other)
    (tmp_path / "bin").mkdir()
    ferry = shutil.copy(wheel_venv / "bin/ferry", tmp_path / "bin")
    library = preloaded_by(ferry, XDG_CACHE_HOME=tmp_path / "cache")
    assert library.read_bytes() == library_in(wheel_venv).read_bytes() != other.read_bytes()


def test_the_wheel_needs_no_glibc_after_2_28(wheel, wheel_venv):
    assert wheel.name.endswith(f"-py3-none-manylinux_2_28_{platform.machine()}.whl")
    for path in (library_in(wheel_venv), wheel_venv / "bin/ferry"):
        needed = re.findall(r"Name: GLIBC_2\.(\d+)", output("readelf", "-V", path, LC_ALL="C"))
        assert max(map(int, needed)) <= 28


def test_the_wheels_library_is_never_unloaded(wheel_venv):
    assert "NODELETE" in output("readelf", "--dynamic", library_in(wheel_venv))


def test_an_exception_passes_through_the_wheels_library(wheel_venv, tmp_path):
    program = Engine(tmp_path).program(Path(__file__).with_name("throw.cpp"), "ggml-cpu")
    text = output(
        wheel_venv / "bin/ferry", "run", program, LD_LIBRARY_PATH=STOCK / "bin", FERRY_LOG="info"
    )
    assert GREETING.search(text)
    assert "caught 7" in text


def test_a_build_without_rust_says_what_to_install(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "--directory", tmp_path]
    done = run(*build, cwd=ROOT, PATH=tmp_path)
    assert done.returncode != 0
    assert "install Rust" in done.stderr
