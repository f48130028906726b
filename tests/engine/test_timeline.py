"""FERRY_TRACE inside unmodified llama.cpp."""

import json
from collections import defaultdict

import pytest

from .harness import RING_OFF, RunError, Side
from .sanitizer import SANITIZE
from .workloads import HOST_FEED_FORWARD, RESIDENT


def trace(engine, path, work, devices, settings=None):
    settings = {**engine.simulated(devices), **(settings or {}), "FERRY_TRACE": str(path)}
    return engine.run(Side.FERRY, work.command(engine, devices), settings)


def tracks(path):
    """The events by (group, track), under the names that a viewer shows."""
    names, found = {}, defaultdict(list)
    for event in json.loads(path.read_text())["traceEvents"]:
        if event["ph"] == "M":
            names[event["pid"], event.get("tid")] = event["args"]["name"]
        else:
            found[names[event["pid"], None], names[event["pid"], event["tid"]]].append(event)
    return found


@pytest.fixture(scope="module")
def streamed(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace")
    trace(engine, folder / "Run %p.json", HOST_FEED_FORWARD, "discrete")
    [path] = folder.glob("Run [0-9]*.json")
    return tracks(path)


def test_each_queue_has_a_track_that_says_whose_times_it_shows(streamed):
    assert set(streamed) == {
        ("Threads, in host times", "thread 1"),
        ("Queues, in host times", "SIM0"),
        ("Queues, in host times", "SIM0/2"),
    }


def test_spans_are_in_order_and_nest(streamed):
    for events in streamed.values():
        assert [event["ts"] for event in events] == sorted({event["ts"] for event in events})
        edges = "".join(event["ph"] for event in events if event["ph"] in "BE")
        assert edges == "BE" * (len(edges) // 2)


def test_splits_copies_and_waits_say_what_they_are(streamed):
    queued = [event for events in streamed.values() for event in events if event["ph"] == "X"]
    [up, *_] = (event for event in queued if "#blk.0.ffn_up.weight#" in event["name"])
    assert up["args"]["bytes"] > 0
    assert up["args"]["route"] == "plain"
    splits = [event for event in queued if event["cat"] == "compute"]
    assert {f"split {up['args']['split']}"} < {event["name"] for event in splits}
    assert {event["args"]["queue"] for event in splits}.isdisjoint([up["args"]["queue"]])
    reasons = {event["args"]["reason"] for event in queued if event["cat"] == "wait"}
    assert "to copy 'blk.1.ffn_up.weight'" in reasons


def test_a_trace_is_whole_after_a_crash_and_shows_the_race(engine, tmp_path):
    path = tmp_path / "crash.json"
    with pytest.raises(RunError, match="status -6"):
        trace(engine, path, RESIDENT, "integrated", {**SANITIZE, **RING_OFF})
    *_, call, race = tracks(path)["Threads, in host times", "thread 1"]
    assert (call["ph"], call["name"]) == ("B", "inp_tokens (tensor_set)")
    assert race["name"].startswith("RACE (write-after-read) on SIM_Host[")
    assert "'inp_tokens'" in race["args"]["first"]
