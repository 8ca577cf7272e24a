"""Counts each task once, from what the broker has and what the workers say.

The broker names no owner for a held task. So of a queue's due held tasks, the running late-ack ones are
taken off first; the workers that could be sitting on some get up to their prefetch limits, as reserved;
and the rest are stranded, since more pods would not help them. A worker that counts its own tasks claims
just what it has, and beyond that only what has come since it last reported.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from msgspec.structs import replace

from aggregator.brokers.samples import QueueSample, Samples
from aggregator.model.fleet import Fleet
from aggregator.model.queue import Tasks
from aggregator.model.worker import DEFAULT_PREFETCH_MULTIPLIER, Group
from heartbeat.models import State

_NEW_WORKER_SECONDS = 10.0
"""For a new worker to be found, asked about itself, and seen to be full."""

Claims = dict[frozenset[str], float]
"""How many held tasks are spoken for, by the queues that they may have come from."""


class _FleetsClaims:
    """What the workers together could have of the held tasks."""

    def __init__(self, samples: Samples) -> None:
        self.running_late: Claims = defaultdict(float)
        self.room: Claims = defaultdict(float)
        self.room_lately: Claims = defaultdict(float)
        self.largest_prefetch: dict[str, int] = defaultdict(int)
        self._samples = samples

    def add(self, group: Group) -> None:
        setup = group.setup
        sampled = [self._samples[each] for each in group.setup.queues & self._samples.keys()]
        late = self._add_running(group, sampled)
        # A new worker takes tasks a moment before its sidecar can tell that it is ready.
        is_early = setup.state is State.STARTING and group.running != 0
        if not (setup.is_ready or is_early):
            return
        workers = min(group.size, group.running) if is_early and group.running else group.size
        room = max(0, workers * setup.prefetch * setup.prefetch_limits - late)
        for queue in setup.queues:
            self.largest_prefetch[queue] = max(setup.prefetch, self.largest_prefetch[queue])
        for queue, counts in group.counts.items():
            self.room[frozenset([queue])] += counts.reserved
            room -= counts.reserved
        is_offered = any(each.queued for each in sampled)
        if not setup.is_blocked and (
            is_offered or group.may_hold(name for each in sampled for name in each.held)
        ):
            (self.room_lately if setup.is_exact else self.room)[setup.queues] += max(0, room)

    def _add_running(self, group: Group, sampled: Sequence[QueueSample]) -> float:
        """Claim the running tasks that the broker also counts as held. An unknown ack mode is early."""
        setup, running = group.setup, group.running or 0
        if setup.is_exact:
            for queue, counts in group.counts.items():
                self.running_late[frozenset([queue])] += counts.unacknowledged
            return sum(each.unacknowledged for each in group.counts.values())
        late: float = running * setup.reading.running_are_held
        if setup.late_ack_tasks and not late:  # Its running tasks are taken to be like the held ones.
            held = sum(
                count for each in sampled for name, count in each.held.items() if name in setup.late_ack_tasks
            )
            late = held and min(held, running * held / sum(each.held_due for each in sampled))
        self.running_late[setup.queues] += late
        return late


def count_tasks(
    samples: Samples,
    fleet: Fleet,
    running_by_queue: Mapping[frozenset[str], Mapping[str, float]] = MappingProxyType({}),
) -> dict[str, Tasks]:
    """Sort each queue's tasks into queued, reserved, scheduled and stranded.

    `running_by_queue` tells, for some sets of queues that share late-ack workers, whose tasks those run.
    """
    # Only where something is held is there anything to share out.
    left = {queue: float(each.held_due) for queue, each in samples.items() if each.held or each.imminent}
    claims = _FleetsClaims(samples)
    for group in fleet.groups if left else ():
        if not (left.keys().isdisjoint(group.setup.queues) and left.keys().isdisjoint(group.counts)):
            claims.add(group)
    for queues, shares in running_by_queue.items():
        claims.running_late |= {frozenset([name]): count for name, count in shares.items()} | {queues: 0}
    running, reserved = _take(claims.running_late, left), _take(claims.room, left)
    lately = {queue: min(count, samples[queue].held_lately) for queue, count in left.items()}
    for queue, count in _take(claims.room_lately, lately).items():
        reserved[queue] += count
        left[queue] -= count
    counts = {}
    for queue, sample in samples.items():
        scheduled = sample.queued_scheduled + sample.held_scheduled
        prefetch = claims.largest_prefetch[queue]
        if queue not in left:
            counts[queue] = Tasks(sample.queued, scheduled=scheduled, expired=sample.queued_expired)
            continue
        # Only a live worker restores what is past the visibility timeout, so with none it is demand.
        expired = 0 if prefetch else min(sample.held_expired, left[queue])
        held_imminent = sum(each.tasks for each in sample.imminent if each.is_held)
        counts[queue] = Tasks(
            expired=sample.queued_expired,
            queued=sample.queued + expired,
            reserved=reserved[queue],
            scheduled=scheduled,
            # New pods cannot take what a worker already holds: enough to keep that worker, and no more.
            imminent=sum(each.tasks for each in sample.imminent if not each.is_held)
            + min(held_imminent, prefetch),
            stranded=left[queue] - expired,
            unacknowledged=reserved[queue] + running[queue],
        )
    return counts


def _take(claims: Claims, left: dict[str, float]) -> dict[str, float]:
    """Meet each claim from its queues in proportion, starting with the claims that have least choice."""
    taken: dict[str, float] = defaultdict(float)
    for queues in sorted(filter(claims.get, claims), key=lambda queues: (len(queues), sorted(queues))):
        sampled = queues & left.keys()
        available = sum(left[queue] for queue in sampled)
        share = min(1, claims[queues] / available) if available else 0
        for queue in sampled:
            taken[queue] += share * left[queue]
            left[queue] -= share * left[queue]
    return taken


@dataclass(slots=True)
class NewWorkersTasks:
    """Counts the tasks that new workers have fetched from one queue, until those workers are heard.

    The broker shows at once that a task has left the queue. That it still waits, in a new worker's prefetch,
    is known only seconds later. Meanwhile it would count as stranded, or not at all.
    """

    size: int = 0
    """The queue's consumers, or else its ready workers."""
    grown_at: float = -math.inf
    added: int = 0
    expected: float = 0
    """The tasks that would be waiting, if only reported starts had taken any."""
    missing_since: float | None = None

    def add_to(
        self,
        tasks: Tasks,
        sample: QueueSample,
        groups: Sequence[Group],
        *,
        started: float,
        is_starting: bool,
        now: float,
    ) -> Tasks:
        """The same tasks, with those that have gone missing in a scale-out counted as reserved."""
        lag, size = _NEW_WORKER_SECONDS + sample.lag_seconds, sample.consumers
        size = sum([each.size for each in groups if each.setup.is_ready]) if size is None else size
        if now - self.grown_at > lag:
            self.added = 0
        if size > self.size or is_starting:
            self.grown_at, self.added = now, self.added + max(0, size - self.size)
        self.expected = max(tasks.waiting, self.expected - started if now - self.grown_at <= lag else 0)
        missing = self.expected - tasks.waiting
        missing = missing and min(missing, self._room(tasks, sample, groups, size))
        self.size = size
        self.missing_since = (self.missing_since or now) if missing > 0 else None
        if self.missing_since and now - self.missing_since <= lag:
            reserved = tasks.reserved + missing
            stranded = max(0, tasks.stranded - missing)
            return replace(
                tasks, reserved=reserved, stranded=stranded, unacknowledged=tasks.unacknowledged + missing
            )
        if self.missing_since:
            self.expected = tasks.waiting
        return tasks

    def _room(self, tasks: Tasks, sample: QueueSample, groups: Sequence[Group], size: int) -> float:
        """The most tasks that workers may have, and not have told of."""
        if sample.shows_messages:
            return tasks.stranded - sample.held_for_eta
        setups = [each.setup for each in groups]
        is_known = size <= sum(each.size for each in groups) and all(each.is_exact for each in setups)
        prefetch = max((each.usual_prefetch for each in setups), default=DEFAULT_PREFETCH_MULTIPLIER**2)
        return 0 if is_known or any(each.is_blocked for each in setups) else self.added * prefetch
