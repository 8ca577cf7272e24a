"""Notices a backlog that waits beside free slots. Whatever holds it back, more pods would not start it."""

import math
from collections.abc import Sequence

from aggregator.brokers.samples import QueueSample
from aggregator.model.queue import Tasks
from aggregator.model.worker import FREE_SECONDS, Group
from aggregator.queues.moment import Moment

_FLAT_OUT_RATE = 25
"""A worker that starts this many tasks a second may be fetching as fast as it can, between tiny tasks."""
_LEAST_RATE = 0.01
"""One that is slow to refill its slots may be doing all that it can, as long as it starts any tasks."""
_HELD_SECONDS = 30.0
"""How long the verdict on a queue that starts tasks outlasts the free slots: two syncs of the HPA."""
_RATE_SECONDS = 10.0
"""The time over which those rates are smoothed."""


class Throttling:
    """Follows one queue's backlog, and the free slots of its workers."""

    def __init__(self, queue: str) -> None:
        self._queue = queue
        self._backlog_since = self._free_since = math.inf
        self._start_rate = 0.0
        self._seen_at = self._started_at = -math.inf
        """When this backlog was last seen to be throttled, and when one of its tasks last started."""

    def update(self, sample: QueueSample, tasks: Tasks, groups: Sequence[Group], moment: Moment) -> bool:
        """Take in one sample. Returns whether the queue is throttled."""
        ready, now = [each for each in groups if each.setup.is_ready], moment.now
        if tasks.waiting < 1 or self._within_reach(sample, tasks, ready) < 1:
            self._backlog_since = self._free_since = math.inf
            self._start_rate, self._seen_at = 0, -math.inf
            return False
        self._backlog_since = min(self._backlog_since, now)
        free = list(filter(_has_free_slots, ready))
        # A queue with no backlog leaves its workers time for this one, however many tasks it has.
        served = set[str]().union(*(each.setup.queues for each in free))
        started = sum(moment.started.get(queue, 0) for queue in (served & moment.backed_up) | {self._queue})
        self._start_rate = (
            self._start_rate * math.exp(-moment.seconds / _RATE_SECONDS) + started / _RATE_SECONDS
        )
        is_slow = any(each.setup.is_slow_to_refill and not each.setup.may_limit() for each in free)
        is_flat_out = self._start_rate >= (
            _LEAST_RATE if is_slow else _FLAT_OUT_RATE * sum(each.size for each in ready)
        )
        is_free = bool(free) and not is_flat_out and (sample.keeps_order or self._most_are_free(ready))
        self._free_since = min(self._free_since, now) if is_free else math.inf
        # No time is needed where the workers are known to hold some tasks back.
        if now - self._free_since >= (0 if all(each.setup.may_limit() for each in free) else FREE_SECONDS):
            self._seen_at = now
        self._started_at = now if moment.started.get(self._queue) else self._started_at
        if -math.inf < self._seen_at < now and not self._may_still_be(ready, moment, is_free=is_free):
            self._seen_at = -math.inf
        return self._seen_at > -math.inf

    def _may_still_be(self, ready: Sequence[Group], moment: Moment, *, is_free: bool) -> bool:
        """Whether other queues' tasks have only taken the free slots, and this one is held back as before."""
        own = moment.running.staying.get(self._queue, 0)
        running = sum(each.running or 0 for each in ready)
        is_paused = self._started_at < max(self._backlog_since, self._seen_at - _HELD_SECONDS)
        is_held = is_paused or any(each.of(self._queue).limited for each in ready)
        return (is_free or 2 * own < running) and (is_held or moment.now - self._seen_at < _HELD_SECONDS)

    def _within_reach(self, sample: QueueSample, tasks: Tasks, ready: Sequence[Group]) -> float:
        """The waiting tasks that a free slot could start: not those in the prefetch of full workers."""
        full = [each for each in ready if not _has_free_slots(each)]
        prefetched = sum(
            each.of(self._queue).reserved if each.setup.is_exact else each.size * each.setup.prefetch
            for each in full
        )
        return tasks.queued - sample.unpromoted + max(0, tasks.reserved - prefetched)

    def _most_are_free(self, ready: Sequence[Group]) -> bool:
        """Whether half of the workers have free slots.

        If any is known to be at work, only those count, since the others may be stuck.
        """
        workers = [(each, _has_free_slots(group)) for group in ready for each in group.workers]
        at_work = [
            (each, is_free)
            for each, is_free in workers
            if each.running or max(each.took_at or 0, each.started_at or 0) >= self._backlog_since
        ]
        free = [
            is_free and (each.running or 0) + each.slots_starting < each.setup.slots
            for each, is_free in at_work or workers
        ]
        return 2 * sum(free) >= len(free)


def _has_free_slots(group: Group) -> bool:
    setup = group.setup
    is_seen = setup.shows_free_slots or (setup.may_limit() and group.running is not None)
    return is_seen and not (group.is_full or setup.is_blocked)
