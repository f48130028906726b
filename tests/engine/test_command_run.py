"""`ferry run`."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from .command import FERRY, environment, ferry, run
from .harness import GREETING, Run
from .sanitizer import verdict

NO_EFFECT = "Ferry never took effect"


@pytest.fixture
def completion(engine, real_model):
    """Greedy text from a prompt of several micro-batches."""
    prompt = "The ferry crosses the river at dawn, and again at dusk. " * 6
    options = ["-p", prompt, "-n", "4", "--temp", "0", "-no-cnv", "-ub", "16", "-t", "1"]
    return [engine.libraries / "llama-completion", "-m", real_model, "--no-warmup", *options]


@pytest.fixture
def small_engine(engine):
    return engine.libraries / "test-alloc"


def test_an_engine_runs_on_ferry_without_a_warning(small_engine):
    done = ferry("run", "--", small_engine)
    assert done.returncode == 0
    assert GREETING.search(done.stderr)
    assert "warning" not in done.stderr


def test_an_engine_behind_a_script_and_a_second_ferry_counts(small_engine):
    done = ferry("run", "sh", "-c", '"$0" run "$1"; exit 4', FERRY, small_engine)
    assert done.returncode == 4
    assert GREETING.search(done.stderr)
    assert "warning" not in done.stderr


def test_a_static_program_gets_one_warning(tmp_path):
    program = tmp_path / "static"
    compiler = [os.environ.get("CC", "cc"), "-static", "-xc", "-", "-o", program]
    subprocess.run(compiler, input=b"int main(void) { return 7; }", check=True)
    done = ferry("run", "--", program)
    assert (done.returncode, done.stdout) == (7, "")
    [warning] = done.stderr.splitlines()
    assert NO_EFFECT in warning
    assert str(program) in warning
    assert "inject.cmake" in warning


def test_handing_over_to_stock_is_no_effect(small_engine):
    done = ferry("run", small_engine, FERRY_DISABLE="on")
    assert done.returncode == 0
    assert NO_EFFECT in done.stderr


def test_streams_arguments_and_status_are_the_commands():
    script = 'cat; printf "[%s]" "$@"; echo err >&2; exit 42'
    done = ferry("run", "sh", "-c", script, "sh", "--trace", "a b", "", "--", "é", stdin="in\n")
    assert (done.returncode, done.stdout) == (42, "in\n[--trace][a b][][--][é]")
    assert done.stderr.startswith("err\nferry: warning")


@pytest.mark.parametrize("before", ["", "trap '' PIPE HUP;", "exec 0<&- 7</dev/null;"])
def test_the_command_inherits_what_it_would_without_ferry(before):
    def observe(*command):
        return run("sh", "-c", f'{before} exec "$@"', "sh", *command).stdout

    for command in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        assert observe(FERRY, "run", *command) == observe(*command) != ""


def test_the_command_has_no_child_that_it_did_not_start():
    done = ferry("run", sys.executable, "-c", "import os; os.waitpid(-1, os.WNOHANG)")
    assert "ChildProcessError" in done.stderr


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once_and_a_fatal_one_shows_in_the_status(send):
    script = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print(os.getpid(), flush=True)
print(signal.sigwaitinfo([signal.SIGINT]).si_pid, signal.sigtimedwait([signal.SIGINT], 0.2))
os.kill(os.getpid(), signal.SIGTERM)
"""
    with subprocess.Popen(
        [FERRY, "run", sys.executable, "-uc", script],
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert int(process.stdout.readline()) == process.pid
        send(process.pid, signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert (out, process.returncode) == (f"{os.getpid()} None\n", -signal.SIGTERM)
    assert NO_EFFECT in err


def test_closing_standard_output_ends_it_at_once():
    command = [FERRY, "run", "sh", "-c", "exec >&-; read line"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment(), stdin=pipe, stdout=pipe) as process:
        assert process.stdout.read() == b""
        assert process.poll() is None


def test_other_preloads_stay_first(engine):
    done = ferry("run", "printenv", "LD_PRELOAD", LD_PRELOAD="libm.so.6")
    assert done.stdout == f"libm.so.6:{engine.ferry}\n"


def test_a_library_under_a_path_with_spaces_is_preloaded(engine, small_engine, tmp_path):
    folder = tmp_path / "my tools"
    folder.mkdir()
    for file in (FERRY, engine.ferry):
        shutil.copy(file, folder)
    assert GREETING.search(run(folder / "ferry", "run", small_engine).stderr)


def test_simulate_puts_the_device_to_work(completion):
    on_cpu = run(*completion).stdout
    simulated = ferry("run", "--simulate", "Integrated", "--", *completion)
    assert (simulated.returncode, simulated.stdout) == (0, on_cpu)
    assert "ferry: warning" not in simulated.stderr
    unprotected = ferry("run", "--simulate=integrated", *completion, GGML_SCHED_UMA_RING=0)
    assert unprotected.stdout != on_cpu


def test_simulate_warns_if_the_engine_loads_no_backends(small_engine):
    done = ferry("run", "--simulate", "discrete", small_engine)
    assert "never loaded the simulated device" in done.stderr
    assert NO_EFFECT not in done.stderr


def test_sanitize_and_trace_reach_an_engine_in_another_directory(completion, tmp_path):
    options = ["--sanitize", "--trace", "My Trace.json", "--simulate", "discrete"]
    done = ferry("run", *options, "sh", "-c", 'cd / && exec "$@"', "sh", *completion, cwd=tmp_path)
    assert done.returncode == 0
    assert verdict(Run(done.stdout, done.stderr, [])).races == 0
    assert "SIM0" in json.dumps(json.loads((tmp_path / "My Trace.json").read_text()))


@pytest.mark.parametrize(
    ("arguments", "settings", "status", "cause"),
    [
        ([], {}, 2, "<CMD>"),
        (["--sanitise", "true"], {}, 2, "--sanitize"),
        (["--simulate", "igpu", "true"], {}, 2, "integrated, discrete"),
        (["no-such-program"], {}, 127, "no-such-program"),
        (["/etc/passwd"], {}, 126, "Permission denied"),
        (["--trace", "/no/such/t.json", "true"], {}, 125, "/no/such/t.json"),
        (["--trace", "/", "true"], {}, 125, "is a directory"),
        (["true"], {"FERRY_LIBRARY": "/no/such.so"}, 125, "/no/such.so"),
        (["--simulate", "discrete", "true"], {"GGML_BACKEND_PATH": "own.so"}, 125, "own.so"),
    ],
)
def test_a_mistake_is_named_and_nothing_runs(arguments, settings, status, cause):
    done = ferry("run", *arguments, **settings)
    assert done.returncode == status
    assert cause in done.stderr
    assert NO_EFFECT not in done.stderr
