"""The stubs' machine code, and the binding of a library's imports to the Ferry of its ggml."""

import re

import pytest

from ...engine.harness import GREETING, ROOT
from ...engine.test_hand_over import SOURCES, STOCK_FUNCTIONS
from .support import HERE, LIBRARY, STOCK, WITH_GGML, cross_compile, emulate, with_simulated_gpu

# What the plugin's sum is on Ferry, and where stock's scheduler races.
RIGHT, RACED = "10", "16"


@pytest.fixture(scope="module", params=["lazy", "now"])
def run_plugins(request, tmp_path_factory):
    """Runs up to two plugins, each with a ggml of its own. With `now`, imports are read-only."""
    folder, binding = tmp_path_factory.mktemp("plugins"), request.param
    host = cross_compile(HERE / "open_plugins.c", folder / "host", "-ldl")
    options = [HERE / "scheduler.cpp", "-shared", "-fPIC", f"-Wl,-z,relro,-z,{binding}", *WITH_GGML]
    plugin = cross_compile(ROOT / "tests/slow/older/plugin.cpp", folder / "plugin.so.1", *options)
    # The loader takes libraries of different names for different ones.
    for library in [plugin, *STOCK.glob("libggml*.so.1")]:
        renamed = re.sub(rb"(libggml[\w-]*\.so)\.1", rb"\1.2", library.read_bytes())
        (folder / library.with_suffix(".2").name).write_bytes(renamed)

    def run(count, **settings):
        command = [host, binding, *[plugin, plugin.with_suffix(".2")][:count]]
        settings |= with_simulated_gpu(LIBRARY)
        done = emulate(*command, preload=LIBRARY, libraries=f"{STOCK}:{folder}", **settings)
        lines = [line.split(maxsplit=2) for line in done.stdout.splitlines()]
        return lines, len(GREETING.findall(done.stderr))

    return run


def test_a_ggml_that_is_opened_late_is_served(run_plugins):
    assert run_plugins(1) == ([[RIGHT, "1.0.0", str(LIBRARY)]], 1)


def test_a_second_ggml_is_bound_to_a_second_ferry(run_plugins):
    [first, second], greetings = run_plugins(2)
    assert first == [RIGHT, "1.0.0", str(LIBRARY)]
    assert second[:2] == first[:2] and second[2].startswith("/proc/self/fd/")
    assert greetings == 2


def test_each_has_the_race_without_the_ring(run_plugins):
    lines, _ = run_plugins(2, GGML_SCHED_UMA_RING=0)
    assert [line[:2] for line in lines] == [[RACED, "1.0.0"]] * 2


def test_disabled_both_are_handed_over_down_to_the_race(run_plugins):
    lines, greetings = run_plugins(2, FERRY_DISABLE=1)
    assert [line[0] for line in lines] == [RACED, RACED]
    assert lines[0][2] == str(STOCK / "libggml-base.so.1")
    assert greetings == 0


def test_any_signature_and_exception_passes_through_to_an_unknown_ggml(tmp_path):
    functions = " ".join(f"FUNCTION({name})" for name in STOCK_FUNCTIONS)
    options = ["-O0", "-shared", "-fPIC", f"-DFUNCTIONS={functions}"]
    future = cross_compile(SOURCES / "future.cpp", tmp_path / "future", *options)
    caller = cross_compile(SOURCES / "call_future.cpp", tmp_path / "caller", "-pthread", "-ldl")
    done = emulate(caller, future, *STOCK_FUNCTIONS, preload=LIBRARY)
    assert done.stdout.split() == STOCK_FUNCTIONS
    assert done.stderr.count("handing every call to stock ggml") == 1
