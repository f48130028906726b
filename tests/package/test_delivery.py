"""The installed tree and the archive, away from any checkout."""

import json
import re
import shlex
import shutil

import pytest

from ..engine.harness import GREETING, ROOT
from .conftest import STOCK, check_command_runs_an_engine, output

SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|util|pthread|gcc_s)\.so\.\d|ld-linux.*")


@pytest.fixture(params=["installed", "prefix"], ids=["git", "archive"])
def tree(request):
    return request.getfixturevalue(request.param)


def test_the_command_runs_an_engine(tree):
    check_command_runs_an_engine(tree / "bin/ferry")


def test_the_command_finds_its_library_through_a_link(tree, tmp_path):
    (tmp_path / "ferry").symlink_to(tree / "bin/ferry")
    report = json.loads(output(tmp_path / "ferry", "doctor", "--json", STOCK))
    assert report["library"] == str(tree / f"lib/libggml_ferry.so.{report['version']}")


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*")}


def test_the_archive_holds_what_is_installed(installed, prefix):
    assert files_in(prefix) == files_in(installed)
    assert files_in(prefix / "include") == files_in(ROOT / "include")


def test_the_shared_library_has_a_soname_and_needs_only_the_system(prefix):
    dynamic = output("readelf", "--dynamic", prefix / "lib/libggml_ferry.so", LC_ALL="C")
    assert "Library soname: [libggml_ferry.so.0]" in dynamic
    assert (prefix / "lib/libggml_ferry.so.0").exists()
    assert "NODELETE" in dynamic
    needed = re.findall(r"Shared library: \[(.*)\]", dynamic)
    assert "libc.so.6" in needed
    assert all(map(SYSTEM_LIBRARIES.fullmatch, needed)), needed


def exports(*arguments):
    listing = output("nm", "--defined-only", "--extern-only", *arguments)
    return set(re.findall(r"^[0-9a-f]+ \w (\S+)$", listing, re.MULTILINE))


def test_both_libraries_export_only_ggmls_names_and_ferrys(prefix):
    shared = exports("--dynamic", prefix / "lib/libggml_ferry.so")
    assert shared == exports(prefix / "lib/libggml_ferry.a")
    assert shared == exports("--dynamic", ROOT / "target/release/libggml_ferry.so")
    stock = set((ROOT / "c-tests/stock-symbols.txt").read_text().split())
    assert stock <= shared
    assert {name for name in shared if not name.startswith(("ggml_", "ferry_"))} == set()


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "echo $0; ls /proc/$$/task | wc -l; grep -c libggml_ferry /proc/$$/maps; :"],
        [
            "python3",
            "-c",
            "import os; print(os.sep); print(len(os.listdir('/proc/self/task')));"
            "print(open('/proc/self/maps').read().count('libggml_ferry'))",
        ],
    ],
    ids=["sh", "python3"],
)
def test_preloading_changes_nothing_and_starts_no_thread(prefix, command, tmp_path):
    settings = {"GGML_SCHED_SANITIZE": 1, "FERRY_TRACE": "trace.json", "FERRY_STREAM": "mistyped"}
    library = prefix / "lib/libggml_ferry.so.0"
    *alone, unmapped = output(*command).splitlines()
    *preloaded, mapped = output(*command, cwd=tmp_path, LD_PRELOAD=library, **settings).splitlines()
    assert preloaded == alone
    assert preloaded[-1] == "1"
    assert int(mapped) > int(unmapped) == 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="pkg-config is not installed")
def test_pkg_config_links_the_example(prefix, stock_ggml, tmp_path):
    flags = output(
        "pkg-config", "--cflags", "--libs", "ggml-ferry", PKG_CONFIG_PATH=prefix / "lib/pkgconfig"
    )
    ggml = [f"-I{stock_ggml}/include", f"-L{stock_ggml}/lib", "-lggml", "-lggml-base", "-lggml-cpu"]
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    program = tmp_path / "engine"
    output("cc", *strict, ROOT / "examples/engine.c", "-o", program, *shlex.split(flags), *ggml)
    text = output(program, LD_LIBRARY_PATH=f"{prefix}/lib:{stock_ggml}/lib")
    assert GREETING.search(text)
    assert "128 of 128 samples right" in text
