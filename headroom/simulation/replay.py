"""One policy over one list of arrivals."""

from collections.abc import Sequence
from dataclasses import dataclass

from headroom.autoscaler import Autoscaler, Behaviour
from headroom.simulation.fleet import Arrival, Fleet, PodShape
from headroom.simulation.policies import Policy

_MOST_OVERTIME_SECONDS = 86400


@dataclass(frozen=True, slots=True)
class Setup:
    """The pods and the autoscaler of a replay."""

    shape: PodShape
    behaviour: Behaviour
    initial_pods: int
    shared_slots: float | None = None


@dataclass(frozen=True, slots=True)
class Run:
    """What one replay gave."""

    waits: Sequence[float]
    pod_seconds: float
    seconds: float
    finished: int


def replay(arrivals: Sequence[Arrival], policy: Policy | None, setup: Setup) -> Run:
    """Replay arrivals until the last task has started. With no policy, the fleet stays as it begins."""
    fleet = Fleet(arrivals, setup.shape, pods=setup.initial_pods, shared_slots=setup.shared_slots)
    autoscaler = Autoscaler(setup.behaviour, replicas=setup.initial_pods)
    period, last_arrival = policy.period_seconds if policy else 15, arrivals[-1].at
    now = next_sync = 0.0
    while len(fleet.waits) < len(arrivals) and now < last_arrival + _MOST_OVERTIME_SECONDS:
        fleet.run_until(now := now + period)
        if policy:
            metric = policy.look(fleet)
            autoscaler.note_activity(metric.value > 0, now)
            if now >= next_sync + setup.behaviour.sync_seconds:
                autoscaler.sync(metric, ready_pods=fleet.ready_pods, now=(next_sync := now))
            fleet.scale_to(autoscaler.replicas)
    never_started = [now - task.at for task in fleet.unstarted()]
    return Run(fleet.waits + never_started, fleet.pod_seconds, fleet.now, fleet.finished)


def percentile(values: Sequence[float], share: float) -> float:
    """The value that this share of the values do not exceed."""
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]
