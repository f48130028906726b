"""`ferry doctor`, on simulated devices."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .command import ferry
from .command_engines import copier, copier_library, in_python, in_script, static, unknown_library
from .harness import LAVAPIPE_DRIVER, ROOT, VULKAN


@pytest.fixture
def program(engine):
    return engine.libraries / "llama-completion"


def report_of(*arguments, **settings):
    done = ferry("doctor", "--json", *arguments, **settings)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return report


def device_of(report, name):
    [device] = [device for device in report["devices"] if device["name"] == name]
    return device


def results(report, name="SIM0"):
    return {test["route"]: test for test in device_of(report, name)["tests"]}


def routes(tests, **wanted):
    return {route for route, test in tests.items() if wanted.items() <= test.items()}


def test_each_device_has_a_budget_rates_and_routes(program):
    report = report_of(program, "--simulate", "discrete,integrated", FERRY_SIM_MEMORY="2G")
    assert (report["ok"], report["problem"], report["layout"]) == (True, None, "1.0.0")
    assert device_of(report, "CPU")["tests"] == []
    budget = device_of(report, "SIM0")["budget"]
    assert (budget["pool"], budget["total"]) == ("dedicated", 2 << 30)
    assert device_of(report, "SIM1")["budget"]["pool"] == "shared"

    discrete, integrated = results(report, "SIM0"), results(report, "SIM1")
    expected = {"input ring", "plain copies", "pinned copies", "streamed offload", "device copies"}
    assert routes(discrete, chosen=True) == expected
    assert routes(discrete, verdict="passed") == expected | {"system memory"}
    assert routes(integrated, chosen=True, verdict="passed") == expected | {"in-place reads"}
    rates = discrete["plain copies"]["bytes_per_second"]
    assert rates["upload"] > 0 < rates["download"]


def test_a_route_that_is_switched_off_is_not_chosen_but_still_tested(program):
    report = report_of(program, "--simulate", "integrated", FERRY_STREAM="off", FERRY_IN_PLACE="no")
    tested = routes(results(report), chosen=False, verdict="passed")
    assert tested == {"in-place reads", "streamed offload", "system memory"}


def test_the_race_fails_the_self_test_when_protection_is_off(program):
    done = ferry("doctor", program, "--simulate", "integrated", GGML_SCHED_UMA_RING=0)
    assert done.returncode == 1
    assert re.search(r"input ring +\? +FAILED", done.stdout)
    assert re.search(r"input ring failed: the sum of the inputs: \d+ of \d+ values", done.stdout)
    assert re.search(r"plain copies +yes +passed +upload \d", done.stdout)
    assert "protection is OFF" in done.stdout
    lines = done.stdout.splitlines()
    assert lines[0] == lines[-1] == "3 of 12 self-tests FAILED."


@pytest.fixture(scope="module")
def faulty_backend(engine):
    """The C suite's mock, as a library that ggml loads."""
    mock, support = ROOT / "c-tests/mock", ROOT / "c-tests/support"
    parts = ["loadable/entry", "backend", "device", "graph", "kernels", "memory", "queue"]
    parts += ["registrations", "sharing"]
    output = engine.scratch / "mock.so"
    command = [os.environ.get("CC", "cc"), "-O2", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE"]
    command += [f"-isystem{engine.source}/ggml/{folder}" for folder in ("include", "src")]
    command += [f"-I{support}", support / "check.c", support / "os/linux.c"]
    command += [mock / f"{part}.c" for part in parts]
    subprocess.run([*command, "-shared", "-fPIC", "-o", output], check=True)
    return output


@pytest.mark.parametrize(
    ("fault", "error"), [("garble", "values are wrong"), ("crash", "the driver gave up")]
)
def test_a_faulty_device_fails_the_routes_that_meet_it(faulty_backend, program, fault, error):
    report = report_of(program, GGML_BACKEND_PATH=faulty_backend, MOCK_FAULT=fault)
    tests = results(report, "MOCK0")
    assert not report["ok"]
    for route in ("plain copies", "pinned copies", "device copies"):
        assert error in tests[route]["error"]
    assert {"input ring", "streamed offload"} <= routes(tests, verdict="passed")


def test_a_device_that_is_too_small_says_so(program):
    tests = results(report_of(program, "--simulate", "discrete", FERRY_SIM_MEMORY="32M"))
    assert tests["plain copies"]["error"] == "cannot allocate 64 MiB of SIM0 memory"


def vulkan_report(program, driver):
    if not (VULKAN / "complete").exists():
        pytest.skip("`scripts/setup vulkan` has not installed Vulkan")
    return report_of(program, "--vulkan", VK_DRIVER_FILES=driver, LD_LIBRARY_PATH=VULKAN / "lib")


def test_ferrys_vulkan_transfers_are_tested(program):
    report = vulkan_report(program, LAVAPIPE_DRIVER)
    tests = results(report, "ferry_vk0")
    assert routes(tests, verdict="passed") == set(tests) >= {"direct transfers", "imported memory"}
    assert routes(tests, chosen=True) == {"direct transfers"}
    assert device_of(report, "ferry_vk0")["read_threshold"] > 0


def test_a_missing_vulkan_driver_is_no_failure(program):
    report = vulkan_report(program, "/no/such.json")
    assert (report["ok"], report["messages"]) == (True, ["there is no Vulkan device to test"])


def test_the_engine_may_be_a_program_a_library_a_folder_or_on_the_path(engine, program):
    path = f"{engine.libraries}:/usr/bin:/bin"
    libraries = [engine.libraries / name for name in ("libllama.so", "libggml.so", ".", "..")]
    for arguments in ([], [program.name], *([library] for library in libraries)):
        report = report_of(*arguments, PATH=path)
        assert report["ok"]
        assert report["engine"].startswith(str(engine.libraries / "libggml.so"))


def test_settings_are_listed_and_mistakes_named(program):
    typed = {"FERRY_STREAM": "On", "FERRY_STAGING_DEPTH": 'de"ep', "FERRY_INPLACE": "1"}
    settings = {entry["name"]: entry for entry in report_of(program, **typed)["settings"]}
    assert {name: entry["value"] for name, entry in settings.items() if entry["value"]} == typed
    assert settings["FERRY_STREAM"]["warning"] is None
    assert "2 to 64" in settings["FERRY_STAGING_DEPTH"]["warning"]
    assert "FERRY_IN_PLACE" in settings["FERRY_INPLACE"]["warning"]
    assert "0 to 4" in settings["GGML_SCHED_UMA_RING"]["accepts"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "ferry doctor ENGINE"),
        (["no-such-engine"], "no-such-engine is neither"),
        (["/bin/sh"], "inject.cmake"),
        (["/etc"], "no libggml.so in /etc"),
    ],
)
def test_without_an_engine_it_says_why(arguments, cause):
    report = report_of(*arguments, PATH="/usr/bin:/bin")
    assert not report["ok"]
    assert cause in report["problem"]
    assert report["version"]
    assert report["settings"]


def test_a_library_that_does_not_load_is_named(tmp_path):
    (tmp_path / "libggml.so").write_text("not a library")
    assert str(tmp_path / "libggml.so") in report_of(tmp_path)["problem"]


def test_a_hand_over_to_stock_is_the_problem(program):
    report = report_of(program, FERRY_DISABLE=1)
    assert "FERRY_DISABLE" in report["problem"]
    assert device_of(report, "CPU")["budget"] is None


def test_every_form_leads_with_its_verdict(engine):
    for arguments, verdict in [
        ([copier(engine)], "Ferry can serve this engine."),
        (["--", copier(engine)], "Ferry can serve this engine."),
        (["--", engine.libraries], "Ferry can serve this engine."),
        (["--", engine.libraries / "libggml.so"], "Ferry can serve this engine."),
        ([static(engine)], "Ferry cannot take effect:"),
        (["--", static(engine)], "Ferry cannot take effect:"),
    ]:
        assert ferry("doctor", *arguments).stdout.startswith(verdict)


@pytest.mark.parametrize("mode", ["serve", "no-buffer", "no-call"])
@pytest.mark.parametrize("kind", ["binary", "script", "interpreter"])
def test_a_command_of_any_kind_is_judged(engine, tmp_path, kind, mode):
    command, program = [copier(engine), mode], copier(engine)
    if kind == "script":
        command = [in_script(tmp_path, f"cd /; {program} {mode}; true")]
    elif kind == "interpreter":
        command, program = in_python(copier_library(engine), mode), Path(sys.executable).resolve()
    report = report_of("--", *command)
    assert (report["ok"], report["program"], report["layout"]) == (True, str(program), "1.0.0")
    assert report["engine"].startswith(str(engine.libraries / "libggml.so"))
    assert device_of(report, "CPU")["budget"]
    assert any("no call" in message for message in report["messages"]) == (mode == "no-call")


def test_a_commands_devices_are_tested(engine):
    report = report_of("--simulate", "discrete", "--", copier(engine))
    assert "plain copies" in routes(results(report), verdict="passed")


def test_a_command_is_stopped_at_the_verdict_with_all_that_it_started(engine, tmp_path):
    text = '(setsid sleep 600 & echo $! >orphan); "$1" >output; touch went-on'
    assert report_of("--", in_script(tmp_path, text), copier(engine), cwd=tmp_path)["ok"]
    assert (tmp_path / "output").read_text() == ""
    assert not (tmp_path / "went-on").exists()
    # A process that has ended, and that nobody has waited for, has no program.
    assert not Path(f"/proc/{int((tmp_path / 'orphan').read_text())}/exe").exists()


PROBLEMS = {
    "static": (lambda e: ["sh", "-c", f"{static(e)}; sleep 600"], "statically into .*/static,"),
    "unknown": (lambda e: in_python(unknown_library(e)), "unknown layout: .*ggml_gallocr_novel"),
    "disabled": (lambda e: ["env", "FERRY_DISABLE=1", copier(e)], "FERRY_DISABLE is set"),
    "cleared": (lambda e: ["env", "-i", copier(e), "serve"], "without Ferry in LD_PRELOAD"),
    "deep": (lambda e: in_python(copier_library(e), "", "RTLD_DEEPBIND"), "RTLD_DEEPBIND"),
    "deep server": (lambda e: in_python(copier_library(e), "serve", "RTLD_DEEPBIND"), "DEEPBIND"),
    "no ggml": (lambda e: ["true"], "true: no ggml was seen"),
    "failure": (lambda e: [sys.executable, "-c", "import llama_c"], r"status: 1\n(.*\n)*.*llama_c"),
    "missing": (lambda e: ["no-such-program"], "cannot run no-such-program"),
}


@pytest.mark.parametrize("case", PROBLEMS)
def test_a_command_that_will_not_be_served_has_its_reason(engine, case):
    command, problem = PROBLEMS[case]
    report = report_of("--timeout", "1 h", "--", *command(engine))
    assert not report["ok"]
    assert re.search(problem, report["problem"])


def test_the_commands_own_environment_decides(engine):
    assert report_of("--", "env", "-u", "FERRY_DISABLE", copier(engine), FERRY_DISABLE=1)["ok"]


@pytest.mark.parametrize("typed", ["0.1", "100ms", "0.1 S"])
def test_a_command_that_shows_no_ggml_is_stopped_in_time(typed):
    problem = report_of("--timeout", typed, "--", "sleep", "600")["problem"]
    assert "within 100ms" in problem
    assert "--timeout" in problem


@pytest.mark.parametrize("arguments", [["--timeout=0"], ["--timeout=soon"], ["engine"]])
def test_a_mistake_beside_a_command_is_named(arguments):
    done = ferry("doctor", *arguments, "--", "true")
    assert done.returncode == 2
    assert ("such as 90" if "=" in arguments[0] else "ENGINE") in done.stderr
