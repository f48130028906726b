"""Ferry puts each node where stock does, in no more memory, and reuses a graph off the heap."""

import pytest

from .harness import PROBES, Side
from .measures import heap_use, larger_than_stock
from .workloads import COMMON, DEVICES, RARER

every_workload = pytest.mark.parametrize(
    ("work", "devices"),
    [(work, devices) for work in COMMON for devices in DEVICES]
    + [(work, devices) for work in RARER for devices in ("integrated", "discrete,discrete")],
    ids=str,
)


def probe_both(engine, work, devices, probe):
    command, settings = work.command(engine, devices), engine.simulated(devices, "blocking")
    return [engine.run(side, command, settings, PROBES / probe).probed for side in Side]


@every_workload
def test_placement_equals_stock(engine, work, devices):
    stock, ferry = probe_both(engine, work, devices, "placement.cpp")
    assert any(backend == "SIM0" for graph in stock for _, backend in graph["nodes"])
    assert ferry == stock


@every_workload
def test_buffers_are_no_larger_than_stock(engine, work, devices):
    stock, ferry = probe_both(engine, work, devices, "reservations.cpp")
    assert sum(ferry[-1]["buffers"]) > 0
    assert larger_than_stock(stock, ferry) == []


@pytest.mark.parametrize("devices", ["", "integrated", "discrete", "discrete,discrete"])
def test_computing_a_reused_graph_allocates_nothing(engine, devices):
    calls = heap_use(engine, Side.FERRY, devices)
    # Storing a new plan takes memory, which shows that the probe sees the scheduler's allocations.
    assert any(call["scheduler"] for call in calls["plan"])
    assert [call["scheduler"] for call in calls["reuse"]] == [0] * 37
