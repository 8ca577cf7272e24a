"""The flags of `headroom simulate`."""

import re
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from aggregator.model.trigger import QueueNumbers
from aggregator.simulation.drawn_trace import MAX_DAYS, MAX_TASK_SECONDS, SIGMA
from headroom.flags import JsonFlag
from headroom.simulation.comparison import OURS, POLICIES, SEPARATE
from headroom.simulation.trace import TIME_UNITS
from headroom.simulation.workloads import SCENARIOS
from heartbeat.settings import CommandSettings, Names

_POLICIES = (*POLICIES, SEPARATE)
DEFAULT_PLOT = Path("headroom-simulation.svg")


class SimulateSettings(CommandSettings):
    """The flags of `headroom simulate`."""

    trace: Path | None = Field(
        None,
        description="CSV file of arrivals, with the columns timestamp, and optionally duration, task and "
        "queue",
    )
    time_unit: str | None = Field(
        None, description=f"unit of a trace's timestamps: {', '.join(TIME_UNITS)} (default: seconds)"
    )
    scenario: str | None = Field(
        None, description=f"a built-in workload, in place of a trace: {', '.join(SCENARIOS)}"
    )
    target_wait: float = Field(5, ge=0.001, le=86400, description="the p95 wait to keep under, in seconds")
    queue_targets: QueueNumbers = Field(
        (), description="p95 waits of their own for some queues, like reports=300,mail=5"
    )
    queue_priority: Names = Field(
        (), description="queues that workers take in strict priority, like high,low (default: in turn)"
    )
    queue_weights: QueueNumbers = Field(
        (), description="the queues' weights in Sidekiq, like default=8,push=6"
    )
    json_: JsonFlag = False
    plot: Path | None = Field(
        None, description=f"the SVG file to write (default, without --json: {DEFAULT_PLOT})"
    )
    seeds: int = Field(
        5, ge=1, le=100, description="how many runs to average, each with its own random draws"
    )
    task_seconds: float = Field(
        10, gt=0, le=MAX_TASK_SECONDS, description="the mean task duration, where durations are drawn"
    )
    task_sigma: float = Field(
        SIGMA, ge=0, le=3, description="the spread of drawn durations, as a lognormal's sigma"
    )
    slots_per_pod: int = Field(4, ge=1, le=10_000, description="how many tasks a pod runs at once")
    start_seconds: float | None = Field(
        None, gt=0, le=3600, description="how long a pod takes to become ready (default: 30)"
    )
    prefetch_multiplier: int = Field(
        4,
        ge=0,
        le=1000,
        description="tasks prefetched for each slot, besides the one that it runs; 0 for none",
    )
    tap: bool = Field(
        False,
        description="give the policy headroom what `inject --tap --scaled-object` sets up: no prefetch, and"
        " a quick HPA",
    )
    count_lag_seconds: int | None = Field(
        None,
        ge=0,
        le=600,
        description="give the policy headroom only a count of queued tasks that is this late, as on SQS",
    )
    scale_down_seconds: float | None = Field(
        None,
        ge=0,
        le=3600,
        description="the HPA's stabilization window for the policy headroom (default: 300, or 30 with --tap)",
    )
    warm_up_seconds: float = Field(
        0, ge=0, le=MAX_DAYS * 86400, description="how long after the first arrival the figures begin"
    )
    policy: str | None = Field(None, description=f"run only this policy: {', '.join(_POLICIES)}")
    timeline: Path | None = Field(
        None,
        description="CSV file for the policy headroom's first seed: timestamp,wanted,replicas at each sync "
        "of the HPA, and as the pool wakes or goes to zero",
    )
    max_pods: int = Field(
        100, ge=1, le=10_000, description="the most pods that a policy may run, as maxReplicaCount"
    )
    initial_pods: int | None = Field(
        None,
        ge=0,
        le=10_000,
        description="the pods at the start; with 0, the pool may also return to zero (default: what the "
        "mean load keeps busy)",
    )

    @field_validator("scenario", "policy")
    @classmethod
    def _is_built_in(cls, name: str | None, info: ValidationInfo) -> str | None:
        known = SCENARIOS if info.field_name == "scenario" else _POLICIES
        name = name and re.sub(r"[\s_]+", "-", name.lower())
        if name is not None and name not in known:
            raise ValueError(f"should be one of {', '.join(known)}")
        return name

    @field_validator("time_unit")
    @classmethod
    def _is_a_unit(cls, name: str | None) -> str | None:
        short = {"ns": "nano", "us": "micro", "ms": "milli"}.get(name := (name or "").lower(), name)
        units = [unit for unit in TIME_UNITS if unit.startswith(short)]
        if name and len(units) != 1:
            raise ValueError(f"should be one of {', '.join(TIME_UNITS)}")
        return units[0] if name else None

    @model_validator(mode="after")
    def _has_one_workload(self) -> Self:
        if (self.trace is None) == (self.scenario is None):
            raise ValueError(f"give either --trace FILE or --scenario NAME ({', '.join(SCENARIOS)})")
        for flag, path in (("--plot", self.plot), ("--timeline", self.timeline)):
            if self.trace and path and self.trace.resolve() == path.resolve():
                raise ValueError(f"{flag} would overwrite the trace: name another file")
        if self.timeline and self.plot and self.timeline.resolve() == self.plot.resolve():
            raise ValueError("--plot would overwrite the timeline: name another file")
        if self.queue_priority and self.queue_weights:
            raise ValueError("give --queue-priority or --queue-weights, not both")
        if any(weight != int(weight) for _, weight in self.queue_weights):
            raise ValueError("--queue-weights should be whole numbers")
        if self.timeline and self.policy not in (None, OURS):
            raise ValueError(f"--timeline is of the policy {OURS}: leave out --policy, or name that one")
        return self
