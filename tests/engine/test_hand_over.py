"""With FERRY_DISABLE, or on a ggml that it does not know, a preloaded Ferry leaves all to stock."""

import json
import re
import subprocess
import sys

import pytest

from .harness import HERE, ROOT, Side, compile_cxx
from .workloads import RESIDENT

SOURCES = HERE / "hand_over"
STOCK_FUNCTIONS = (ROOT / "c-tests/stock-symbols.txt").read_text().split()
HEADER = re.sub(r"//.*", "", (ROOT / "include/ggml-ferry.h").read_text())


def handed_over(engine, command, settings):
    """Ferry is preloaded, and the harness checks that it does not take effect."""
    return engine.run(Side.STOCK, command, {"LD_PRELOAD": str(engine.ferry), **settings})


@pytest.fixture(scope="module")
def future(engine):
    """A library with all of stock's functions but the last, in a layout that no ggml has."""
    functions = " ".join(f"FUNCTION({name})" for name in STOCK_FUNCTIONS[:-1])
    options = ["-shared", "-fPIC", f"-DFUNCTIONS={functions}"]
    return compile_cxx(SOURCES / "future.cpp", engine.scratch / "future", *options)


def python_with(library, script):
    """A command that loads `library` and runs `script`, in which `ferry` has Ferry's exports."""
    start = "import ctypes, json, sys; ctypes.CDLL(sys.argv[1]); ferry = ctypes.CDLL(None)\n"
    return [sys.executable, "-c", start + script, library]


def test_any_signature_passes_through_with_one_warning(engine, future):
    caller = compile_cxx(SOURCES / "call_future.cpp", engine.scratch / "caller", "-pthread", "-ldl")
    run = handed_over(engine, [caller, future, *STOCK_FUNCTIONS[:-1]], {"FERRY_LOG": ""})
    assert run.stdout.split() == STOCK_FUNCTIONS[:-1]
    [warning] = run.stderr.splitlines()
    assert warning.startswith(f"ferry: handing every call to stock ggml: ggml 9.9 in {future} ")
    assert "Ferry knows ggml 0.9.5 to " in warning


def test_a_function_that_stock_lacks_is_named(engine, future):
    command = python_with(future, f"ferry.{STOCK_FUNCTIONS[-1]}()")
    environment = engine.environment(Side.FERRY, {})
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode
    assert f"cannot call {STOCK_FUNCTIONS[-1]}: stock ggml lacks it" in done.stderr


@pytest.mark.parametrize("typed", ["1", "on", " TRUE "])
def test_disabled_it_is_stock_down_to_the_race(engine, typed):
    command, device = RESIDENT.command(engine, "integrated"), engine.simulated("integrated")
    [stock] = engine.run(Side.STOCK, command, device).records
    [ferry] = engine.run(Side.FERRY, command, device).records
    run = handed_over(engine, command, {**device, "FERRY_DISABLE": typed, "FERRY_LOG": ""})
    assert run.records[0]["hash"] == stock["hash"] != ferry["hash"]
    assert "ferry" not in run.stderr


@pytest.mark.parametrize(("typed", "warned"), [("0", False), ("", False), ("perhaps", True)])
def test_other_values_leave_ferry_in_effect(engine, typed, warned):
    run = engine.run(Side.FERRY, RESIDENT.command(engine, ""), {"FERRY_DISABLE": typed})
    assert ('ignoring FERRY_DISABLE="perhaps": it takes on or off' in run.stderr) == warned


def test_the_extra_functions_keep_their_promises_on_stock(engine):
    settings = {**engine.simulated("integrated"), "FERRY_DISABLE": "1"}
    [result] = handed_over(engine, [engine.program(SOURCES / "extras.cpp")], settings).records
    assert result["prepared"] == [2, 4, 6] != result["unprepared"]
    assert result["pinned"] and not result["unpinned"]


@pytest.mark.parametrize("disabled", [True, False], ids=["disabled", "unknown"])
def test_ferrys_own_functions_leave_stocks_objects_alone(engine, future, disabled):
    on_objects = re.findall(r"(ferry_\w+)\(ggml_(?:backend_sched|gallocr)_t", HEADER)
    without_arguments = re.findall(r"(ferry_\w+)\(void\)", HEADER)
    assert len(on_objects) >= 4 and "ferry_sim_reg" in without_arguments
    # Following the address would crash.
    script = f"""
for name in {without_arguments}:
    ferry[name]()
print(json.dumps([ferry[name](ctypes.c_void_p(8), 0, 0, 0) & 255 for name in {on_objects}]))
"""
    library = engine.libraries / "libggml.so" if disabled else future
    run = handed_over(engine, python_with(library, script), {"FERRY_DISABLE": str(disabled)})
    returns_nothing = [bool(re.search(rf"void {name}\(", HEADER)) for name in on_objects]
    assert not any(
        result for result, void in zip(run.records[0], returns_nothing, strict=True) if not void
    )


def test_a_program_can_ask_what_ferry_made_of_the_engine(engine, future):
    script = """
import ctypes, json, sys
ferry = ctypes.CDLL(None)
def ask():
    questions = ferry.ferry_engine_layout, ferry.ferry_hand_over_reason
    for question in questions:
        question.restype = ctypes.c_char_p
    return [answer and answer.decode() for answer in (question() for question in questions)]
before = ask()
ctypes.CDLL(sys.argv[1])
print(json.dumps([before, ask()]))
"""

    def ask(library, **settings):
        run = handed_over(engine, [sys.executable, "-c", script, library], settings)
        return json.loads(run.stdout)

    known = engine.libraries / "libggml.so"
    before, after = ask(known)
    assert before[0] is None and before[1].startswith("no loaded library holds a ggml")
    assert after == ["1.0.0", None]
    assert ask(known, FERRY_DISABLE="1")[1] == ["1.0.0", "FERRY_DISABLE is set"]
    layout, reason = ask(future)[1]
    assert layout is None and "ggml 9.9" in reason
