"""Budgets and system memory on ggml's SYCL backend."""

import pytest

from ...engine.harness import RunError, Side
from ...engine.workloads import logits_hash
from ...slow.support import sanitized
from .support import HERE, card_of, decode

GIB = 1 << 30
KINDS = {"pageable": {}, "pinned": {"FERRY_PAGEABLE_ACCESS": "off"}}
ALL_IN_RAM = {"FERRY_SYSTEM_MEMORY": "large", "FERRY_SYSTEM_MEMORY_MIN": "0"}


def hold(engine, settings, *sizes):
    """For each buffer in turn: whether it is in RAM, and the device's free bytes after it."""
    command = [engine.program(HERE / "buffers.cpp"), *map(str, sizes)]
    records = engine.run(Side.FERRY, command, settings).records
    assert all(record["is_right"] for record in records)
    return [(record["in_ram"], record["free"]) for record in records]


def test_the_budget_falls_although_the_backend_calls_all_memory_free(engine, sycl):
    assert hold(engine, {**sycl, **card_of(4096)}, GIB, GIB) == [(False, 2 * GIB), (False, GIB)]


@pytest.mark.parametrize("kind", KINDS)
def test_large_takes_buffers_from_one_gibibyte(engine, sycl, kind):
    settings = {**sycl, **card_of(4096), **KINDS[kind], "FERRY_SYSTEM_MEMORY": "large"}
    assert hold(engine, settings, GIB, GIB - 1) == [(True, 3 * GIB), (False, 2 * GIB + 1)]


def test_spill_takes_only_what_no_longer_fits(engine, sycl):
    settings = {**sycl, **card_of(4096), "FERRY_SYSTEM_MEMORY": "spill"}
    assert [in_ram for in_ram, _ in hold(engine, settings, *[GIB] * 5)] == [False] * 3 + [True] * 2


@pytest.fixture(scope="module")
def expected(engine, sycl):
    return logits_hash(engine.run(Side.STOCK, decode(engine, state=1), sycl))


@pytest.mark.parametrize("kind", KINDS)
def test_weights_cache_and_compute_buffer_in_ram(engine, sycl, expected, kind):
    run = sanitized(engine, decode(engine, state=1), {**sycl, **ALL_IN_RAM, **KINDS[kind]})
    assert run.stderr.count(f"go to {kind} system memory") == 3
    assert logits_hash(run) == expected


def test_a_device_that_gets_no_ram_keeps_its_own_memory(engine, sycl, expected):
    run = sanitized(engine, decode(engine, state=1), {**sycl, **ALL_IN_RAM, "CARD_NO_RAM": "1"})
    assert "SYCL0 cannot go to system memory: sycl::aligned_alloc_host failed" in run.stderr
    assert logits_hash(run) == expected


def test_a_limit_refuses_the_weights_unless_they_may_spill(engine, sycl, expected):
    command, capped = decode(engine, state=1), {**sycl, "FERRY_MEMORY_LIMIT": "SYCL0=2M"}
    with pytest.raises(RunError, match="SYCL0: FERRY_MEMORY_LIMIT allows"):
        engine.run(Side.FERRY, command, capped)
    run = sanitized(engine, command, {**capped, "FERRY_SYSTEM_MEMORY": "spill"})
    assert run.stderr.count("go to pageable system memory") == 1
    assert logits_hash(run) == expected


def test_a_model_larger_than_the_card_runs(engine, sycl):
    command, small = decode(engine, "0.6b", prompt=32, steps=1), {**sycl, **card_of(256)}
    roomy = engine.run(Side.STOCK, command, sycl)
    with pytest.raises(RunError, match=r"can't allocate .* on device"):
        engine.run(Side.STOCK, command, small)
    run = sanitized(engine, command, {**small, "FERRY_SYSTEM_MEMORY": "spill"})
    assert logits_hash(run) == logits_hash(roomy)
