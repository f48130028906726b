"""Reads what the sanitizer prints."""

import re
from dataclasses import dataclass

from .harness import Run, RunError

SANITIZE = {"GGML_SCHED_SANITIZE": "1"}
GO_ON = {**SANITIZE, "GGML_SCHED_SANITIZE_NONFATAL": "1"}

CLOSING = re.compile(
    r"^ggml-sched-sanitize: (\d+) race\(s\) reported, (\d+) accesses checked", re.MULTILINE
)
SECOND = re.compile(r"^ggml-sched-sanitize:   second: .* op (.*), tensor .*'(.*)'$", re.MULTILINE)


@dataclass(frozen=True)
class Verdict:
    races: int
    accesses: int
    # The second access of each race: its op, by the tensor that owns the bytes.
    culprits: dict[str, str]


def verdict(run: Run) -> Verdict:
    """Fails unless the sanitizer ran, and checked something."""
    closing = CLOSING.findall(run.stderr)
    if len(closing) != 1 or closing[0][1] == "0":
        raise RunError(f"the sanitizer's closing lines are {closing}:\n{run.stderr[-4000:]}")
    culprits = {tensor: op for op, tensor in SECOND.findall(run.stderr)}
    return Verdict(int(closing[0][0]), int(closing[0][1]), culprits)
