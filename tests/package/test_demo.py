"""What scripts/demo prints. It checks the answers itself."""

import os

from ..engine.command import run
from ..engine.harness import CACHE, ROOT, path_list

DEMO = ROOT / "scripts/demo"


def test_it_is_brief_and_ignores_the_users_settings():
    done = run(DEMO, FERRY_CACHE=CACHE, FERRY_SIM_SCHEDULE="blocking", GGML_SCHED_UMA_RING=0)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Martha Quill") == 2
    assert len((done.stdout + done.stderr).splitlines()) <= 60


def test_a_failed_build_shows_the_end_of_its_log(tmp_path):
    cargo = tmp_path / "cargo"
    cargo.write_text("#!/bin/sh\nseq 1000\nexit 1\n")
    cargo.chmod(0o755)
    done = run(DEMO, FERRY_CACHE=CACHE, PATH=path_list(tmp_path, os.environ["PATH"]))
    log = CACHE / "demo/ferry-build.log"
    assert done.returncode == 1
    assert done.stderr.endswith(f"1000\ndemo: cannot build Ferry; the whole log is {log}\n")
    assert len((done.stdout + done.stderr).splitlines()) <= 60
    assert "\n1\n2\n" in log.read_text()
