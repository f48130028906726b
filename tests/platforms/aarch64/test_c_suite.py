"""The C suite, less what needs valgrind, a Vulkan driver or the fuzzing build for AArch64."""

import os
import sys

from ...engine.harness import ROOT
from ...package.conftest import GGML_SOURCE, output
from .support import LIBRARY, STOCK, cross_build

LEFT_OUT = r"^valgrind\.|\.not_installed$|\.window_needs_"


def test_the_c_suite_passes(tmp_path):
    built = cross_build(
        ROOT / "c-tests",
        ROOT / "target/cross/c-tests-aarch64",
        GGML_SOURCE_DIR=GGML_SOURCE,
        GGML_LIBRARY_DIR=STOCK,
        FERRY_LIBRARY=LIBRARY,
        CMAKE_DISABLE_FIND_PACKAGE_Vulkan="ON",
    )
    report, jobs = tmp_path / "report.xml", len(os.sched_getaffinity(0))
    options = ["--output-on-failure", "--no-tests=error", "-E", LEFT_OUT, "--output-junit", report]
    # QEMU translates the code anew in each forked case, which makes each seed slow.
    seeds = os.environ.get("FERRY_TEST_SEEDS", "1-20")
    output("ctest", "--test-dir", built, f"-j{jobs}", *options, FERRY_TEST_SEEDS=seeds)
    assert not output(sys.executable, ROOT / "scripts/list_skips.py", report)
