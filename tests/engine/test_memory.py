"""Placement and budgets under unmodified llama.cpp, on the simulated devices."""

import re

import pytest

from .harness import PROBES, ROOT, RunError, Side, device_names, flags
from .sanitizer import SANITIZE, verdict
from .workloads import logits_hash

MIB = 1 << 20
BUFFER = re.compile(r"(\w+) +(?:model|KV|compute) buffer size = +([\d.]+) MiB")


def test_a_model_of_most_of_ram_is_resident_once(engine):
    model = engine.model("0.6b")
    size = model.stat().st_size
    settings = engine.simulated("integrated") | {"FERRY_RAM": str(round(size / 0.6))}

    def load(side, mode, **more):
        command = engine.logits(model, load=mode, prompt=8, micro_batch=8, steps=2, threads=1)
        run = engine.run(side, command, settings | more, PROBES / "peak.cpp")
        ratio = run.probed[0]["peak_bytes"] / size
        print(f"{side.value}, {mode}, {more}: {ratio:.3f} times the model's {size / MIB:.0f} MiB")
        return logits_hash(run), ratio, "go to managed memory" in run.stderr

    expected, _, _ = load(Side.STOCK, "mmap", FERRY_SIM_SCHEDULE="blocking")
    logits, ratio, managed = load(Side.FERRY, "mmap", FERRY_AUTO_UMA="off")
    assert (logits, managed) == (expected, False)
    assert ratio > 1.8
    for mode in ("mmap", "none"):
        logits, ratio, managed = load(Side.FERRY, mode)
        assert (logits, managed) == (expected, True)
        assert ratio <= 1.15


@pytest.mark.parametrize("load", ["mmap", "none"])
def test_a_model_over_the_limit_fails_or_spills(engine, load):
    command = engine.logits(
        engine.model("tiny"), load=load, prompt=64, micro_batch=16, steps=4, state=1, threads=1
    )
    expected = logits_hash(
        engine.run(Side.STOCK, command, engine.simulated("discrete", "blocking"))
    )
    capped = engine.simulated("discrete") | {"FERRY_MEMORY_LIMIT": "SIM0=1MiB"}
    with pytest.raises(RunError, match=r"(?s)status 1.*SIM0: FERRY_MEMORY_LIMIT allows 1\.00 MiB"):
        engine.run(Side.FERRY, command, capped)
    run = engine.run(Side.FERRY, command, capped | {"FERRY_SYSTEM_MEMORY": "spill"})
    assert run.stderr.count("go to registered system memory") == 1
    assert logits_hash(run) == expected


def test_two_devices_run_wholly_from_system_memory(engine):
    command = engine.logits(engine.model("tiny"), prompt=64, micro_batch=16, steps=4, threads=1)
    devices = "discrete,discrete"
    expected = logits_hash(engine.run(Side.STOCK, command, engine.simulated(devices, "blocking")))
    # The devices have no room for any buffer.
    settings = {"FERRY_SYSTEM_MEMORY": "large", "FERRY_SYSTEM_MEMORY_MIN": "0"}
    settings |= engine.simulated(devices) | {"FERRY_SIM_MEMORY": "1K"}
    run = engine.run(Side.FERRY, command, settings | SANITIZE)
    assert (logits_hash(run), verdict(run).races) == (expected, 0)


def test_a_limit_on_no_device_is_pointed_out(engine):
    command = engine.logits(engine.model("tiny"), prompt=8, steps=1, threads=1)
    settings = engine.simulated("discrete") | {"FERRY_MEMORY_LIMIT": "Sim0=1G,SIN1=1M"}
    said = re.findall(
        r"names (\S+), but there is no", engine.run(Side.FERRY, command, settings).stderr
    )
    assert said == ['"sin1"']


def last_load(log):
    """--fit logs its trial loads too."""
    return log.rpartition("loading model tensors")[2]


def fitted(engine, model, devices, settings, side=Side.FERRY, fit="on"):
    """Completes a prompt with --fit and no margin. Gives the MiB on each device, and the log."""
    names = device_names(devices)
    prompt = (ROOT / "scripts/demo-prompt.txt").read_text()[:300]
    options = flags(model=model, device=names, fit=fit, fit_target=0, prompt=prompt, n_predict=2)
    options += flags(ctx_size=512, ubatch_size=64, threads=1)
    switches = ["--no-conversation", "--no-warmup", "--verbose"]
    command = [engine.libraries / "llama-completion", *options, *switches]
    log = engine.run(side, command, engine.simulated(devices) | settings).stderr
    used = dict.fromkeys(names.split(","), 0.0)
    for name, size in BUFFER.findall(last_load(log)):
        if name in used:
            used[name] += float(size)
    return used, log


def test_fit_skips_an_unknown_device_and_fills_the_other_to_its_limit(engine, real_model):
    settings = {"FERRY_SIM_SILENT": "SIM0", "FERRY_MEMORY_LIMIT": "SIM1=150M"}
    used, log = fitted(engine, real_model, "discrete,discrete", settings)
    # As the first device, it still computes large batches of the layers that stay on the host.
    assert not re.search(r"SIM0 +(model|KV) buffer", last_load(log))
    assert 130 < used["SIM1"] <= 150
    assert log.count("SIM0 does not report its memory") == 1
    assert "cannot allocate" not in log


def test_the_same_limit_is_fatal_without_fit(engine, real_model):
    with pytest.raises(RunError, match="FERRY_MEMORY_LIMIT allows 150"):
        fitted(engine, real_model, "discrete", {"FERRY_MEMORY_LIMIT": "150M"}, fit="off")


def test_fit_respects_a_limit_on_each_device(engine, real_model):
    settings = {"FERRY_SIM_MEMORY": "200M", "FERRY_MEMORY_LIMIT": "SIM0=30%,SIM1=120M"}
    used, log = fitted(engine, real_model, "discrete,discrete", settings)
    assert 40 < used["SIM0"] <= 60
    assert 100 < used["SIM1"] <= 120
    assert "cannot allocate" not in log


def test_fit_leaves_the_host_room_in_shared_ram(engine, real_model):
    settings = {"FERRY_RAM": "400M", "FERRY_HOST_RESERVE": "200M"}
    assert fitted(engine, real_model, "integrated", settings, Side.STOCK)[0]["SIM0"] > 250
    assert 60 < fitted(engine, real_model, "integrated", settings)[0]["SIM0"] <= 200
