"""What is remembered about each pool, even while it has no pods."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median_low

from aggregator.model.grouping import grouped
from aggregator.model.pod import PastDrain, Pool, SeenPod
from aggregator.model.worker import Worker
from heartbeat.models import State
from heartbeat.readings import Fact

POOL_MEMORY_SECONDS = 30 * 86400
"""A pool may stay at zero between two runs of a monthly job."""
MAX_POOLS = 1000
"""All are read at every sample. Past this, those seen longest ago are forgotten."""
_DRAINS_KEPT = 20
"""About a scale-in's worth, for an operator to look through."""
_STARTS_KEPT = 5
"""Enough for a median to ignore an odd one, and few enough to follow a new image."""
_TOUCH_SECONDS = 3600
"""How often `seen_at` is renewed, since each change is a write."""
FIRST_START_SECONDS = 900
"""No pod takes longer to start, so in an older one a starting worker is a restart."""


class PoolTracker:
    """Updates what is remembered about each pool from its pods."""

    def __init__(self) -> None:
        self._starting: set[str] = set()
        self._unended: dict[str, Worker] = {}
        """The workers that were running a task at the last look."""

    def update(
        self, pools: Mapping[str, Pool], pods: Sequence[SeenPod], workers: Sequence[Worker], now: float
    ) -> dict[str, Pool]:
        """The pools to remember from now on."""
        kept = {name: pool for name, pool in pools.items() if now - pool.seen_at < POOL_MEMORY_SECONDS}
        workers_of = grouped((worker.pool, worker) for worker in workers)
        ended = self._ended(workers)
        for name, members in grouped((pod.heartbeat.pool, pod) for pod in pods).items():
            pool = kept.get(name, Pool())
            if now - pool.seen_at > _TOUCH_SECONDS:
                pool = replace(pool, seen_at=now)
            pool = _with_shape(pool, workers_of.get(name, ()))
            pool = _with_beat(pool, members, now)
            for pod in members:
                if pod.heartbeat.drain or pod.id in self._starting:
                    pool = _with_drain(self._with_start(pool, pod), pod)
            known = pool.longest_seconds if now - pool.longest_at <= POOL_MEMORY_SECONDS else 0
            longer = (
                each for each in workers_of.get(name, ()) if (each.reading.longest_seconds.value or 0) > known
            )
            seconds = [*map(_longest_ended, longer), *ended.get(name, ())]
            kept[name] = _with_longest(pool, max(seconds, default=0), now)
        self._starting = {pod.id for pod in pods if _is_first_start(pod)}
        return dict(sorted(kept.items(), key=lambda item: -item[1].seen_at)[:MAX_POOLS])

    def _ended(self, workers: Sequence[Worker]) -> Mapping[str | None, Sequence[float]]:
        """By pool: the least durations of the tasks whose ends no tap has told of."""
        before, self._unended = (
            self._unended,
            {each.key: each for each in workers if each.running and each.pod},
        )
        ended = []
        for key, was in before.items():
            if was.tallies is not None:
                if key not in self._unended:  # It may have been killed.
                    ended.append((was.pool, math.ceil(was.running_seconds)))
            elif was.running_seconds > (now.running_seconds if (now := self._unended.get(key)) else 0) + 1:
                ended.append((was.pool, math.floor(was.running_seconds)))
        return grouped(ended)

    def _with_start(self, pool: Pool, pod: SeenPod) -> Pool:
        beat = pod.heartbeat
        if beat.state is not State.READY or pod.id not in self._starting:
            return pool
        return replace(pool, starts=(*pool.starts, (pod.id, beat.age_seconds))[-_STARTS_KEPT:])


def _is_first_start(pod: SeenPod) -> bool:
    """Whether a pod is starting for the first time, so that its age will tell how long a start takes."""
    return pod.heartbeat.age_seconds < FIRST_START_SECONDS and pod.heartbeat.state is State.STARTING


def _with_shape(pool: Pool, workers: Sequence[Worker]) -> Pool:
    shapes, slots, ready = set(), defaultdict[str, int](int), State.READY
    for each in workers:
        if each.pod and (beat := each.pod.heartbeat).state is ready and each.queues and each.slots:
            shapes.add(
                (each.queues, each.reading.queues.source, beat.grace_seconds, each.tallies is not None)
            )
            slots[each.place] += each.slots
    # A new pod's queues are only assumed until it has answered, and must not replace what is known.
    observed = [queues for queues, source, *_ in shapes if Fact(queues, source).observed]
    if not shapes or (pool.queues and not observed):
        return pool
    queues, _, graces, taps = zip(*shapes, strict=True)
    return replace(
        pool,
        queues=tuple(sorted(frozenset().union(*observed or queues))),
        slots_per_pod=median_low(slots.values()),
        grace_seconds=min(graces),
        is_tapped=all(taps),
    )


def _with_beat(pool: Pool, pods: Sequence[SeenPod], now: float) -> Pool:
    runs = any(each.heartbeat.runs_scheduler and not each.is_stale(now) for each in pods)
    if runs == pool.runs_beat or not (runs or any(each.heartbeat.state is State.READY for each in pods)):
        return pool
    return replace(pool, runs_beat=runs)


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


def _with_longest(pool: Pool, seconds: float, now: float) -> Pool:
    if seconds > pool.longest_seconds or (seconds > 0 and now - pool.longest_at > POOL_MEMORY_SECONDS):
        return replace(pool, longest_seconds=seconds, longest_at=now)
    return pool


def _longest_ended(worker: Worker) -> float:
    """The longest task that a tapped worker has finished. One that still runs would be a moving target."""
    longest, reading = worker.reading.longest_seconds.value or 0, worker.reading
    if longest > worker.running_seconds:
        return math.ceil(longest)
    return math.ceil(max((each.duration_seconds or 0 for each in reading.finished.value or ()), default=0))
