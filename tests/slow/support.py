"""What the slow tests share: cached builds, and runs under the sanitizer."""

import fcntl
import functools
import subprocess
from pathlib import Path

from ..engine.harness import CACHE, Side

BUILDS = Path(__file__).resolve().parent / "builds"
SANITIZE = {"GGML_SCHED_SANITIZE": "1"}


@functools.cache
def built(name):
    """Runs the script builds/NAME, which fills or updates the folder that it is given."""
    folder = CACHE / "slow" / name
    folder.mkdir(parents=True, exist_ok=True)
    with (CACHE / "locks" / f"slow-{name}").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([BUILDS / name, folder], stdin=subprocess.DEVNULL, check=True)
    return folder


def sanitized(engine, command, settings=None):
    """Runs a command on Ferry, under the sanitizer."""
    return engine.run(Side.FERRY, command, {**(settings or {}), **SANITIZE})
