import os
import shutil
import subprocess

import pytest

from ..engine.command import environment
from ..engine.harness import CACHE, ROOT

GGML_SOURCE = CACHE / "llama.cpp/ggml"
STOCK = CACHE / "stock"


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
        patch.setenv("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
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
