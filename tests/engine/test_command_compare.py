"""`ferry compare`. Its statistics have unit tests, so nothing here depends on a time."""

import json
import subprocess
import sys

import pytest

from .command import FERRY, environment, ferry
from .command_engines import copier, in_script, static
from .workloads import RESIDENT


def report_of(*command, runs=2, **settings):
    done = ferry("compare", "--json", f"--runs={runs}", *command, **settings)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return report


@pytest.fixture
def around(engine, tmp_path):
    """Compares the engine, followed by some shell code in which `$side` is set."""

    def compare(code, **settings):
        start = 'side=${FERRY_DISABLE:+stock}; side=${side:-ferry}; "$1" >/dev/null'
        script = in_script(tmp_path, f"{start}; {code}")
        return report_of(script, copier(engine), cwd=tmp_path, **settings)

    return compare


def test_an_engine_is_measured_on_both_sides(engine):
    report = report_of(copier(engine), runs=3)
    assert (report["ok"], report["in_effect"], report["outputs"]) == (True, True, "same")
    [found] = report["engines"]
    assert (found["program"], found["ggml_version"]) == (str(copier(engine)), "1.0.0")
    stock, on_ferry = report["stock"], report["ferry"]
    for side in (stock, on_ferry):
        assert (side["exit_codes"], side["stdout_bytes"]) == ([0] * 3, [2] * 3)
        assert side["seconds"]["mean"] == pytest.approx(sum(side["seconds"]["values"]) / 3)
        assert side["peak_memory_bytes"]["min"] > 8 << 20
    ratio = on_ferry["seconds"]["mean"] / stock["seconds"]["mean"]
    assert report["time"]["relative"] == pytest.approx(ratio - 1)


def test_the_text_leads_with_the_verdict_and_one_run_claims_nothing(engine):
    done = ferry("compare", "--runs", "1", "--", copier(engine))
    verdict, outputs, *_ = done.stdout.splitlines()
    assert done.returncode == 0
    assert verdict.startswith("One run cannot tell")
    assert outputs.startswith("The outputs are the same")
    assert "peak memory" in done.stdout


def test_the_sides_take_turns_after_a_warm_up(around, tmp_path):
    around("echo $side >>order")
    order = ["stock", "ferry", "ferry", "stock", "stock", "ferry"]
    assert (tmp_path / "order").read_text().split() == order


def test_the_peak_memory_of_a_child_is_seen(around):
    report = around(f"[ $side = ferry ] || {sys.executable} -c 'b\"x\" * (200 << 20)'; true")
    peaks = [report[side]["peak_memory_bytes"] for side in ("ferry", "stock")]
    assert peaks[0]["max"] < 100 << 20 < 200 << 20 < peaks[1]["min"]


def test_stocks_race_shows_as_a_difference(engine):
    command = RESIDENT.command(engine, "integrated")
    hashed = ["sh", "-c", '"$@" | grep -o \'"hash": *"[^"]*"\'', "sh", *command]
    report = report_of("--simulate=integrated", *hashed, runs=1, LD_LIBRARY_PATH=engine.libraries)
    assert (report["ok"], report["problem"], report["outputs"]) == (False, None, "different")


@pytest.mark.parametrize(
    ("code", "stdout", "status", "ok"),
    [
        ("echo $side", "different", "same", False),
        ("echo $$", "stock_varies", "same", True),
        ("[ $side = stock ] || echo $$", "different", "same", False),
        ("echo $$ >&2", "same", "same", True),
        ("[ -e cache ] || echo filling; touch cache", "same", "same", True),
        ("echo $$; [ $side = stock ]", "stock_varies", "different", False),
    ],
)
def test_outputs_are_compared(around, code, stdout, status, ok):
    report = around(code)
    assert (report["stdout"], report["exit_status"], report["ok"]) == (stdout, status, ok)


@pytest.mark.parametrize(
    ("condition", "side"), [("[ $side = stock ]", "Ferry only"), ("false", "both sides")]
)
def test_a_failure_is_no_gain(around, condition, side):
    report = around(f"{condition} || {{ echo no such model >&2; exit 3; }}")
    assert (report["verdict"], report["time"]) == ("not_compared", None)
    assert f"failed on {side}, with exit status: 3" in report["problem"]
    assert report["problem"].endswith("no such model")


def test_each_run_gets_the_same_input(around, tmp_path):
    text = "".join(f"{number}\n" for number in range(100_000))
    # The first run takes only a part.
    around("if [ -e input ]; then cat >>input; else head -c1 >input; fi", stdin=text)
    assert (tmp_path / "input").read_text() == text[0] + text * 5


def test_an_input_that_never_ends_holds_nothing_up(engine):
    command, pipe = [FERRY, "compare", "--runs=1", copier(engine)], subprocess.PIPE
    with subprocess.Popen(command, env=environment(), stdin=pipe) as process:
        assert process.wait(timeout=600) == 0


def test_stock_is_stock_under_a_preloaded_ferry(engine, around, tmp_path):
    preloads = f"libm.so.6 {engine.ferry}"
    report = around(f'echo "$LD_PRELOAD" >$side; {FERRY} run "$1"', LD_PRELOAD=preloads)
    assert report["problem"] is None
    assert (tmp_path / "stock").read_text() == "libm.so.6\n"


def test_a_command_that_puts_stocks_runs_on_ferry_is_not_compared(engine):
    report = report_of("env", "-u", "FERRY_DISABLE", FERRY, "run", copier(engine))
    assert report["verdict"] == "not_compared"
    assert "in stock's runs too" in report["problem"]


def test_without_effect_nothing_is_claimed(engine):
    report = report_of(static(engine))
    assert (report["in_effect"], report["verdict"], report["time"]) == (False, "not_compared", None)
    assert "linked statically" in report["problem"]
    done = ferry("compare", "--runs=2", copier(engine), FERRY_DISABLE=1)
    assert done.stdout.startswith("Nothing can be claimed. Ferry was not in effect")
    assert "FERRY_DISABLE" in done.stdout


def test_an_engine_that_only_the_warm_up_runs_is_no_effect(engine, tmp_path):
    script = in_script(tmp_path, '[ -n "$FERRY_DISABLE" ] || [ -e done ] || "$1" >done')
    assert "not in 2 of 2 runs" in report_of(script, copier(engine), cwd=tmp_path)["problem"]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "<CMD>"),
        (["--runs", "0", "true"], 2, "--runs"),
        (["no-such-program"], 127, "no-such-program"),
        (["/etc/passwd"], 126, "Permission denied"),
    ],
)
def test_a_mistake_is_named(arguments, status, cause):
    done = ferry("compare", *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr
