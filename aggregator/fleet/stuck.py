"""Finds the workers that are stuck: work waits, they have free slots or are frozen, and they start nothing.

The verdict restarts a worker, so one that has any other explanation passes.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from aggregator.brokers.samples import QueueSample, Samples
from aggregator.model.fleet import Fleet
from aggregator.model.queue import Queue
from aggregator.model.worker import Group, OwnHeartbeat, Setup, Worker
from heartbeat.models import State

MAX_STUCK_SHARE = 0.1
"""The share of a pool that may be stuck at once. When more look stuck, the cause is likely elsewhere."""
_MOVING_SECONDS = 30.0
"""A queue that has started a task within this time is still moving."""

Verdicts = dict[str, dict[str, str]]
"""By pod and report: why each stuck worker is."""


class StuckDetector:
    """Times how long each worker has ignored waiting work."""

    def __init__(self, *, patience_seconds: float) -> None:
        self._patience_seconds = patience_seconds
        self._suspected_since: dict[str, float] = {}
        self._restarting: set[str] = set()

    def reset(self) -> None:
        """Start every worker's time again, since a gap in our reading is no evidence against it."""
        self._suspected_since = {}

    def update(self, fleet: Fleet, samples: Samples, queues: Mapping[str, Queue], now: float) -> Verdicts:
        """The stuck workers. Only those of groups that have both work and room for it are looked at."""
        backed_up = {queue for queue, each in samples.items() if each.queued - each.unpromoted >= 1}
        # A late count says nothing by itself, and the last snapshot has it brought up to date.
        backed_up -= {
            name
            for name, each in queues.items()
            if name in backed_up and samples[name].queued_lag_seconds and each.tasks.queued < 1
        }
        throttled = {name: each for name, each in queues.items() if each.is_throttled}
        moving_since = now - min(_MOVING_SECONDS, self._patience_seconds)
        groups = [
            each
            for each in fleet.groups
            if self._patience_seconds and not _is_throttled(each.setup, throttled, moving_since)
        ]
        suspects = [
            each for group in groups for each in _ignoring_work(group, backed_up, fleet, samples, now)
        ]
        before, due_by = self._suspected_since, now - self._patience_seconds
        self._suspected_since = since = {
            each.key: max(before.get(each.key, now), each.took_at or 0) for each in suspects
        }
        # The broker may be late to show held tasks that would explain a worker's stillness.
        overdue = [
            worker
            for worker in suspects
            if since[worker.key] <= due_by
            and all(since[worker.key] <= due_by - each.lag_seconds for each in _samples_of(worker, samples))
        ]
        if not (overdue or self._restarting):
            return {}
        # A worker keeps its place through its restart, or a whole pool could be down at once.
        pods = (fleet.pods.get(each) for each in self._restarting - {each.pod_id for each in suspects})
        restarting = [pod for pod in pods if pod and pod.shape.state is not State.READY]
        self._restarting = {pod.id for pod in restarting}
        overdue.sort(key=lambda each: (each.setup.state is not State.STUCK, since[each.key], each.key))
        return self._judge(overdue, Counter(pod.shape.pool for pod in restarting), fleet, samples, now)

    def _judge(
        self,
        overdue: Sequence[Worker],
        taken: Counter[str | None],
        fleet: Fleet,
        samples: Samples,
        now: float,
    ) -> Verdicts:
        sizes, stuck = Counter[str | None](), Verdicts()
        for group in fleet.groups:
            sizes[group.setup.pool] += group.size
        for worker in overdue:
            pool = worker.setup.pool
            has_place = taken[pool] < max(1, int(MAX_STUCK_SHARE * sizes[pool]))
            if has_place and not _has_an_excuse(worker, fleet, samples, now):
                taken[pool] += 1
                self._restarting.add(worker.pod_id)
                how = "its processes are frozen" if worker.setup.is_frozen else "it has free slots"
                reason = f"{how}, and it has taken no waiting work for {self._patience_seconds:g} s"
                stuck.setdefault(worker.pod_id, {})[worker.report_id or ""] = reason
        return stuck


def _is_throttled(setup: Setup, throttled: Mapping[str, Queue], moving_since: float) -> bool:
    """Whether something outside a worker holds its queue back, as it does the other workers'.

    While a queue starts nothing at all, workers of a kind that may stop fetching could all have done so.
    """
    queues = [throttled[name] for name in throttled.keys() & setup.queues]
    is_moving = any(each.running or each.started_at > moving_since for each in queues)
    return bool(queues) and not setup.is_frozen and (is_moving or not setup.may_stop_fetching)


def _ignoring_work(
    group: Group, backed_up: set[str], fleet: Fleet, samples: Samples, now: float
) -> Iterable[Worker]:
    """A group's workers that have tasks queued for them, or hold due ones that they should have started."""
    setup, workers = group.setup, list[Worker]()
    has_room = setup.shows_free_slots and not (group.is_full or setup.is_blocked)
    if not (setup.has_sidecar and setup.polled_queues and (has_room or setup.is_frozen)):
        return ()
    if not backed_up.isdisjoint(setup.polled_queues):
        workers = list(group.workers)
    elif any(each.due for each in group.counts.values()):
        workers = [each for each in group.workers if each.due_since and (setup.is_frozen or not each.running)]
    elif setup.is_frozen and not setup.is_exact:
        workers = list(group.workers) * any(
            samples[each].held_due for each in setup.polled_queues & samples.keys()
        )
    if setup.state is State.DISCONNECTED:
        # After an outage, a worker can send its heartbeats again, and yet not poll its queues.
        workers = [each for each in workers if (heard := _heard(each, fleet)) and heard.is_fresh(now)]
    elif setup.state not in (State.READY, State.STUCK):
        return ()
    # A slot whose process is still starting is not free.
    return (
        each for each in workers if setup.is_frozen or (each.running or 0) + each.slots_starting < setup.slots
    )


def _heard(worker: Worker, fleet: Fleet) -> OwnHeartbeat | None:
    return fleet.heard.get(worker.node_pid) if worker.setup.is_heard else None


def _samples_of(worker: Worker, samples: Samples) -> list[QueueSample]:
    return [samples[queue] for queue in worker.setup.queues & samples.keys()]


def _has_an_excuse(worker: Worker, fleet: Fleet, samples: Samples, now: float) -> bool:
    """Whether a healthy worker could look like this. None could whose event loop has stopped."""
    setup = worker.setup
    heard = _heard(worker, fleet)
    sampled = _samples_of(worker, samples)
    is_silent = heard and heard.is_periodic and heard.is_silent(now) and setup.reads_while_full
    if setup.is_frozen or (is_silent and worker.running == 0):
        return False
    # It may have stopped fetching because it holds all the scheduled tasks that it is allowed.
    scheduled = (
        sum(each.scheduled for each in worker.counts)
        if setup.is_exact
        else sum(each.held_scheduled for each in sampled)
    )
    is_at_limit = setup.may_limit_scheduled and scheduled >= setup.usual_prefetch
    return is_at_limit or _held_back(worker, fleet, sampled) >= setup.slots - (worker.running or 0)


def _held_back(worker: Worker, fleet: Fleet, sampled: Sequence[QueueSample]) -> float:
    """How many tasks that it may not start yet, as under a rate limit, could be filling a worker's slots."""
    setup, hides_etas = worker.setup, not all(each.shows_messages for each in sampled)
    knows_limits = setup.reading.rate_limited.value is not None
    if setup.is_exact:
        if any(each.limited for each in worker.counts):
            return math.inf
        # With -O fast, due tasks may wait behind a long one.
        may_wait = not knows_limits or worker.running != 0
        return sum(each.due * may_wait + each.scheduled * hides_etas for each in worker.counts)
    held = round(sum(each.held_long for each in sampled))
    if not knows_limits or hides_etas or setup.may_limit(name for each in sampled for name in each.held):
        return held
    others = sum(each.size * each.setup.prefetch for each in fleet.groups_of(setup.queues) if each.is_full)
    return 0 if worker.running == 0 else held - others
