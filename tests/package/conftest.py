import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..engine.command import environment, run
from ..engine.harness import CACHE, GREETING, ROOT

GGML_SOURCE = CACHE / "llama.cpp/ggml"
STOCK = CACHE / "stock"
MODEL = CACHE / "models/SmolLM2-135M-Instruct.gguf"
UNOPTIMISED = {"CARGO_PROFILE_RELEASE_OPT_LEVEL": "0"}


def output(*command, cwd=None, **settings):
    """Both streams of a command that must succeed."""
    done = subprocess.run(
        command,
        env=environment(**settings),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


def check_command_runs_an_engine(ferry, **settings):
    engine = [STOCK / "bin/llama-completion", "-m", MODEL, "-no-cnv", "--temp", "0", "-t", "1"]
    engine += ["-n", "2", "-p", "The capital of France is"]
    text = output(ferry, "run", *engine, cwd="/", FERRY_LOG="info", **settings)
    assert GREETING.search(text)
    assert "Paris" in text


def preloaded_by(ferry, **settings):
    """The library that this `ferry` puts into a command."""
    done = run(ferry, "run", "printenv", "LD_PRELOAD", **settings)
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


def build(source, folder, *targets, **variables):
    """Without optimisation, which ggml's kernels take long over."""
    definitions = [f"-D{name}={value}" for name, value in variables.items()]
    output("cmake", "-S", source, "-B", folder, "-DCMAKE_BUILD_TYPE=None", *definitions)
    jobs = str(len(os.sched_getaffinity(0)))
    output("cmake", "--build", folder, "--parallel", jobs, "--target", *targets or ["all"])
    return folder


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The URL of a git repository with the checkout's files as they are now."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", f"--git-dir={folder}", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    output(*git, "init", "--bare", "--initial-branch=main")
    output(*git, f"--work-tree={ROOT}", "add", "--all")
    output(*git, f"--work-tree={ROOT}", "commit", "--no-gpg-sign", "--message=Ferry")
    return folder.as_uri()


@pytest.fixture(scope="session")
def installed(repository, tmp_path_factory):
    """The prefix that a clone was installed to, with cargo run by its build. The clone is gone."""
    scratch, folder = tmp_path_factory.mktemp("clone"), tmp_path_factory.mktemp("installed")
    output("git", "clone", repository, scratch / "ferry")
    with pytest.MonkeyPatch.context() as patch:
        for setting in UNOPTIMISED.items():
            patch.setenv(*setting)
        built = build(scratch / "ferry", scratch / "build", CMAKE_INSTALL_LIBDIR="lib")
    output("cmake", "--install", built, "--prefix", folder)
    shutil.rmtree(scratch)
    return folder


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The unpacked CPack archive of the checkout's release build. The build tree is gone."""
    built, folder = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("unpacked")
    library = ROOT / "target/release/libggml_ferry.a"
    build(ROOT, built, CMAKE_INSTALL_LIBDIR="lib", FERRY_STATIC_LIBRARY=library)
    output("cpack", cwd=built)
    [archive] = built.glob("ggml-ferry-*-linux-*.tar.gz")
    output("tar", "--extract", "--file", archive, "--directory", folder)
    shutil.rmtree(built)
    return folder / archive.name.removesuffix(".tar.gz")


@pytest.fixture(scope="session")
def stock_ggml(tmp_path_factory):
    """An installed shared ggml without Ferry."""
    folder = tmp_path_factory.mktemp("ggml")
    output("cmake", "--install", STOCK / "ggml", "--prefix", folder)
    return folder


@pytest.fixture(scope="session")
def quick_cargo(tmp_path_factory):
    """Settings under which installs share their dependencies, and leave the checkout's build be."""
    return {**UNOPTIMISED, "CARGO_TARGET_DIR": tmp_path_factory.mktemp("cargo")}


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The manylinux wheel. The source distribution that it was built from lies beside it."""
    folder = tmp_path_factory.mktemp("dist")
    output(ROOT / "scripts/build-wheel", folder, FERRY_CACHE=CACHE, **UNOPTIMISED)
    [path] = folder.glob("*.whl")
    return path


def new_venv(folder, requirement, **settings):
    output(sys.executable, "-m", "venv", folder)
    output(folder / "bin/python", "-m", "pip", "install", requirement, cwd=folder, **settings)
    return folder


@pytest.fixture(scope="session")
def wheel_venv(wheel, tmp_path_factory):
    """A fresh virtual environment with the wheel."""
    return new_venv(tmp_path_factory.mktemp("wheel-venv"), wheel)


@pytest.fixture(scope="session")
def git_venv(repository, quick_cargo, tmp_path_factory):
    """A fresh virtual environment after `pip install git+file://...`."""
    return new_venv(tmp_path_factory.mktemp("git-venv"), f"git+{repository}", **quick_cargo)


@pytest.fixture(scope="session", params=["wheel_venv", "git_venv"], ids=["wheel", "git"])
def venv(request):
    return request.getfixturevalue(request.param)
