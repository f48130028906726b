"""What the slow tests share: cached builds, and runs under the sanitizer."""

import fcntl
import functools
import subprocess
from pathlib import Path

from ..engine.harness import CACHE, ROOT, Run, Side, flags
from ..engine.sanitizer import SANITIZE, verdict

BUILDS = Path(__file__).resolve().parent / "builds"
STORY = ROOT / "scripts/demo-prompt.txt"


@functools.cache
def built(name):
    """Runs the script builds/NAME, which fills or updates the folder that it is given."""
    folder = CACHE / "slow" / name
    folder.mkdir(parents=True, exist_ok=True)
    with (CACHE / "locks" / f"slow-{name}").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([BUILDS / name, folder], stdin=subprocess.DEVNULL, check=True)
    return folder


def check_no_race(log):
    """The sanitizer's closing line is also the proof that Ferry did the work."""
    closing = verdict(Run("", log, []))
    print(closing)
    assert closing.races == 0


def sanitized(engine, command, settings=None):
    """Runs a command on Ferry, under the sanitizer."""
    run = engine.run(Side.FERRY, command, {**(settings or {}), **SANITIZE})
    check_no_race(run.stderr)
    return run


def completion(engine, model, **options):
    """The command that answers the question at the end of the demo's story."""
    arguments = flags(
        model=model,
        file=STORY,
        n_predict=16,
        temp=0,
        ctx_size=1024,
        ubatch_size=32,
        gpu_layers=99,
        fit="off",
        threads=1,
        **options,
    )
    switches = ["--no-conversation", "--no-display-prompt", "--no-warmup", "--verbose"]
    return [engine.libraries / "llama-completion", *arguments, *switches]
