"""One item of advice, and the round numbers and phrases that items are written in."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

LEAST_GAIN = 0.1
"""A smaller gain is within the simulator's error, and is not worth a rollout."""
MIB = 2**20
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400, 43200, 86400)


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a pool does in a replay of its history."""

    pod_hours_a_day: float
    p95_wait_seconds: float
    """That of the queue which is worst off beside its target."""
    target_wait_seconds: float
    mean_finish_seconds: float
    """From when a task is sent until it has ended."""
    peak_pods: int

    @property
    def share_of_target(self) -> float:
        """Above 1, the target is missed."""
        return self.p95_wait_seconds / self.target_wait_seconds


@dataclass(frozen=True, slots=True)
class Advice:
    """One change to one pool."""

    kind: Literal["split", "concurrency", "memory", "target"]
    pool: str
    summary: str
    evidence: Sequence[str]
    change: Sequence[str]
    """The lines to write, with a comment before each group that says where."""
    effect: str
    gain: float
    """The share that is saved, of what `gain_in` names. Averting an OOM kill counts as 1."""
    gain_in: Literal["pod-hours", "wait", "time to finish", "memory", "OOM kills", "evictions"]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The new values, for a program."""
    before: Outcome | None = None
    after: Outcome | None = None


def effect_of(before: Outcome, after: Outcome) -> str:
    """What a change does to the wait and the pod-hours."""
    return (
        f"the p95 wait goes from {duration(before.p95_wait_seconds)} to {duration(after.p95_wait_seconds)}, "
        f"and the pod-hours a day from {before.pod_hours_a_day:,.0f} to {after.pod_hours_a_day:,.0f}"
    )


def target_lines(targets: Mapping[str, float], present: Mapping[str, float]) -> list[str]:
    """A trigger's lines for these targets. Where it has `queueTargets` at present, they replace that."""
    pairs = ",".join(f"{name}={each:g}" for name, each in targets.items())
    is_by_queue = len(set(targets.values())) > 1 or len(set(present.values())) > 1
    return [
        f'targetWaitSeconds: "{min(targets.values()):g}"',
        *[f"queueTargets: {json.dumps(pairs)}"] * is_by_queue,
    ]


def round_target(seconds: float) -> int:
    """The first of the usual targets that is at least this long."""
    return next((each for each in _ROUND_SECONDS if each >= seconds), _ROUND_SECONDS[-1])


def round_up(number: float) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16 and so on, so that a small change moves no advice."""
    power = 2 ** math.floor(math.log2(max(1, number)))
    return next(int(each) for each in (power, 1.5 * power, 2 * power) if int(each) >= number)


def round_mib(size_bytes: float) -> int:
    """A size in MiB, rounded up in steps of a quarter of a doubling."""
    step = max(16, 2 ** math.floor(math.log2(max(1, size_bytes / MIB))) // 4)
    return int(math.ceil(size_bytes / MIB / step) * step)


def duration(seconds: float) -> str:
    """A time, to two figures or so."""
    if seconds < 120:
        return f"{seconds:.{0 if seconds >= 10 else 1 if seconds >= 0.1 else 2}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def size(size_bytes: float) -> str:
    """A size in MiB."""
    return f"{size_bytes / MIB:,.0f} MiB"
