"""llama-cpp-python and pywhispercpp, each with its own ggml, after `import ggml_ferry`."""

import re
from pathlib import Path

import pytest

from ...engine.command import run
from ...engine.harness import CACHE
from ...package.conftest import git_venv, output, quick_cargo, repository, venv, wheel, wheel_venv
from ..support import built
from .test_whisper import SAID, SAMPLE

# The fixtures.
__all__ = ["git_venv", "quick_cargo", "repository", "venv", "wheel", "wheel_venv"]

SCRIPT = Path(__file__).with_name("listen_and_answer.py")
LLAMA, WHISPER = "llama_cpp", "pywhispercpp.model"


@pytest.fixture(scope="module")
def python(venv, engine, older, real_model):
    """Runs the script in an environment with both packages, after the imports that it is given."""
    older("whisper-0.13")
    output(
        venv / "bin/pip",
        "install",
        "pywhispercpp==1.5.1",
        "diskcache",
        "jinja2",
        "typing-extensions",
    )
    # The package's Python files over the stock build, which saves compiling llama.cpp once more.
    settings = {"PYTHONPATH": built("python") / "site", "LLAMA_CPP_LIB_PATH": engine.libraries}

    def with_imports(*modules):
        command = [venv / "bin/python", SCRIPT, ",".join(modules)]
        command += [CACHE / "models/whisper-tiny.bin", SAMPLE, real_model]
        done = run(*command, cwd=venv, FERRY_LOG="info", **settings)
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout, sorted(re.findall(r"Ferry \S+ on ggml (\S+)", done.stderr))

    return with_imports


@pytest.fixture(scope="module")
def stock(python):
    results, served = python(LLAMA, WHISPER)
    assert SAID in results.lower() and served == []
    return results


@pytest.mark.parametrize("order", [(LLAMA, WHISPER), (WHISPER, LLAMA)], ids=lambda order: order[0])
def test_both_run_on_ferry(python, stock, order):
    assert python("ggml_ferry", *order) == (stock, ["0.13.1", "1.0.0"])


@pytest.mark.parametrize("venv", ["wheel_venv"], indirect=True)
def test_one_that_was_imported_too_early_does_not_disturb_the_other(python, stock):
    assert python(WHISPER, "ggml_ferry", LLAMA) == (stock, ["1.0.0"])
