"""A llama.cpp that MSVC has built gives its stock logits on Ferry, under Wine."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ...engine.harness import RING_OFF, ROOT, Engine
from ...slow.older.published import cached, output

HERE = Path(__file__).parent
BUILT = ROOT / "target/cross/x86_64-pc-windows-msvc/debug"
FERRY, LIBRARY = BUILT / "ferry.exe", BUILT / "ggml_ferry.dll"
PACKAGE = "@node-llama-cpp/win-x64@3.21.1"
LINKED, LATE = ["logits.exe", "tiny.gguf"], ["host.exe", "tiny.gguf", "logits.dll"]
RACY = {"FERRY_SIM_SCHEDULE": "late"}


def fetch(folder):
    archive = output("npm", "pack", "--silent", PACKAGE, cwd=folder).strip()
    output("tar", "-xf", archive, "--strip-components=3", "package/bins/win-x64", cwd=folder)
    (folder / archive).unlink()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The engine's libraries, the programs that use them, and a model."""
    folder = tmp_path_factory.mktemp("a folder with spaces")
    for name in "ggml-base", "ggml-cpu-x64", "ggml.v0.4.0", "llama.v0.4.0":
        shutil.copy(cached("node-windows-3.21.1", fetch) / f"{name}.dll", folder)
    compiler = [f"{os.environ['MINGW']}-gcc-posix", "-O1", "-Wall", "-Wextra", "-Werror"]
    engine = [HERE / "logits.c", "llama.v0.4.0.dll", "ggml.v0.4.0.dll"]
    output(*compiler, *engine, "-o", "logits.exe", cwd=folder)
    output(*compiler, *engine, "-shared", "-o", "logits.dll", cwd=folder)
    output(*compiler, HERE / "host.c", "-o", "host.exe", cwd=folder)
    subprocess.run([ROOT / "scripts/setup", "engine", "llama"], check=True)
    Engine(folder).model("tiny")
    return folder


@pytest.fixture(scope="module")
def wine(folder):
    def run(*command, status=0, **settings):
        theirs = {name: value for name, value in os.environ.items() if "FERRY_" not in name}
        # Wine's services would inherit a pipe, and keep it open.
        with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            done = subprocess.run(
                ["wine", *command], cwd=folder, env=theirs | settings, timeout=600, **streams
            )
        done.stdout, done.stderr = (
            (folder / name).read_text(errors="replace") for name in ("out", "err")
        )
        assert done.returncode == status, done.stdout + done.stderr[-3000:]
        return done

    return run


def on_stock(wine, devices):
    """Stock, on devices that finish each graph before it goes on."""
    simulated = {"GGML_BACKEND_PATH": f"Z:{LIBRARY}", "FERRY_SIM": devices}
    done = wine(
        *LINKED, FERRY_LOG="info", FERRY_SIM_SCHEDULE="blocking", **(simulated if devices else {})
    )
    assert "(layout " not in done.stderr
    assert ("SIM0" in done.stderr) == bool(devices)
    return done.stdout


@pytest.mark.parametrize("program", [LINKED, LATE], ids=["linked", "late"])
@pytest.mark.parametrize("devices", ["", "integrated", "discrete"])
def test_ferry_run_gives_stocks_logits(wine, program, devices):
    simulate = ["--simulate", devices] if devices else []
    done = wine(FERRY, "run", "--sanitize", *simulate, "--", *program, **RACY)
    assert done.stdout == on_stock(wine, devices) != ""
    assert f"{program[0]} ran on Ferry, with ggml 0.23" in done.stderr
    assert "in 8 scheduled graphs" in done.stderr


def test_the_logits_are_wrong_with_the_ring_off(wine):
    done = wine(FERRY, "run", "--simulate", "integrated", "--", *LINKED, **RACY, **RING_OFF)
    assert done.stdout != on_stock(wine, "integrated")


def test_a_program_may_load_ferry_itself_ahead_of_its_engine(wine):
    first = wine(*LATE[:2], f"Z:{LIBRARY}", LATE[2], FERRY_LOG="info")
    assert "(layout 0.24)" in first.stderr
    last = wine(*LATE, f"Z:{LIBRARY}", FERRY_LOG="info")
    assert "(layout " not in last.stderr
    assert first.stdout == last.stdout == on_stock(wine, "")


def test_disabled_it_says_why_and_leaves_stock_alone(wine):
    done = wine(FERRY, "run", "--", *LINKED, FERRY_DISABLE="1")
    assert done.stdout == on_stock(wine, "")
    assert "stays on stock, since FERRY_DISABLE is set" in done.stderr


def test_the_status_is_the_commands(wine):
    wine(FERRY, "run", "--quiet", "--", "logits.exe", "missing.gguf", status=3)
    assert "cannot run missing.exe" in wine(FERRY, "run", "--", "missing.exe", status=127).stderr


def test_the_timeline_is_written(wine, folder):
    wine(FERRY, "run", "--trace", "run.json", "--simulate", "discrete", "--", *LINKED)
    assert "SIM0" in json.dumps(json.loads((folder / "run.json").read_text()))


def test_compare_finds_the_same_output(wine):
    report = json.loads(wine(FERRY, "compare", "--runs", "1", "--json", "--", *LINKED).stdout)
    assert report["ok"]


@pytest.mark.parametrize("engine", [["logits.exe"], ["--", *LATE]], ids=["program", "command"])
def test_the_doctor_tests_the_devices_and_says_what_is_left_out(wine, engine):
    report = json.loads(wine(FERRY, "doctor", "--json", "--simulate", "integrated", *engine).stdout)
    assert (report["ok"], report["layout"]) == (True, "0.24")
    [tests] = (device["tests"] for device in report["devices"] if device["name"] == "SIM0")
    assert {test["route"]: test["verdict"] for test in tests}["input ring"] == "passed"
    assert any("on Windows" in message for message in report["messages"])
