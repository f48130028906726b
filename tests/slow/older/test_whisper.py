"""whisper.cpp transcribes jfk.wav with whisper-tiny, with stock's tokens and probabilities."""

import dataclasses
import functools
import json

import pytest

from ...engine.harness import CACHE, Side
from ..support import built, sanitized

SAMPLE = CACHE / "older/whisper-0.13/source/samples/jfk.wav"
SAID = "ask not what your country can do for you"


def transcribe(whisper, run, *options):
    """`run` runs a command. Returns the segments, with each token's probability, and the log."""
    output = whisper.scratch / "transcript"
    command = [whisper.libraries.parent / "bin/whisper-cli", "--file", SAMPLE, "--threads", "1"]
    command += ["--model", CACHE / "models/whisper-tiny.bin", "--output-json-full", "-of", output]
    log = run([*command, *options]).stderr
    segments = json.loads(output.with_suffix(".json").read_text())["transcription"]
    assert SAID in "".join(segment["text"] for segment in segments).lower()
    return segments, log


@functools.cache
def on_stock(whisper, devices, *options):
    settings = whisper.simulated(devices, "blocking")
    return transcribe(whisper, lambda cli: whisper.run(Side.STOCK, cli, settings), *options)[0]


@pytest.mark.parametrize("devices", ["", "integrated", "discrete"])
def test_preloaded(older, devices):
    whisper = older("whisper-0.13")
    segments, log = transcribe(
        whisper, lambda cli: sanitized(whisper, cli, whisper.simulated(devices))
    )
    assert ("using SIM0 backend" in log) == bool(devices)
    assert segments == on_stock(whisper, devices)


def test_built_in_through_cmake(older):
    whisper = older("whisper-0.13")
    library = built("older-built-in") / "whisper-0.13/bin/libggml-base.so"
    built_in = dataclasses.replace(whisper, ferry=library)
    assert transcribe(whisper, lambda cli: sanitized(built_in, cli))[0] == on_stock(whisper, "")


def test_conda_forges(older):
    whisper = older("whisper-0.9")
    # That build has no vector instructions, so it gets only the 11 seconds that hold speech.
    options = ["--audio-ctx", "576", "--beam-size", "1", "--no-timestamps"]
    segments, _ = transcribe(whisper, lambda cli: sanitized(whisper, cli), *options)
    assert segments == on_stock(whisper, "", *options)
