"""The CPack archive and the wheel, built for AArch64."""

import re
import sys
import zipfile

import pytest

from ...engine.command import run
from ...engine.harness import CACHE, GREETING, ROOT
from ...package.conftest import GGML_SOURCE, UNOPTIMISED, output
from .support import BUILT, QEMU, WITH_GGML, cross_build, cross_compile, emulate, with_simulated_gpu

TAG = "manylinux_2_28_aarch64"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Unpacked."""
    built = tmp_path_factory.mktemp("package")
    library = BUILT / "libggml_ferry.a"
    cross_build(ROOT, built, CMAKE_INSTALL_LIBDIR="lib", FERRY_STATIC_LIBRARY=library)
    output("cpack", cwd=built)
    [packed] = built.glob("ggml-ferry-*-linux-aarch64.tar.gz")
    output("tar", "--extract", "--file", packed, "--directory", built)
    return built / packed.name.removesuffix(".tar.gz")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The prefix that pip has installed it to, for an AArch64 machine."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [ROOT / "scripts/build-wheel", "--arch", "aarch64", folder]
    output(*build, FERRY_CACHE=CACHE, **UNOPTIMISED)
    [path] = folder.glob(f"*-py3-none-{TAG}.whl")
    with zipfile.ZipFile(path) as files:
        [metadata] = (name for name in files.namelist() if name.endswith("/WHEEL"))
        assert re.findall(r"Tag: (.*)", files.read(metadata).decode()) == [f"py3-none-{TAG}"]
    # pip installs for another platform only into a flat folder.
    packages = folder / "lib/python3/site-packages"
    options = ["--no-index", "--no-deps", "--platform", TAG, "--target", packages]
    output(sys.executable, "-m", "pip", "install", *options, path)
    (packages / "bin").rename(folder / "bin")
    return folder


@pytest.fixture(params=["archive", "wheel"])
def package(request):
    """A package's command, and its shared library."""
    prefix = request.getfixturevalue(request.param)
    [library] = prefix.rglob("libggml_ferry.so")
    return prefix / "bin/ferry", library.resolve()


def check_engine(folder, library, *link, **options):
    """Builds the example with `link`, and runs it on `library`'s simulated device."""
    source = ROOT / "examples/engine.c"
    engine = cross_compile(source, folder / "engine", f"-I{ROOT}/include", *link, *WITH_GGML)
    done = emulate(engine, **with_simulated_gpu(library), **options)
    assert GREETING.search(done.stderr)
    assert "on SIM0, ring depth 2: 128 of 128 samples right" in done.stdout


def test_the_files_load_with_pages_of_64_kib(package):
    for path in package:
        headers = output("readelf", "--file-header", "--segments", "--wide", path, LC_ALL="C")
        assert re.search(r"Machine: +AArch64", headers)
        assert set(re.findall(r"^ *LOAD .* (\w+)$", headers, re.MULTILINE)) == {"0x10000"}


def test_the_command_preloads_the_packages_library(package):
    ferry, library = package
    done = run(*QEMU, ferry, "run", "--quiet", "printenv", "LD_PRELOAD")
    assert done.stdout.strip() == str(library), done.stderr


def test_the_library_serves_an_engine(package, tmp_path):
    _, library = package
    check_engine(tmp_path, library, library, f"-Wl,-rpath,{library.parent}")


def test_an_exception_passes_through_the_library(package, tmp_path):
    program = cross_compile(ROOT / "tests/package/throw.cpp", tmp_path / "throw", *WITH_GGML)
    done = emulate(program, preload=package[1])
    assert GREETING.search(done.stderr)
    assert "caught 7" in done.stdout


def test_the_static_library_serves_an_engine(archive, tmp_path):
    static = archive / "lib/libggml_ferry.a"
    check_engine(tmp_path, static.with_suffix(".so"), static, "-lm")


def test_the_archive_builds_ferry_into_an_engine(archive, tmp_path):
    built = cross_build(
        GGML_SOURCE.parent,
        tmp_path / "build",
        "ggml-base",
        CMAKE_PROJECT_INCLUDE=archive / "lib/cmake/ggml-ferry/inject.cmake",
        LLAMA_BUILD_COMMON="OFF",
        LLAMA_BUILD_APP="OFF",
    )
    base = built / "bin/libggml-base.so"
    check_engine(tmp_path, archive / "lib/libggml_ferry.so", base, preload=base)


def test_the_wheel_needs_no_glibc_after_2_28(wheel):
    for path in (*wheel.rglob("libggml_ferry.so"), wheel / "bin/ferry"):
        needed = re.findall(r"Name: GLIBC_2\.(\d+)", output("readelf", "-V", path, LC_ALL="C"))
        assert max(map(int, needed)) <= 28


def test_a_wheel_for_an_unknown_architecture_is_refused(tmp_path):
    done = run(ROOT / "scripts/build-wheel", "--arch", "arm64", tmp_path)
    assert done.returncode and "cannot build for 'arm64': --arch takes aarch64" in done.stderr
