"""Blocking reads under ggml-vulkan, on a lavapipe that claims to be integrated.

The double counts the bytes on each route and plays the clock, so nothing here depends on real time.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from ...engine.command import ferry
from ...engine.harness import VULKAN, Engine, Side, path_list
from ...engine.integrated import compiled, disguise
from ...engine.workloads import logits_hash
from ..support import sanitized

HERE = Path(__file__).resolve().parent
KIB, MIB = 1 << 10, 1 << 20
THRESHOLD = "GGML_VK_UMA_NON_CACHED_DIRECT_READ_THRESHOLD"
# ggml 1.0.0 reads directly only what says that it is cached, or is NVIDIA's.
SLOW_MEMORY = {
    "PLAY_VENDOR": "0x10de",
    "PLAY_DIRECT_NS": "5.1",
    "PLAY_COPY_NS": "0.1",
    "PLAY_SUBMIT_NS": "100000",
}
FAST_MEMORY = {**SLOW_MEMORY, "PLAY_DIRECT_NS": "0.05"}
CALIBRATION = re.compile(r"after (\S+) ms of calibration, reads of Vulkan0 are (.*)")
CALIBRATE = f"get {MIB}"


@dataclass(frozen=True)
class Device:
    engine: Engine
    settings: dict
    # Its direct read makes a submission for a barrier, and it has batched reads.
    is_1_0: bool

    def read(self, steps, costs=SLOW_MEMORY, side=Side.FERRY, **settings):
        """What each step of vulkan_reads.cpp did, and the log. The validation layer is silent."""
        command = [self.engine.program(HERE / "vulkan_reads.cpp"), *steps]
        run = self.engine.run(side, command, {**self.settings, **costs, **settings})
        assert 'Insert instance layer "VK_LAYER_KHRONOS_validation"' in run.stderr
        assert not re.search("Validation (Error|Warning)", run.stdout + run.stderr), run.stdout
        return run.records, run.stderr

    def routes(self, steps, costs=SLOW_MEMORY, **options):
        return [route(step) for step in self.read(steps, costs, **options)[0]]


def route(step):
    return "+".join(name for name in ("direct", "copied") if step[name])


@pytest.fixture
def device(vulkan_engine, ggml_vulkan):
    engine, settings = vulkan_engine
    # The validation layer needs a later C++ library than the system's.
    preload = path_list(compiled("double", engine.scratch), VULKAN / "lib/libstdc++.so.6")
    layers = {**disguise(engine.scratch, validated=True), "VK_LOADER_DEBUG": "layer"}
    return Device(engine, {**settings, **layers, "LD_PRELOAD": preload}, ggml_vulkan == "1.0.0")


def test_each_size_takes_the_cheaper_route(device):
    sizes = [4 * KIB, 16 * KIB, 19 * KIB, 21 * KIB, 256 * KIB, 6 * MIB]
    steps = [f"get {size}" for size in sizes]
    assert device.routes(steps, side=Side.STOCK) == ["direct"] * len(sizes)
    (_, _, *done), log = device.read([CALIBRATE, f"get {2 * MIB}", *steps])
    # A submission costs what 20,000 bytes gain, unless the direct read has one too.
    crossing = 0 if device.is_1_0 else 20_000
    [(took, verdict)] = CALIBRATION.findall(log)
    assert 0 < float(took) <= 25
    assert int(re.fullmatch(r"staged above (\d+) bytes", verdict)[1]) == pytest.approx(
        crossing, 0.01
    )
    for size, step in zip(sizes, done, strict=True):
        expected = (0, size) if size > crossing else (size, 0)
        assert (step["direct"], step["copied"]) == expected


def test_fast_memory_is_read_directly_and_nothing_is_kept(device):
    (first, large, end), log = device.read([CALIBRATE, f"get {6 * MIB}", "release"], FAST_MEMORY)
    assert "staging gains nothing" in log
    assert (route(first), route(large), end["released"]) == ("direct", "direct", 0)


def test_slow_memory_is_read_directly_if_a_copy_is_slower_still(device):
    slow_copies = {**SLOW_MEMORY, "PLAY_DIRECT_NS": "0.7", "PLAY_COPY_NS": "0.8"}
    (first, large, end), log = device.read([CALIBRATE, f"get {6 * MIB}", "release"], slow_copies)
    assert "staging gains nothing" in log
    assert (route(first), route(large), end["released"]) == ("direct+copied", "direct", 0)


def test_no_gain_in_one_buffer_leaves_another_to_be_measured(device):
    again = [f"get {6 * MIB}"] * 11
    _, log = device.read([CALIBRATE, *again], FAST_MEMORY)
    assert len(CALIBRATION.findall(log)) == 1
    _, log = device.read([CALIBRATE, "other", *again], FAST_MEMORY)
    assert len(CALIBRATION.findall(log)) == 2


def test_a_program_that_reads_little_pays_for_nothing(device):
    done, log = device.read([f"get {MIB - 1}", "release"])
    assert (route(done[0]), done[1]["released"]) == ("direct", 0)
    assert not CALIBRATION.search(log)


def test_a_slow_queue_ends_the_search_in_time_and_is_tried_again_later(device):
    slow_queue = {**SLOW_MEMORY, "PLAY_SUBMIT_NS": "3000000"}
    done, log = device.read([CALIBRATE, *[f"get {6 * MIB}"] * 12], slow_queue)
    searches = CALIBRATION.findall(log)
    assert [verdict for _, verdict in searches] == ["left to the backend: the time ran out"] * 2
    assert all(float(took) <= 25 for took, _ in searches)
    assert route(done[-1]) == "direct"


def test_the_variable_replaces_calibration(device):
    steps = [f"get {64 * KIB}", f"get {64 * KIB + 1}", f"get {2 * MIB}"]
    done, log = device.read(steps, FAST_MEMORY, **{THRESHOLD: "64 KiB"})
    assert list(map(route, done)) == ["direct", "copied", "copied"]
    assert not CALIBRATION.search(log)
    assert device.routes(["get 1"], **{THRESHOLD: "off"}) == ["copied"]
    assert device.routes(steps, FERRY_STAGING="off", **{THRESHOLD: "off"}) == ["direct"] * 3


def test_every_kind_of_read_is_right_on_both_routes(device):
    staged = ["random", "threads", "rows 256 999", f"pinned {3 * MIB}", f"result {256 * KIB}"]
    # Narrow rows, a view that the backend's queued read would crash on, and a device with work.
    left = ["rows 255 999", f"view {MIB}", f"busy {MIB}"]
    small_ring = {"FERRY_STAGING_PIECE": "256K", "FERRY_STAGING_DEPTH": "3"}
    routes = device.routes([*staged, *left], **small_ring, **{THRESHOLD: "off"})
    assert all("copied" in taken for taken in routes[:2])
    assert routes[2:] == ["copied"] * 3 + ["direct"] * 3
    assert set(device.routes([*staged, *left], **{THRESHOLD: "1T"})) == {"direct"}


def test_a_batch_shares_its_submissions(device):
    steps = [f"batch {8 * KIB} 200", "batch 512 200", f"batch {MIB} 3"]
    small_ring = {"FERRY_STAGING_PIECE": "256K", "FERRY_STAGING_DEPTH": "4"}
    done, _ = device.read(steps, **small_ring, **{THRESHOLD: "64K"})
    assert list(map(route, done)) == ["copied", "direct", "copied"]
    assert done[0]["submissions"] == 2


def test_the_ring_is_optional_and_returns_once_it_pays(device):
    large, small = f"get {6 * MIB}", f"get {64 * KIB}"
    done, _ = device.read([large, large, "release", small, large, small])
    assert done[2]["released"] == 32 * MIB
    assert [route(done[at]) for at in (1, 3, 4, 5)] == ["copied", "direct", "copied", "copied"]


def test_a_failure_leaves_the_read_to_the_backend(device):
    large = f"get {6 * MIB}"
    for failing in (f"fail {6 * MIB} 1", f"fail {KIB} 1"):
        done, log = device.read([large, failing, large], **{THRESHOLD: "off"})
        assert log.count("a device copy failed") == 1
        assert (route(done[0]), route(done[2])) == ("copied", "direct")
    # The direct read of ggml 1.0.0 makes a submission, so it needs a queue that recovers.
    for failures in (1,) if device.is_1_0 else (1, 1000):
        done, log = device.read([f"fail {MIB} {failures}", large])
        assert "left to the backend: the backend threw" in log
        assert route(done[1]) == "direct"
    done, log = device.read([CALIBRATE, large], GGML_VK_DISABLE_ASYNC="1")
    assert "the backend cannot queue a read" in log
    assert route(done[1]) == "direct"


def test_where_the_backend_copies_by_itself_ferry_leaves_it(device):
    uncached = {name: value for name, value in SLOW_MEMORY.items() if name != "PLAY_VENDOR"}
    done, log = device.read([CALIBRATE, f"get {6 * MIB}"], uncached)
    assert ("staging gains nothing" in log) == device.is_1_0
    assert route(done[1]) == "copied"


def test_the_doctor_says_that_reads_are_staged(vulkan_engine):
    engine, settings = vulkan_engine
    settings = {**settings, **disguise(engine.scratch), **SLOW_MEMORY}
    double = compiled("double", engine.scratch)
    done = ferry("doctor", "--json", engine.libraries, LD_PRELOAD=double, **settings)
    [gpu] = [one for one in json.loads(done.stdout)["devices"] if one["name"] == "Vulkan0"]
    [test] = [test for test in gpu["tests"] if test["route"] == "staged reads"]
    assert (done.returncode, test["chosen"], test["verdict"]) == (0, True, "passed")


def test_a_saved_state_gives_stocks_logits(vulkan_engine, tmp_path):
    engine, settings = vulkan_engine
    settings = {**settings, **disguise(engine.scratch)}
    options = {"prompt": 96, "micro_batch": 32, "steps": 1, "threads": 1, "state": 1}
    command = engine.logits(engine.model("tiny"), **options)
    trace = tmp_path / "trace.json"
    run = sanitized(engine, command, {**settings, THRESHOLD: "off", "FERRY_TRACE": str(trace)})
    assert logits_hash(run) == logits_hash(engine.run(Side.STOCK, command, settings))
    saves = [
        line for line in trace.read_text().splitlines() if re.search(r'"tensor_get(_n)?"', line)
    ]
    assert any('"staged"' in line for line in saves)
