"""The closing lines of `ferry run`."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from .command import FERRY, environment, ferry, run
from .command_engines import (
    copier,
    copier_library,
    in_python,
    in_script,
    static,
    static_library,
    unknown_library,
)
from .harness import GREETING, WINDOW
from .workloads import HOST_FEED_FORWARD, RESIDENT

RATE = r"at \d+\.\d [kMG]B/s"


def closing(done):
    lines = [line for line in done.stderr.splitlines() if not GREETING.search(line)]
    return [line.removeprefix("ferry:").strip() for line in lines if line.startswith("ferry:")]


def only_warning(*command, **settings):
    lines = closing(ferry("run", *command, **settings))
    [warning] = [line for line in lines if not line.startswith("handing every call")]
    assert warning.startswith("warning: Ferry never took effect in ")
    return warning


def test_they_name_the_engine_and_count_its_bytes(engine):
    done = ferry("run", "--simulate", "discrete", copier(engine))
    heading, moved, saved, held = closing(done)
    core = (engine.libraries / "libggml-base.so").resolve()
    assert (done.returncode, done.stdout) == (0, "7\n")
    assert heading == f"copier ran on Ferry, with ggml 1.0.0 ({core})"
    assert re.fullmatch(rf"moved 12.0 MiB to devices {RATE}; 1.0 MiB from devices", moved)
    assert saved == "saved 0 uploads and 0 waits in 0 scheduled graphs"
    assert held == "held at most 4.0 MiB of buffers on devices"


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("_exit", 0), ("kill", -signal.SIGKILL)])
def test_the_counts_outlive_any_ending(engine, ending, status):
    done = ferry("run", copier(engine), ending)
    assert done.returncode == status
    assert re.fullmatch(rf"moved 13.0 MiB within host memory {RATE}", closing(done)[1])


def test_a_call_ahead_of_ferrys_constructor_is_reported(engine):
    early = copier(engine, "libearly.so", "-shared", "-fPIC", "-DAT_LOAD")
    lines = closing(ferry("run", copier(engine, "eager", "-Wl,--no-as-needed", early)))
    assert lines[0].startswith("eager ran on Ferry")


def on_a_card(engine, work, **settings):
    command = work.command(engine, "discrete")
    done = ferry(
        "run", "--simulate=discrete", *command, LD_LIBRARY_PATH=engine.libraries, **settings
    )
    _, moved, saved, held = closing(done)[-4:]
    units = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20}
    sizes = [re.search(r"([\d.]+) (\w*B)", line) for line in (moved, saved)]
    uploaded, reused = (float(size[1]) * units[size[2]] if size else 0 for size in sizes)
    return uploaded, reused, int(re.search(r"(\d+) waits", saved)[1]), held


def test_the_uploads_that_a_window_saves_are_those_that_are_missing(engine):
    without, none, _, _ = on_a_card(engine, HOST_FEED_FORWARD, FERRY_WINDOW="off")
    uploaded, reused, _, held = on_a_card(engine, HOST_FEED_FORWARD, **WINDOW)
    assert none == 0 < reused
    assert uploaded + reused == pytest.approx(without, rel=0.02)
    assert "of optional memory" in held


def test_the_waits_that_are_saved_grow_with_the_copies(engine):
    assert 0 < on_a_card(engine, RESIDENT)[2] < on_a_card(engine, HOST_FEED_FORWARD)[2]


@pytest.mark.parametrize("script", ['exec "$0"', '"$0"; true'], ids=["itself", "child"])
def test_they_are_written_before_the_engine_ends(engine, tmp_path, script):
    log = tmp_path / "log"
    command = f'"$0" run sh -c \'{script}; cat "$1"\' "$1" "$2" 2>"$2"; cat "$2"'
    done = run("sh", "-c", command, FERRY, copier(engine), log)
    assert done.stdout.count("held at most") == (1 if "exec" in script else 2)


def test_an_engine_that_is_run_again_is_added_up(engine, tmp_path):
    script = in_script(tmp_path, '"$1" no-buffer; for time in 1 2 3 4; do "$1"; done')
    lines = closing(ferry("run", script, copier(engine)))
    assert len(lines) == 8
    assert lines[4].startswith("copier ran on Ferry 3 more times,")
    assert lines[5].startswith("moved 39.0 MiB")
    assert lines[7] == lines[3] == "held at most 4.0 MiB of buffers in host memory"


def test_each_ggml_of_a_process_has_its_own(engine):
    script = """
import ctypes, sys
ctypes.CDLL(sys.argv[1]).work(b"")
ctypes.CDLL(sys.argv[2]).work(b"")
"""
    second = static_library(engine, "second")
    lines = closing(ferry("run", sys.executable, "-c", script, copier_library(engine), second))
    moved = {re.search(r"lib[a-z-]+\.so", lines[at])[0]: lines[at + 1] for at in (0, 4)}
    assert len(lines) == 8
    assert moved["libggml-base.so"].startswith("moved 13.0 MiB")
    assert moved["libsecond.so"] == "moved no bytes"


def test_an_engine_on_stock_is_named_beside_one_on_ferry(engine, tmp_path):
    script = in_script(tmp_path, '"$1"; FERRY_DISABLE=1 "$1"')
    heading, *_, warning = closing(ferry("run", script, copier(engine)))
    assert "ran on Ferry" in heading
    assert re.match(r"warning: Ferry did not serve .*FERRY_DISABLE is set\. Unset", warning)


@pytest.mark.parametrize("mode", ["", "no-buffer"])
def test_quiet_leaves_them_out(engine, mode):
    done = ferry("run", "--quiet", copier(engine), mode)
    assert closing(done) == []
    assert bool(GREETING.search(done.stderr)) == (mode == "")


def test_a_listener_of_the_users_gets_only_the_plain_notices(engine):
    name = f"ferry-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as listener:
        listener.bind(f"\0{name}")
        ferry("run", "--simulate", "discrete", copier(engine), FERRY_NOTIFY=name)
        assert sorted(listener.recv(99) for _ in range(2)) == [b"effect", b"simulator"]
        with pytest.raises(BlockingIOError):
            listener.recv(99)


def test_an_engine_goes_on_when_the_watcher_is_gone(engine, tmp_path):
    # The watcher ends with the script, and closes standard error.
    script = in_script(tmp_path, 'exec 3<&0; (read -r line <&3; "$1"; echo $?) 2>&- &')
    pipe, command = subprocess.PIPE, [FERRY, "run", script, copier(engine)]
    with subprocess.Popen(
        command, env=environment(), stdin=pipe, stdout=pipe, stderr=pipe
    ) as shell:
        assert b"never took effect" in shell.stderr.read()
        shell.stdin.close()
        assert shell.stdout.read() == b"7\n0\n"


REASONS = {
    "static": (lambda e: [static(e)], "ggml is linked statically into .*/static, .*inject.cmake"),
    "static child": (lambda e: ["sh", "-c", f"{static(e)}; true"], "statically into .*/static,"),
    "self-bound": (
        lambda e: in_python(static_library(e, "bound", "-Wl,-Bsymbolic")),
        "libbound.so binds its calls to the ggml inside it",
    ),
    "no ggml": (lambda e: [sys.executable, "-c", "pass"], "no ggml was seen"),
    "no call": (lambda e: [copier(e), "no-call"], "it loaded .*libggml-base.*, but no call"),
    "no buffer": (lambda e: [copier(e), "no-buffer"], "can serve its ggml 1.0.0, but .* no buffer"),
    "disabled": (lambda e: ["env", "FERRY_DISABLE=yes", copier(e)], "FERRY_DISABLE is set. Unset"),
    "cleared": (lambda e: ["env", "-i", copier(e)], "(cleared|without Ferry in) LD_PRELOAD"),
    "replaced": (
        lambda e: ["sh", "-c", f"LD_PRELOAD=libm.so.6 {copier(e)} linger"],
        "copier: it uses .*libggml-base.* without Ferry in LD_PRELOAD",
    ),
    "not loadable": (
        lambda e: ["sh", "-c", f"LD_PRELOAD=/no/libggml_ferry.so {copier(e)} linger"],
        "copier: .* its loader could not load",
    ),
}


@pytest.mark.parametrize("case", REASONS)
def test_without_effect_they_give_the_true_reason(engine, case):
    command, reason = REASONS[case]
    warning = only_warning(*command(engine))
    assert re.search(reason, warning)
    assert ("inject.cmake" in warning) == ("static" in case or case == "self-bound")


def test_an_unknown_layout_is_the_reason(engine):
    warning = only_warning(*in_python(unknown_library(engine)))
    assert re.search("ggml 1.0.0 stays on stock, .*ggml_gallocr_novel.* a newer Ferry", warning)


def test_a_missing_library_is_the_reason(engine):
    program = copier(engine, "lost")
    program.write_bytes(program.read_bytes().replace(b"libggml.so", b"libggml.no"))
    assert "the dynamic loader could not start it" in only_warning(program)


def test_a_privileged_engine_is_the_reason(engine, tmp_path):
    groups = {*os.getgroups(), *([1] if os.geteuid() == 0 else [])} - {os.getgid()}
    if not groups or os.statvfs(tmp_path).f_flag & os.ST_NOSUID:
        pytest.skip("no program can be made setgid here")
    program = shutil.copy(copier(engine), tmp_path)
    os.chown(program, -1, min(groups))
    (tmp_path / "copier").chmod(0o2755)
    assert "is setuid" in only_warning(program)
    assert "is setuid" in only_warning("sh", "-c", f"{program} linger; true")


def test_an_engine_that_cannot_report_is_not_said_to_be_on_stock(engine):
    done = ferry("run", "env", "-u", "FERRY_NOTIFY", copier(engine), "linger")
    [warning] = closing(done)
    assert GREETING.search(done.stderr)
    assert re.match("warning: nothing was heard from .* may be in effect", warning)
