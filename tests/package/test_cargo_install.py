"""`cargo install` delivers the command alone, which then unpacks the library that it carries."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from ..engine.command import FERRY, run
from .conftest import check_command_runs_an_engine, output, preloaded_by

STORE = f"ggml-ferry-{os.geteuid()}"
LIBRARY = FERRY.with_name("libggml_ferry.so")
# Not even root can write here.
READ_ONLY = "/proc"


@pytest.mark.parametrize("source", ["--git", "--path"])
def test_the_installed_command_runs_an_engine(source, repository, quick_cargo, tmp_path):
    output("git", "clone", repository, tmp_path / "clone")
    place = repository if source == "--git" else tmp_path / "clone/cli"
    output("cargo", "install", "--locked", source, place, "--root", tmp_path, **quick_cargo)
    shutil.rmtree(tmp_path / "clone")
    [ferry] = (tmp_path / "bin").iterdir()
    assert ferry.name == "ferry"
    check_command_runs_an_engine(ferry, XDG_CACHE_HOME=tmp_path / "cache")
    assert preloaded_by(ferry, XDG_CACHE_HOME=tmp_path / "cache").is_relative_to(tmp_path / "cache")


@pytest.fixture
def ferry(tmp_path):
    """The checkout's command, with no library near it."""
    (tmp_path / "bin").mkdir()
    return shutil.copy(FERRY, tmp_path / "bin")


@pytest.fixture
def places(tmp_path):
    for name in ("home", "tmp"):
        (tmp_path / name).mkdir()
    return {"HOME": tmp_path / "home", "TMPDIR": tmp_path / "tmp", "XDG_CACHE_HOME": ""}


def test_a_library_beside_the_command_is_used_in_place(places):
    assert preloaded_by(FERRY, **places) == LIBRARY.resolve()
    assert not list(places["HOME"].iterdir())


def test_the_library_is_unpacked_once(ferry, places):
    library = preloaded_by(ferry, **places)
    assert library.is_relative_to(places["HOME"] / ".cache" / STORE)
    assert library.read_bytes() == LIBRARY.read_bytes()
    first = library.stat()
    assert preloaded_by(ferry, **places).stat().st_ino == first.st_ino


def test_a_damaged_copy_is_replaced(ferry, places):
    library = preloaded_by(ferry, **places)
    library.write_bytes(bytes(library.stat().st_size))
    assert preloaded_by(ferry, **places).read_bytes() == LIBRARY.read_bytes()


def test_concurrent_first_runs_all_get_the_whole_library(ferry, places):
    compare = [ferry, "run", "sh", "-c", 'cmp "$LD_PRELOAD" "$0"', LIBRARY]
    with ThreadPoolExecutor(16) as pool:
        runs = list(pool.map(lambda _: run(*compare, **places), range(16)))
    assert [done.returncode for done in runs] == [0] * 16
    assert [path.name for path in places["HOME"].rglob("*") if path.is_file()] == [LIBRARY.name]


@pytest.mark.parametrize("home", ["", "missing", READ_ONLY])
def test_without_a_usable_home_it_goes_among_the_temporary_files(ferry, places, home, tmp_path):
    library = preloaded_by(ferry, **{**places, "HOME": home and tmp_path / home})
    assert library.is_relative_to(places["TMPDIR"] / STORE)
    assert not (tmp_path / "missing").exists()


@pytest.mark.parametrize("problem", ["other users can write to it", "it is a link"])
def test_a_folder_that_others_could_fill_is_refused(ferry, places, problem):
    store = places["TMPDIR"] / STORE
    if "link" in problem:
        store.symlink_to(places["HOME"])
    else:
        store.mkdir()
        store.chmod(0o777)
    done = run(ferry, "run", "true", **{**places, "HOME": READ_ONLY})
    assert done.returncode == 125
    assert f"{store}: {problem}" in done.stderr
    assert f"{READ_ONLY}/.cache/{STORE}: " in done.stderr
    assert "set XDG_CACHE_HOME" in done.stderr
    assert not list(store.iterdir())
