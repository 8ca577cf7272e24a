"""`headroom simulate`: replays arrivals through the planner and its rivals."""

import json
import math
import re
import sys
from argparse import ArgumentParser
from dataclasses import asdict
from pathlib import Path
from random import Random
from typing import Self

from pydantic import Field, field_validator, model_validator
from rich.console import Console
from rich.progress import Progress

from headroom.autoscaler import Behaviour
from headroom.flags import JsonFlag, read_settings
from headroom.logs import printable
from headroom.simulation.comparison import Comparison, Result
from headroom.simulation.fleet import Arrival, PodShape
from headroom.simulation.plot import plot
from headroom.simulation.replay import Setup
from headroom.simulation.trace import MAX_TASK_SECONDS, TIME_UNITS, read_trace, unit_doubt
from headroom.simulation.workloads import SCENARIOS, SIGMA, Scenario, trace_arrivals
from headroom.status_tables import table
from heartbeat.errors import UsageError
from heartbeat.settings import CommandSettings

_DEFAULT_PLOT = Path("headroom-simulation.svg")


class SimulateSettings(CommandSettings):
    """The flags of `headroom simulate`."""

    trace: Path | None = Field(None, description="a CSV file: timestamp, and optionally duration and task")
    time_unit: str | None = Field(
        None, description=f"of its timestamps that are numbers: {', '.join(TIME_UNITS)} (default: seconds)"
    )
    scenario: str | None = Field(None, description=f"instead of a trace: {', '.join(SCENARIOS)}")
    target_wait: float = Field(5, ge=0.001, le=86400, description="the p95 wait to keep under, in seconds")
    json_: JsonFlag = False
    plot: Path | None = Field(
        None, description=f"the SVG file to write (default, without --json: {_DEFAULT_PLOT})"
    )
    seeds: int = Field(5, ge=1, le=100, description="how often to draw what is random")
    task_seconds: float = Field(10, gt=0, le=MAX_TASK_SECONDS, description="the mean of drawn durations")
    task_sigma: float = Field(SIGMA, ge=0, le=3, description="their spread, as a lognormal's sigma")
    slots_per_pod: int = Field(4, ge=1, le=10_000, description="a pod's concurrency")
    start_seconds: float | None = Field(None, gt=0, le=3600, description="a pod's start time (default: 30)")
    prefetch_multiplier: int = Field(
        4, ge=0, le=1000, description="tasks held for each slot, besides its own"
    )
    max_pods: int = Field(100, ge=1, le=10_000, description="maxReplicaCount")
    initial_pods: int | None = Field(
        None, ge=0, le=10_000, description="(default: what the mean load keeps busy)"
    )

    @field_validator("scenario")
    @classmethod
    def _is_built_in(cls, name: str | None) -> str | None:
        name = name and re.sub(r"[\s_]+", "-", name.lower())
        if name is not None and name not in SCENARIOS:
            raise ValueError(f"should be one of {', '.join(SCENARIOS)}")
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
        if self.trace and self.plot and self.trace.resolve() == self.plot.resolve():
            raise ValueError("--plot would overwrite the trace: name another file")
        return self


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Print the comparison, and write its plot."""
    settings = read_settings(SimulateSettings, parser, arguments)
    scenario = SCENARIOS.get(settings.scenario or "")
    seeds = _arrivals(settings, scenario)
    setup = _setup(settings, scenario, seeds[0])
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        comparison = Comparison(
            seeds, setup, target_wait=settings.target_wait, on_replay=lambda: progress.advance(bar)
        )
        bar = progress.add_task("replaying", total=comparison.most_replays)
        results = comparison.results()

    name = printable(settings.trace.name if settings.trace else settings.scenario or "")
    if settings.json_:
        print(json.dumps([asdict(result) for result in results], indent=2))
    else:
        print(
            f"{name}: {len(seeds[0]):,} tasks in {seeds[0][-1].at / 60:,.0f} minutes, "
            f"from {setup.initial_pods} pods of {setup.shape.slots} slots; the mean of {len(seeds)} run(s)\n"
        )
        _print_table(results, settings.target_wait)
    if path := settings.plot or (None if settings.json_ else _DEFAULT_PLOT):
        try:
            path.write_text(plot(results, title=name, target_wait=settings.target_wait), "utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {path} ({error.strerror}): set --plot") from None
        errors.print(f"\nwrote {path}", markup=False, highlight=False, soft_wrap=True)
    return 0


def _arrivals(settings: SimulateSettings, scenario: Scenario | None) -> list[list[Arrival]]:
    randoms = [Random(seed) for seed in range(settings.seeds)]
    if scenario:
        return [scenario.arrivals(random, settings.task_seconds, settings.task_sigma) for random in randoms]
    rows = read_trace(settings.trace or Path(), settings.time_unit)
    if not settings.time_unit and (doubt := unit_doubt(rows)):
        print(f"headroom: {doubt}", file=sys.stderr)
    is_random = any(row.seconds is None for row in rows)
    if all(row.seconds is None for row in rows) and "task_seconds" not in settings.model_fields_set:
        note = (
            f"the trace has no `duration`, so each is drawn around --task-seconds {settings.task_seconds:g}"
        )
        print(f"headroom: {note}", file=sys.stderr)
    return [
        trace_arrivals(rows, random, settings.task_seconds, settings.task_sigma)
        for random in randoms[: None if is_random else 1]
    ]


def _setup(settings: SimulateSettings, scenario: Scenario | None, arrivals: list[Arrival]) -> Setup:
    start_seconds = settings.start_seconds or (
        scenario.start_seconds if scenario else PodShape().start_seconds
    )
    from_zero = bool(scenario and scenario.from_zero) or settings.initial_pods == 0
    pods = settings.initial_pods
    if pods is None:
        # A trace is cut from a system that was already running.
        busy_slots = sum(task.seconds for task in arrivals) / max(arrivals[-1].at, 600)
        pods = 0 if from_zero else max(1, math.ceil(busy_slots / settings.slots_per_pod))
    return Setup(
        PodShape(settings.slots_per_pod, start_seconds, settings.prefetch_multiplier),
        Behaviour(min_replicas=0 if from_zero else 1, max_replicas=settings.max_pods),
        initial_pods=min(pods, settings.max_pods),
        shared_slots=scenario.shared_slots if scenario else None,
    )


def _print_table(results: list[Result], target_wait: float) -> None:
    rows = [
        (
            each.policy,
            each.setting,
            each.pod_hours,
            f"{each.p95_wait_seconds:.1f} s",
            "met" if each.p95_wait_seconds <= target_wait else "missed",
            f"{each.tasks_per_second:.2f}",
        )
        for each in results
    ]
    Console(width=120).print(table(["POLICY", "SETTING", "POD-HOURS", "P95 WAIT", "TARGET", "TASKS/S"], rows))
