"""What the SYCL tests share: the work, and what the card saw of it."""

import re
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEAKS = re.compile(r"^card: at most (\d+) device bytes and (\d+) pinned bytes$", re.MULTILINE)


def decode(engine, shape="tiny", **options):
    """Whole micro-batches need the fewest kernels compiled. The build has no flash attention."""
    work = {"prompt": 384, "micro_batch": 32, "steps": 3, "threads": 1, **options}
    return engine.logits(engine.model(shape), devices="SYCL0", flash="off", **work)


def peaks(run):
    """The most device bytes and pinned bytes that the backend held."""
    [(device, pinned)] = PEAKS.findall(run.stderr)
    return int(device), int(pinned)


def card_of(mebibytes):
    """Settings for a card that reports that much memory, and allocates no more."""
    return {
        "CL_CONFIG_CPU_FORCE_GLOBAL_MEM_SIZE": f"{mebibytes}MB",
        "CARD_MEMORY": str(mebibytes << 20),
    }
