"""What is remembered about each pool, even while it has no pods."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low

from aggregator.pods import SeenPod
from aggregator.workers import Worker, slots_by_pod
from heartbeat.models import Outcome, State
from heartbeat.readings import Name, Seconds

MEMORY_SECONDS = 30 * 86400
MAX_POOLS = 1000
GRACE_MARGIN = 1.5
_DRAINS_KEPT = 20
_STARTS_KEPT = 5
_TOUCH_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class PastDrain:
    id: str
    pod: Name
    began_at: Seconds
    seconds: Seconds
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class Pool:
    """Stored data."""

    seen_at: Seconds = 0
    queues: tuple[Name, ...] = ()
    slots_per_pod: int | None = None
    grace_seconds: Seconds | None = None
    starts: tuple[tuple[str, Seconds], ...] = ()
    """For its latest pods: the id, and the seconds from the sidecar's start until it was ready."""
    longest_seconds: Seconds = 0
    """Of any drain or task."""
    longest_at: Seconds = 0
    drains: tuple[PastDrain, ...] = ()

    @property
    def start_seconds(self) -> float | None:
        return median_low(seconds for _, seconds in self.starts) if self.starts else None

    @property
    def recommended_grace_seconds(self) -> int | None:
        return math.ceil(GRACE_MARGIN * self.longest_seconds) or None


class PoolHistorian:
    def __init__(self) -> None:
        self._starting: set[str] = set()

    def update(
        self, pools: Mapping[str, Pool], pods: Sequence[SeenPod], workers: Sequence[Worker], now: float
    ) -> dict[str, Pool]:
        """The pools to remember from now on."""
        kept = {name: pool for name, pool in pools.items() if now - pool.seen_at < MEMORY_SECONDS}
        pods_of: dict[str, list[SeenPod]] = defaultdict(list)
        workers_of: dict[str | None, list[Worker]] = defaultdict(list)
        for pod in pods:
            pods_of[pod.heartbeat.pool].append(pod)
        for worker in workers:
            workers_of[worker.pool].append(worker)
        for name, members in pods_of.items():
            pool = kept.get(name, Pool())
            if now - pool.seen_at > _TOUCH_SECONDS:
                pool = replace(pool, seen_at=now)
            pool = _with_shape(pool, workers_of[name])
            for pod in members:
                if pod.heartbeat.drain or pod.id in self._starting:
                    pool = _with_drain(self._with_start(pool, pod), pod)
            kept[name] = _with_longest(pool, max(map(_task_seconds, workers_of[name]), default=0), now)
        self._starting = {pod.id for pod in pods if _is_first_start(pod)}
        return dict(sorted(kept.items(), key=lambda item: -item[1].seen_at)[:MAX_POOLS])

    def _with_start(self, pool: Pool, pod: SeenPod) -> Pool:
        beat = pod.heartbeat
        if beat.state is not State.READY or pod.id not in self._starting:
            return pool
        return replace(pool, starts=(*pool.starts, (pod.id, beat.age_seconds))[-_STARTS_KEPT:])


def _is_first_start(pod: SeenPod) -> bool:
    """In an old pod, a starting worker is a restart, and the pod's age says nothing about it."""
    return pod.heartbeat.state is State.STARTING and pod.heartbeat.age_seconds < 900


def _with_shape(pool: Pool, workers: Sequence[Worker]) -> Pool:
    ready = [each for each in workers if each.pod and each.pod.heartbeat.state is State.READY and each.placed]
    # A new pod's queues are only assumed until it has answered, and must not replace what is known.
    observed = [worker for worker in ready if worker.reading.queues.observed]
    if not ready or (pool.queues and not observed):
        return pool
    return replace(
        pool,
        queues=tuple(sorted(frozenset().union(*{worker.queues for worker in observed or ready}))),
        slots_per_pod=median_low(slots_by_pod(ready).values()),
        grace_seconds=min(worker.pod.heartbeat.grace_seconds for worker in ready if worker.pod),
    )


def _with_drain(pool: Pool, pod: SeenPod) -> Pool:
    report, identity = pod.heartbeat.drain, pod.heartbeat.pod
    if report is None or report.outcome is None:
        return pool
    drain_id = f"{identity.id}/{report.id}"
    began_at = pod.at - (pod.heartbeat.grace_seconds - report.deadline_in_seconds)
    began_at = next((each.began_at for each in pool.drains if each.id == drain_id), began_at)
    drain = PastDrain(drain_id, identity.name, began_at, report.seconds, report.outcome)
    drains = sorted(
        [*(each for each in pool.drains if each.id != drain_id), drain], key=lambda each: each.began_at
    )
    return _with_longest(replace(pool, drains=tuple(drains[-_DRAINS_KEPT:])), report.seconds, pod.at)


def _task_seconds(worker: Worker) -> float:
    """Unless it is known, a lower bound: whatever it runs has run since it last took a task."""
    if (longest := worker.reading.longest_seconds.value) is not None:
        return math.ceil(longest)
    if not (worker.running and worker.took_at and worker.pod and worker.reading.running.observed):
        return 0
    return math.floor(worker.pod.at - worker.took_at)


def _with_longest(pool: Pool, seconds: float, now: float) -> Pool:
    if seconds > pool.longest_seconds or (seconds > 0 and now - pool.longest_at > MEMORY_SECONDS):
        return replace(pool, longest_seconds=seconds, longest_at=now)
    return pool
