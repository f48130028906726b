"""Memory stays flat while an engine serves requests, and while it loads and frees models."""

import random
import signal
from pathlib import Path

import pytest

from ..engine.harness import Side, json_lines
from ..engine.sanitizer import SANITIZE
from .llama_server import complete_all, llama_server
from .servers import wait_until
from .support import check_no_race

HERE = Path(__file__).resolve().parent
# glibc counts the blocks in a thread's cache as handed out, and maps 64 MiB for each further arena.
EXACT_HEAP = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1"}
WARM_UP, REQUESTS, LOADS = 200, 1000, 200
# On stock too, the server's heap takes one step of about 70 kB, at a time that varies.
SERVER_SLACK = 128 << 10

both_ways = pytest.mark.parametrize("sanitize", [{}, SANITIZE], ids=["plain", "sanitized"])


def growth(before, after):
    change = {name: after[name] - before[name] for name in before}
    print(f"from {before}: {change}")
    return change


@both_ways
@pytest.mark.parametrize(
    ("devices", "layers"), [("", 0), ("integrated", 99), ("discrete,discrete", 3)]
)
def test_model_loads(engine, devices, layers, sanitize):
    settled = 10
    command = [engine.program(HERE / "reload.cpp"), engine.model("tiny"), settled + LOADS, layers]
    settings = {**engine.simulated(devices), **EXACT_HEAP, **sanitize}
    run = engine.run(Side.FERRY, list(map(str, command)), settings)
    change = growth(run.records[settled - 1], run.records[settled + LOADS - 1])
    # Less than the smallest block for each load. The sanitizer's tables take longer to settle.
    assert change.pop("heap") < (32 << 10 if sanitize else 16 * LOADS)
    assert not any(change.values())
    if sanitize:
        check_no_race(run.stderr)


def serve(engine, tools, log, requests, settings, **options):
    """The growth over `requests` prompts of seeded lengths, and the server's log."""
    seeded = random.Random(1)

    def holdings_after(count):
        prompts = [seeded.choices(range(1024), k=seeded.randint(1, 96)) for _ in range(count)]
        replies = complete_all(server, prompts, tokens=3)
        assert [reply["tokens_predicted"] for reply in replies] == [3] * count
        # The same last requests leave the same graphs in the scheduler's caches.
        for length in range(1, 17):
            complete_all(server, [[0] * length], tokens=3)
        reported = log.read_text().count("\n")
        server.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: log.read_text().count("\n") > reported, server.process)
        return json_lines(log.read_text())[-1]

    log.touch()
    reporter = engine.library(HERE / "report_on_signal.cpp")
    probe = {"LD_PRELOAD": str(reporter), "PROBE_LOG": str(log)}
    settings = {**engine.simulated("integrated"), **EXACT_HEAP, **probe, **settings}
    model = engine.model("tiny-served")
    with llama_server(engine, tools, Side.FERRY, model, settings, **options) as server:
        change = growth(holdings_after(WARM_UP), holdings_after(requests))
    return change, server.log


@both_ways
def test_requests(engine, tools, tmp_path, sanitize):
    change, log = serve(engine, tools, tmp_path / "holdings", REQUESTS, sanitize)
    # The sanitizer remembers the addresses of recent graphs, and drops half of them at a time.
    assert change["heap"] < (4 << 20 if sanitize else SERVER_SLACK)
    assert change["mapped"] == change["device"] == change["threads"] == 0
    if sanitize:
        check_no_race(log)


def test_the_measure_sees_the_servers_prompt_cache_grow(engine, tools, tmp_path):
    change, _ = serve(engine, tools, tmp_path / "holdings", 50, {}, cache_ram=1024)
    assert change["heap"] > SERVER_SLACK
