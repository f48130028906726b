"""Several ggmls in one process: each call reaches the one that its caller was built against."""

import functools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ...engine.harness import GREETING, RING_OFF, Engine, Side, compile_cxx
from ...engine.sanitizer import SANITIZE
from ..support import built
from .engines import QUIET
from .published import DECODE, from_npm
from .test_unknown_layouts import CHANGES, PROGRAM, build

# What the plugin's sum is on Ferry, and where stock's scheduler races.
RIGHT, RACED = 10, 16
START = """
import ctypes, json, os, sys, threading
def load(path):
    library = ctypes.CDLL(path)
    library.layout.restype = ctypes.c_char_p
    library.cpu_type.restype = library.allocate.restype = ctypes.c_void_p
    library.allocate.argtypes = ctypes.c_void_p, ctypes.c_size_t
    return library
def say(*values):
    print(json.dumps(values, default=bytes.decode))
"""


@pytest.fixture
def bare(tmp_path):
    """Puts no ggml on the loader's path."""
    return Engine(tmp_path, libraries=tmp_path)


@functools.cache
def plugin(engine):
    options = [
        "-O2",
        "-shared",
        "-fPIC",
        f"-I{engine.source}/ggml/include",
        f"-L{engine.libraries}",
    ]
    options += [f"-Wl,-rpath,{engine.libraries},-z,lazy", "-lggml", "-lggml-base"]
    return compile_cxx(
        Path(__file__).with_name("plugin.cpp"), engine.scratch / "plugin.so", *options
    )


@pytest.fixture(params=["old-first", "new-first"])
def two(request, older, engine):
    """Two plugins, and their layouts."""
    pairs = [(plugin(older("llama-0.9.5")), "0.9.5"), (plugin(engine), "1.0.0")]
    return list(zip(*(pairs if request.param == "old-first" else pairs[::-1]), strict=True))


def python(bare, script, paths, side=Side.FERRY, **settings):
    command = [sys.executable, "-c", START + script, *paths]
    return bare.run(side, command, bare.simulated("integrated") | QUIET | settings)


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize("devices", ["", "integrated", "discrete"])
@pytest.mark.parametrize("order", [1, -1])
def test_three_llamas_take_turns(bare, engine, older, order, devices):
    engines = [engine, from_npm("3.16.2", bare.scratch), older("llama-0.26")][::order]
    libraries = [each.libraries / "libllama.so" for each in engines]
    command = [sys.executable, DECODE, engine.model("tiny")]
    blocking = bare.simulated(devices, "blocking") | QUIET
    alone = [bare.run(Side.STOCK, [*command, each], blocking).records[0][0] for each in libraries]
    run = bare.run(Side.FERRY, command + libraries, bare.simulated(devices) | QUIET | SANITIZE)
    assert run.records == [alone]
    assert re.findall(r"\(layout (\S+)\)", run.stderr) == ["1.0.0", "0.9.7", "0.26"][::order]


def test_each_has_the_race_without_the_ring(bare, two):
    script = "say(*(load(path).sum() for path in sys.argv[1:]))"
    assert python(bare, script, two[0]).records == [[RIGHT, RIGHT]]
    assert python(bare, script, two[0], **RING_OFF).records == [[RACED, RACED]]
    disabled = {"FERRY_DISABLE": "1", "LD_PRELOAD": str(bare.ferry)}
    assert python(bare, script, two[0], Side.STOCK, **disabled).records == [[RACED, RACED]]


@pytest.mark.parametrize(
    "script",
    [
        "a, b = map(load, sys.argv[1:]); second = b.layout(); say(a.layout(), second)",
        "a = load(sys.argv[1]); first = a.layout(); say(first, load(sys.argv[2]).layout())",
        "a = load(sys.argv[1]); a.layout(); b = load(sys.argv[2]); say(a.layout(), b.layout())",
    ],
    ids=["both-new", "in-turn", "back-to-the-first"],
)
def test_a_first_call_that_is_a_jump_leaves_no_return_address(bare, two, script):
    paths, layouts = two
    use = "; a.allocate(a.cpu_type(), 64)"
    assert python(bare, script + use, paths).records == [list(layouts)]


def test_threads_start_lazily_bound_engines_at_once(bare, two):
    script = """
opened = ctypes.CDLL(None).dlopen
opened.restype, sums, start = ctypes.c_void_p, [], threading.Barrier(2)
def work(path):
    start.wait()
    sums.append(ctypes.CDLL(path, handle=opened(path.encode(), os.RTLD_LAZY)).sum())
threads = [threading.Thread(target=work, args=[path]) for path in sys.argv[1:]]
[thread.start() for thread in threads], [thread.join() for thread in threads]
say(*sums)
"""
    for _ in range(10):
        run = python(bare, script, two[0])
        assert run.records == [[RIGHT, RIGHT]]
        assert sorted(re.findall(r"\(layout (\S+)\)", run.stderr)) == sorted(two[1])


@pytest.mark.parametrize("needy", [0, 1])
def test_one_gives_back_its_optional_memory_for_the_other(bare, two, needy):
    script = f"""
engines = list(map(load, sys.argv[1:]))
needy, holder = engines[{needy}], engines[1 - {needy}]
needy.cpu_type(), holder.sum()
say(holder.ring_size() > 0, needy.allocate(needy.cpu_type(), 1 << 60), holder.ring_size())
"""
    assert python(bare, script, two[0]).records == [[True, None, 0]]


def test_each_has_a_timeline(bare, two):
    python(bare, "[load(path).sum() for path in sys.argv[1:]]", two[0], FERRY_TRACE="run.json")
    for name in "run.json", "run.2.json":
        assert "SIM0" in json.dumps(json.loads((bare.scratch / name).read_text()))


@pytest.mark.parametrize("order", [1, -1])
def test_an_unknown_one_stays_on_stock_beside_one_that_is_served(bare, engine, older, order):
    library, _ = build(engine, CHANGES[0].edits, bare.scratch)
    unknown = bare.scratch / "unknown.so"
    options = ["-shared", "-fPIC", f"-I{engine.source}/ggml/include", PROGRAM, library]
    subprocess.run(["cc", *options, "-o", unknown], check=True)
    script = """
for library in list(map(ctypes.CDLL, sys.argv[1:])):
    print(library.main() if "unknown.so" in library._name else library.sum(), flush=True)
"""
    paths = [unknown, plugin(older("llama-0.9.5"))][::order]
    run = python(Engine(bare.scratch), script, paths)
    assert {"1010101 in 32 bytes", str(RIGHT)} < set(run.stdout.splitlines())
    assert run.stderr.count(f"{library} has an unknown layout") == 1
    assert len(GREETING.findall(run.stderr)) == 1


def test_without_a_second_ferry_the_second_stays_on_stock(bare, two):
    gone = shutil.copy(bare.ferry, bare.scratch)
    script = f"""
os.remove({gone!r})
a, b = map(load, sys.argv[1:])
say([bool(each.allocate(each.cpu_type(), 64)) for each in (b, a)], a.layout(), b.layout())
"""
    run = python(Engine(bare.scratch, libraries=bare.scratch, ferry=gone), script, two[0])
    assert run.records == [[[True, True], two[1][0], None]]
    assert run.stderr.count("on stock: it is not the first ggml in this process") == 1
    assert len(GREETING.findall(run.stderr)) == 1


@pytest.mark.usefixtures("node")
def test_one_that_was_loaded_ahead_of_ferry_stays_wholly_on_stock(bare, engine):
    # Its CPU backend is loaded later, and the loader binds that one's calls to Ferry.
    early = from_npm("3.16.2", bare.scratch).libraries / "libllama.so"
    arguments = [DECODE, engine.model("tiny"), early, engine.libraries / "libllama.so"]
    script = f"""
import runpy
ctypes.CDLL({str(early)!r}), ctypes.CDLL({str(bare.ferry)!r}, ctypes.RTLD_GLOBAL)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""
    command = [sys.executable, "-c", START + script, *arguments]
    done = subprocess.run(
        command, env=bare.environment(Side.STOCK, QUIET), capture_output=True, text=True, check=True
    )
    assert done.stdout == bare.run(Side.STOCK, [sys.executable, *arguments], QUIET).stdout
    assert re.findall(r"\(layout (\S+)\)", done.stderr) == ["1.0.0"]
    assert done.stderr.count("the engine was loaded ahead of Ferry") == 1


def test_one_with_ferry_built_in_keeps_its_own(bare, engine, older):
    # Loaded first, that library stands in for stock's, whose soname it has.
    built_in = built("older-built-in") / "llama-0.9.11/bin/libggml-base.so"
    script = """
ctypes.CDLL(sys.argv[1])
say(*((each.sum(), each.layout()) for each in map(load, sys.argv[2:])))
say("memfd:libggml_ferry" in open("/proc/self/maps").read())
"""
    run = python(bare, script, [built_in, plugin(older("llama-0.9.11")), plugin(engine)])
    assert run.records == [[[RIGHT, "0.9.11"], [RIGHT, "1.0.0"]], [False]]
