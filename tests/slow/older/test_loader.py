"""However a program loads and unloads its ggmls, Ferry follows the loader."""

import functools
import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

from ...engine.harness import Engine, Side, compile_cxx

OLD, NEW = "0.9.5", "1.0.0"
START = """
import _ctypes, ctypes, json, os, sys, threading
opened = ctypes.CDLL(None).dlopen
opened.restype, paths = ctypes.c_void_p, sys.argv[1:]
def load(at, mode=os.RTLD_NOW):
    library = ctypes.CDLL(paths[at], handle=opened(paths[at].encode(), mode))
    library.layout.restype = ctypes.c_char_p
    return library
def close(library):
    _ctypes.dlclose(library._handle)
def say(value):
    print(json.dumps([value], default=bytes.decode), flush=True)
"""


@pytest.fixture
def thin(engine, older, tmp_path):
    """Makes a plugin for the ggml of a layout."""
    numbers = itertools.count()

    def make(layout, *options):
        linked = older("llama-0.9.5") if layout == OLD else engine
        common = ["-O2", "-shared", "-fPIC", f"-I{engine.source}/ggml/include"]
        common += [f"-L{linked.libraries}", f"-Wl,-rpath,{linked.libraries},-z,lazy,--no-as-needed"]
        output = tmp_path / f"thin{next(numbers)}.so"
        source = Path(__file__).with_name("thin.cpp")
        return compile_cxx(source, output, *common, *options, *(["-lggml-base"] if layout else []))

    return make


@pytest.fixture
def run(tmp_path):
    """Gives what a script has said. A deadlock ends in the time limit."""
    environment = Engine(tmp_path, libraries=tmp_path).environment(Side.FERRY, {})
    start = functools.partial(subprocess.run, capture_output=True, text=True, timeout=120)

    def run(script, *paths):
        done = start([sys.executable, "-c", START + script, *paths], env=environment)
        assert done.returncode == 0, done.stderr
        return [json.loads(line)[0] for line in done.stdout.splitlines()]

    return run


def test_libraries_that_are_opened_together_share_the_first_ggml(thin, run):
    old = thin(OLD)
    assert run("load(0); load(1).use()", thin(NEW, thin(NEW), old), old) == [NEW]


@pytest.mark.parametrize(
    ("script", "layout"),
    [
        ("old = load(0); load(1, os.RTLD_NOW | os.RTLD_GLOBAL); old.use()", OLD),
        ("load(1, os.RTLD_NOW | os.RTLD_GLOBAL); load(0).use()", NEW),
    ],
    ids=["later", "earlier"],
)
def test_a_global_ggml_hides_only_those_that_come_after_it(thin, run, script, layout):
    assert run(script, thin(OLD), thin(NEW)) == [layout]


def test_a_jump_from_a_lazily_bound_library_reaches_its_own_ggml(thin, run):
    script = """
old, new = load(0, os.RTLD_LAZY), load(1, os.RTLD_LAZY)
say(new.layout()), say(old.layout()), new.use(), old.use(), say(new.layout())
"""
    assert run(script, thin(OLD), thin(NEW)) == [NEW, OLD, NEW, OLD, NEW]


def test_a_plugin_that_was_linked_to_no_ggml_uses_the_global_one(thin, run):
    script = "load(0), load(1, os.RTLD_NOW | os.RTLD_GLOBAL), load(2).use()"
    assert run(script, thin(OLD), thin(NEW), thin(None)) == [NEW]


def test_a_plugin_may_take_the_addresses_of_one_that_was_unloaded(thin, run):
    script = """
address = lambda library: ctypes.cast(library.use, ctypes.c_void_p).value
load(0), load(1)
first = load(2); first.use(), first.use()
before = address(first); close(first)
second = load(3); second.use()
say(address(second) == before)
"""
    assert run(script, thin(NEW), thin(OLD), thin(NEW), thin(OLD)) == [NEW, NEW, OLD, True]


def test_an_engine_may_be_unloaded_and_loaded_again(thin, run):
    script = "for at in 0, 1, 0, 1: plugin = load(at); plugin.use(); close(plugin)"
    assert run(script, thin(NEW), thin(OLD)) == [NEW, OLD, NEW, OLD]


def test_a_call_from_a_constructor_runs_no_other_constructor(thin, run):
    early = thin(NEW, "-DAT_LOAD=use()")
    late = thin(NEW, early, '-DAT_LOAD=puts("[0]"); fflush(stdout)')
    assert run("load(0)", thin(NEW, late)) == [NEW, 0]


def test_a_constructor_may_wait_for_a_thread_that_calls_ggml(thin, run):
    waiting = thin(NEW, "-DAT_LOAD=std::thread(use).join()")
    assert run("load(0).use(); load(1); load(2)", thin(NEW), thin(OLD), waiting) == [NEW, NEW]


def test_a_first_call_may_meet_a_constructor_that_calls_ggml_too(thin, run):
    script = """
first, (read, write) = load(0), os.pipe()
os.dup2(write, 99)
thread = threading.Thread(target=lambda: (os.read(read, 1), first.use()))
thread.start(), load(1), thread.join()
"""
    slow = thin(NEW, '-DAT_LOAD=usleep(200000 * write(99, "", 1)); use()')
    assert run(script, thin(NEW), slow) == [NEW, NEW]


@pytest.mark.parametrize("layout", [OLD, NEW])
def test_a_destructor_may_call_ggml(thin, run, layout):
    script = "first = load(0); first.use(); close(load(1)); first.use()"
    assert run(script, thin(OLD), thin(layout, "-DAT_UNLOAD=use()")) == [OLD, layout, OLD]
