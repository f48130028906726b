"""Runs the `ferry` command as a user would: with none of Ferry's variables set."""

import os
import subprocess

from .harness import ROOT

FERRY = ROOT / "target/release/ferry"


def environment(**settings):
    ours = ("FERRY_", "GGML_", "LLAMA_", "LD_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return {**kept, **{name: str(value) for name, value in settings.items()}}


def run(*command, stdin="", cwd=None, **settings):
    return subprocess.run(
        command,
        env=environment(**settings),
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
        timeout=600,
    )


def ferry(*arguments, **options):
    return run(FERRY, *arguments, **options)
