"""`headroom simulate`: replays arrivals through the planner and its rivals."""

import json
import math
import sys
from argparse import ArgumentParser
from dataclasses import asdict, replace
from pathlib import Path
from random import Random

from rich.console import Console
from rich.progress import Progress

from aggregator.model.trigger import number_for, require_among
from aggregator.planner.sharing import QueueOrder
from aggregator.simulation.autoscaler import SCALE_DOWN_SECONDS, Behaviour
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import Setup
from headroom.flags import read_settings, write_output
from headroom.logs import printable
from headroom.simulation.comparison import POLICIES, Comparison, Result
from headroom.simulation.plot import plot
from headroom.simulation.settings import DEFAULT_PLOT, SimulateSettings
from headroom.simulation.trace import read_trace, unit_doubt
from headroom.simulation.workloads import SCENARIOS, Scenario, trace_arrivals
from headroom.terminal import table
from heartbeat.errors import UsageError

_SCENARIOS_OWN = {"target_wait", "start_seconds", "slots_per_pod", "warm_up_seconds"}
"""The flags that a scenario has its own defaults for."""
_NEARLY_ALL = 0.9
"""Of the work: what a replay has done as it ends, unless its tasks are long beside the trace."""


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Print the comparison, and write its plot."""
    settings = read_settings(SimulateSettings, parser, arguments)
    if scenario := SCENARIOS.get(settings.scenario or ""):
        unset = _SCENARIOS_OWN - settings.model_fields_set
        own = {name: getattr(scenario, name) for name in unset}
        given = settings.queue_targets
        kept = (each for each in scenario.queue_targets if not number_for(each[0], given))
        settings = settings.model_copy(update=own | {"queue_targets": (*kept, *given)})
    seeds, clock_offset = _arrivals(settings, scenario)
    if (span := min(each[-1].at - each[0].at for each in seeds)) < settings.warm_up_seconds:
        raise UsageError(f"--warm-up-seconds leaves no task: the arrivals last {span:,.0f} s")
    targets, rivals = _targets(settings, seeds), _setup(settings, scenario, seeds[0])
    policies = [settings.policy] if settings.policy else POLICIES
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        comparison = Comparison(
            seeds,
            ours=_our_setup(settings, rivals),
            rivals=rivals,
            targets=targets,
            clock_offset=clock_offset,
            late_seconds=settings.count_lag_seconds,
            on_replay=lambda: progress.advance(bar),
        )
        bar = progress.add_task("replaying", total=comparison.most_replays(policies))
        results = list(map(comparison.result, policies))

    name = printable(settings.trace.name if settings.trace else settings.scenario or "")
    if settings.json_:
        print(json.dumps([asdict(result) for result in results], indent=2))
    else:
        print(
            f"{name}: {len(seeds[0]):,} tasks in {seeds[0][-1].at / 60:,.0f} minutes, "
            f"from {rivals.initial_pods} pods of {rivals.shape.slots} slots; "
            f"the mean of {len(seeds)} run(s)\n"
        )
        _print_table(results, targets)
    if comparison.shortfall and results[0].share_of(targets) > 1:
        _note(comparison.shortfall)
    if doubt := _cost_doubt(results, seeds[0], settings):
        _note(doubt)
    if settings.timeline and (run := comparison.first_run):
        rows = (f"{clock_offset + at:.3f},{wanted},{replicas}\n" for at, wanted, replicas in run.timeline)
        write_output(settings.timeline, "timestamp,wanted,replicas\n" + "".join(rows), flag="--timeline")
    if path := settings.plot or (None if settings.json_ else DEFAULT_PLOT):
        write_output(path, plot(results, title=name, targets=targets), flag="--plot")
        errors.print(f"\nwrote {path}", markup=False, highlight=False, soft_wrap=True)
    return 0


def _arrivals(settings: SimulateSettings, scenario: Scenario | None) -> tuple[list[list[Arrival]], float]:
    """The tasks for each seed, and what the trace's own clock shows at their time 0."""
    randoms = [Random(seed) for seed in range(settings.seeds)]
    if scenario:
        return [
            scenario.arrivals(random, settings.task_seconds, settings.task_sigma) for random in randoms
        ], 0
    rows = read_trace(settings.trace or Path(), settings.time_unit, _note)
    if not settings.time_unit and (doubt := unit_doubt(rows)):
        _note(doubt)
    is_random = any(row.seconds is None for row in rows)
    timed = {(row.queue, row.task) for row in rows if row.seconds is not None}
    untimed = sorted({row.task or row.queue for row in rows if (row.queue, row.task) not in timed})
    if untimed and "task_seconds" not in settings.model_fields_set:
        whose = f" for {printable(', '.join(untimed))[:200]}" * bool(timed)
        drawn = f"so each is drawn around --task-seconds {settings.task_seconds:g}"
        _note(f"the trace has no `duration`{whose}, {drawn}")
    return [
        trace_arrivals(rows, random, settings.task_seconds, settings.task_sigma)
        for random in randoms[: None if is_random else 1]
    ], rows[0].at


def _cost_doubt(results: list[Result], arrivals: list[Arrival], settings: SimulateSettings) -> str | None:
    """Why the pod-hours leave out much of the work, if some policy's are fewer than its tasks take."""
    counted = (each for each in arrivals if each.at >= arrivals[0].at + settings.warm_up_seconds)
    least = sum(each.seconds for each in counted) / settings.slots_per_pod / 3600
    if min(each.pod_hours for each in results) >= _NEARLY_ALL * least:
        return None
    return (
        f"the tasks take at least {least:,.2f} pod-hours, so some figures are too low: a replay ends as its "
        "last task starts, or a day after the last arrival. Give a longer trace, or more --max-pods"
    )


def _note(text: str) -> None:
    print(f"headroom: {text}", file=sys.stderr)


def _targets(settings: SimulateSettings, seeds: list[list[Arrival]]) -> dict[str, float]:
    """Each queue's wait target. Raises UsageError if a flag names a queue that has no tasks."""
    queues = sorted({task.queue for arrivals in seeds for task in arrivals})
    flags = {
        "--queue-targets": settings.queue_targets,
        "--queue-priority": tuple((name, 1.0) for name in settings.queue_priority),
        "--queue-weights": settings.queue_weights,
    }
    for flag, numbers in flags.items():
        try:
            require_among(numbers, queues)
        except ValueError as error:
            raise UsageError(f"{flag} goes by a trace's column `queue`, and {error}") from None
    return {name: number_for(name, settings.queue_targets) or settings.target_wait for name in queues}


def _order(settings: SimulateSettings, scenario: Scenario | None, queues: list[str]) -> QueueOrder:
    """How the workers pick among the queues. One that no flag names comes last, or has the weight 1."""
    if settings.queue_weights:
        return tuple((name, int(number_for(name, settings.queue_weights) or 1)) for name in queues)
    if ranks := tuple((name, float(rank)) for rank, name in enumerate(settings.queue_priority, 1)):
        return tuple(
            (name, 0) for name in sorted(queues, key=lambda name: number_for(name, ranks) or math.inf)
        )
    return scenario.order if scenario else ()


def _setup(settings: SimulateSettings, scenario: Scenario | None, arrivals: list[Arrival]) -> Setup:
    from_zero = bool(scenario and scenario.from_zero) or settings.initial_pods == 0
    pods = settings.initial_pods
    if pods is None:
        # A trace is cut from a system that was already running.
        busy_slots = sum(task.seconds for task in arrivals) / max(arrivals[-1].at, 600)
        pods = 0 if from_zero else max(1, math.ceil(busy_slots / settings.slots_per_pod))
    start_seconds = settings.start_seconds or PodShape().start_seconds
    order = _order(settings, scenario, sorted({task.queue for task in arrivals}))
    return Setup(
        PodShape(settings.slots_per_pod, start_seconds, settings.prefetch_multiplier, order=order),
        Behaviour(min_replicas=0 if from_zero else 1, max_replicas=settings.max_pods),
        initial_pods=min(pods, settings.max_pods),
        shared_slots=scenario.shared_slots if scenario else None,
        warm_up_seconds=settings.warm_up_seconds,
    )


def _print_table(results: list[Result], targets: dict[str, float]) -> None:
    rows = [
        (
            each.policy,
            each.setting,
            each.pod_hours,
            _wait_text(each, targets),
            "met" if each.share_of(targets) <= 1 else "missed",
            f"{each.tasks_per_second:.2f}",
        )
        for each in results
    ]
    Console(width=120).print(table(["POLICY", "SETTING", "POD-HOURS", "P95 WAIT", "TARGET", "TASKS/S"], rows))


def _wait_text(result: Result, targets: dict[str, float]) -> str:
    """The p95 wait, and with several queues that of the one which is worst off beside its target."""
    name = max(result.queues, key=lambda name: result.queues[name] / targets[name])
    return f"{result.queues[name]:.1f} s" + f" of {targets[name]:g} on {printable(name)}" * (len(targets) > 1)


def _our_setup(settings: SimulateSettings, setup: Setup) -> Setup:
    shape, behaviour = setup.shape, setup.behaviour
    if settings.tap:
        # A multiplier that is given stands for `--prefetch keep`.
        is_kept = "prefetch_multiplier" in settings.model_fields_set
        shape = replace(shape, is_tapped=True, prefetch_multiplier=shape.prefetch_multiplier * is_kept)
        behaviour = replace(
            behaviour, stabilization_seconds=SCALE_DOWN_SECONDS, scale_up_pods=settings.max_pods
        )
    if settings.scale_down_seconds is not None:
        behaviour = replace(behaviour, stabilization_seconds=settings.scale_down_seconds)
    return replace(setup, shape=shape, behaviour=behaviour)
