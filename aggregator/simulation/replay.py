"""One policy over one list of arrivals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aggregator.model.grouping import grouped
from aggregator.simulation.autoscaler import Autoscaler, Behaviour
from aggregator.simulation.fleet import Fleet, PodShape
from aggregator.simulation.policies import Policy
from aggregator.simulation.queues import Arrival

_MOST_OVERTIME_SECONDS = 86400


@dataclass(frozen=True, slots=True)
class Setup:
    """The pods and the autoscaler of a replay."""

    shape: PodShape
    behaviour: Behaviour
    initial_pods: int
    shared_slots: float | None = None
    warm_up_seconds: float = 0
    """The figures leave out this long after the first arrival."""
    seconds: float = 0
    """The pool is paid for until this time, if its last task starts sooner."""


@dataclass(frozen=True, slots=True)
class Run:
    """What one replay gave."""

    waits: Sequence[float]
    waits_by_queue: Mapping[str, Sequence[float]]
    pod_seconds: float
    seconds: float
    finished: int
    timeline: Sequence[tuple[float, int, int]]
    """The time, the pods that were asked for and the replicas: at each sync of the HPA, and as KEDA acts."""


def replay(arrivals: Sequence[Arrival], policy: Policy | None, setup: Setup) -> Run:
    """Replay arrivals until the last task has started. With no policy, the fleet stays as it begins."""
    fleet = Fleet(arrivals, setup.shape, pods=setup.initial_pods, shared_slots=setup.shared_slots)
    fleet.ends_at = setup.seconds
    autoscaler, timeline = Autoscaler(setup.behaviour, replicas=setup.initial_pods), []
    period, last_arrival = policy.period_seconds if policy else 15, arrivals[-1].at
    warm_at = arrivals[0].at + setup.warm_up_seconds if setup.warm_up_seconds else 0.0
    now = next_sync = warm_pod_seconds = 0.0
    warm_finished = 0
    while not fleet.is_done and now < last_arrival + _MOST_OVERTIME_SECONDS:
        if now < warm_at <= now + period:
            fleet.run_until(warm_at)
            warm_pod_seconds, warm_finished = fleet.pod_seconds, fleet.finished
        fleet.run_until(now := now + period)
        if policy:
            metric, before = policy.look(fleet), autoscaler.replicas
            autoscaler.note_activity(metric.value > 0, now)
            if now >= next_sync + setup.behaviour.sync_seconds:
                autoscaler.sync(metric, ready_pods=fleet.ready_pods, now=(next_sync := now))
            if now == next_sync or autoscaler.replicas != before:
                timeline.append((now, math.ceil(metric.value / metric.target), autoscaler.replicas))
            fleet.scale_to(autoscaler.replicas)
    waits = [
        *zip(fleet.started, fleet.waits, strict=True),
        *((each, now - each.at) for each in fleet.unstarted()),
    ]
    waits = [(task, wait) for task, wait in waits if task.at >= warm_at]
    return Run(
        [wait for _, wait in waits],
        grouped((task.queue, wait) for task, wait in waits),
        fleet.pod_seconds - warm_pod_seconds,
        fleet.now - warm_at,
        fleet.finished - warm_finished,
        timeline,
    )


def side_by_side(runs: Sequence[Run]) -> Run:
    """The runs of several pools, as one."""
    return Run(
        [wait for run in runs for wait in run.waits],
        {name: waits for run in runs for name, waits in run.waits_by_queue.items()},
        sum(run.pod_seconds for run in runs),
        max(run.seconds for run in runs),
        sum(run.finished for run in runs),
        (),
    )


def percentile(values: Sequence[float], share: float) -> float:
    """The value that this share of the values do not exceed."""
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]
