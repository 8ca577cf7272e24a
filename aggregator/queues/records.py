"""Every queue's record. Each sample is shared out among them, and every few seconds their slices are sealed.

Every replica keeps them, so that one which takes over the lease has the slices that the last did not store.
"""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from heapq import nsmallest
from types import MappingProxyType
from typing import NamedTuple

from aggregator.brokers.samples import Samples
from aggregator.brokers.sightings import Sighting
from aggregator.fleet.activity import Done
from aggregator.model.fleet import Fleet
from aggregator.model.history import RecentWaits
from aggregator.model.queue import Durations, Queue
from aggregator.model.worker import REPORT_LAG_SECONDS
from aggregator.queues.counting import count_tasks
from aggregator.queues.late_acks import LateAcks, late_ack_queues
from aggregator.queues.moment import Moment
from aggregator.queues.names import TaskNames
from aggregator.queues.periods import Period
from aggregator.queues.rates import shares_of
from aggregator.queues.record import QueueRecord
from aggregator.queues.running import RunningTasks
from aggregator.queues.waits import QueueWaits
from heartbeat.models import State

SLICE_SECONDS = 5
"""Longer slices would be cheaper to store, but the measured wait and the loss in a crash lag by one."""
MAX_METERED_QUEUES = 500
"""Queues with a measured wait and a history. Those that triggers name come first."""
_SLICES_KEPT = 6
"""Enough for a change of lease holder, or a short outage of Redis."""
_LONGEST_SAMPLE_SECONDS = 5.0
"""A longer time between two samples was not observed."""


class Sample(NamedTuple):
    """One sample of the fleet and the broker."""

    now: float
    """When the broker was read."""
    fleet_read_at: float
    fleet: Fleet
    done: Done
    queues: Samples
    is_warm: bool = True
    named: Collection[str] = ()
    """The queues that triggers name."""
    served: Collection[str] = ()
    """The queues that workers or pools are known to consume."""
    sightings: Mapping[str, Sighting] = MappingProxyType({})
    stored_waits: Mapping[str, RecentWaits] = MappingProxyType({})
    deafness: str | None = None
    """Why the workers' own heartbeats cannot be heard, while they cannot."""


class QueueRecords:
    """Makes the snapshot's queues, and the history's slices."""

    def __init__(self) -> None:
        self.sealed: deque[Mapping[str, Period]] = deque(maxlen=_SLICES_KEPT)
        """The latest slices, oldest first. Nothing changes them any more."""
        self.backlogs: Mapping[str, tuple[tuple[float, float], ...]] = {}
        self.durations: Mapping[tuple[str, str], Durations] = MappingProxyType({})
        """By queue and name, as of the last slice."""
        self._records: dict[str, QueueRecord] = {}
        self._names, self._running = TaskNames(), RunningTasks()
        self._late_acks: dict[frozenset[str], LateAcks] = {}
        self._bare_queues: set[str] = set()
        """The queues that had a worker with no sidecar when we last could listen."""
        self._began_at = self._updated_at = math.inf
        self._start = 0

    def update(self, seen: Sample) -> dict[str, Queue]:
        """Take in one sample, and return each queue's tasks, rates, waits and doubts."""
        start = int(seen.fleet_read_at // SLICE_SECONDS * SLICE_SECONDS)
        if not 0 <= start - self._start <= SLICE_SECONDS:
            self._seal(start, seen.now)
        self._choose_records(seen)
        moment, heard = self._moment_of(seen), self._queues_that_are_heard(seen)
        for name, sample in seen.queues.items():
            if sample.queued_lag_seconds:
                self._records[name].bring_up_to_date(sample, seen.fleet, moment)
        counts = count_tasks(
            seen.queues, seen.fleet, {queues: each.running for queues, each in self._late_acks.items()}
        )
        queues = {
            name: record.update(
                seen.queues[name],
                counts[name],
                seen.fleet,
                moment,
                is_served=name in seen.served,
                doubt=None if name in heard else seen.deafness,
            )
            for name, record in self._records.items()
        }
        # Rows go in the slice in which they reached Redis, on every replica alike.
        self._add_rows(seen, until=self._start + SLICE_SECONDS)
        if start != self._start:
            self._seal(start, seen.now)
        self._add_rows(seen, until=math.inf)
        return queues

    def _moment_of(self, seen: Sample) -> Moment:
        now, fleet = seen.now, seen.fleet
        seconds = max(0, now - self._updated_at)
        self._began_at = min(self._began_at, now)
        self._updated_at = now
        self._follow_late_acks(seen, seconds)
        self._running.update(fleet, started := self._share_starts(seen, seconds), seconds, self._late_acks)
        return Moment(
            now,
            seconds,
            observed_seconds=seconds if seconds < _LONGEST_SAMPLE_SECONDS else 0,
            is_warm=seen.is_warm,
            is_starting=any(each.state is State.STARTING and each.is_present for each in fleet.shapes),
            lag_seconds=max([each.setup.lag_seconds for each in fleet.groups], default=REPORT_LAG_SECONDS),
            durations=self.durations,
            started=started,
            running=self._running,
            backed_up={name for name, each in seen.queues.items() if each.queued >= 1},
        )

    def _choose_records(self, seen: Sample) -> None:
        """Keep a record of each sampled queue, and measure the waits of as many as the limit allows."""
        if self._records.keys() == seen.queues.keys() and len(self._records) <= MAX_METERED_QUEUES:
            return
        self._records = {name: self._records.get(name) or QueueRecord(name) for name in seen.queues}
        metered = set(
            nsmallest(MAX_METERED_QUEUES, self._records, key=lambda name: (name not in seen.named, name))
        )
        for name, record in self._records.items():
            if name not in metered:
                record.waits = None
            elif not record.waits:
                record.waits = QueueWaits(seen.now, seen.stored_waits.get(name))
                record.period = self._new_slice()

    def _follow_late_acks(self, seen: Sample, seconds: float) -> None:
        found = late_ack_queues(seen.fleet, seen.queues)
        self._late_acks = {queues: self._late_acks.get(queues) or LateAcks(queues) for queues in found}
        for each in self._late_acks.values():
            each.update(seen.queues, seen.fleet, seconds)

    def _share_starts(self, seen: Sample, seconds: float) -> dict[str, float]:
        """Each queue's starts. Those that a worker counts for several queues together are shared out."""
        started: dict[str, float] = defaultdict(float)
        shared = {}
        for queues, count in seen.done.starts.items():
            if len(queues) == 1:
                started[min(queues)] += count
            else:
                shared[queues] = count
        for name, record in self._records.items():
            record.rates.note_deliveries(seen.queues[name], started.get(name, 0), seconds)
        for queues, count in shared.items():
            rest: float = count
            unseen: Collection[str] = queues
            if late_acks := self._late_acks.get(frozenset(queues)):
                for name, starts in late_acks.claim_starts(count).items():
                    started[name] += starts
                    rest -= starts
                unseen = late_acks.brief_queues
            meters = {name: self._records[name].rates for name in unseen if name in self._records}
            for name, share in shares_of(unseen, meters, rest).items():
                started[name] += rest * share
        return started

    def _queues_that_are_heard(self, seen: Sample) -> Collection[str]:
        """While we cannot listen, only a queue whose workers all had sidecars is known."""
        setups = [each.setup for each in seen.fleet.groups]
        if not seen.deafness:
            self._bare_queues = {queue for each in setups if not each.has_sidecar for queue in each.queues}
            return ()
        return {queue for each in setups for queue in each.queues} - self._bare_queues

    def _add_rows(self, seen: Sample, *, until: float) -> None:
        """Move out of a sample the rows that were heard before a time. Each is freed as it is added."""
        batches = seen.done.rows
        for _ in range(len(batches)):
            if (batch := batches.popleft()).heard_at >= until:
                batches.append(batch)
                continue
            # Those from before our start are in the history, if anyone was there to store them.
            if batch.at < self._began_at:
                continue
            for row in batch.rows:
                if record := self._records.get(row[0]):
                    record.add_row(row, batch.at, self._names, seen.sightings)
            for used in batch.usage:
                if record := self._records.get(used[0]):
                    record.add_usage(used)

    def _seal(self, start: int, now: float) -> None:
        self._start = start
        self.backlogs = {name: each.waits.backlog for name, each in self._records.items() if each.waits}
        metered = {name: each for name, each in self._records.items() if each.waits}
        if slices := {name: each.seal(self._names, self._new_slice()) for name, each in metered.items()}:
            self.sealed.append(slices)
        self.durations = MappingProxyType(self._names.durations.copy())
        self._names.expire(now)

    def _new_slice(self) -> Period:
        return Period(self._start, self._start + SLICE_SECONDS, arrivals={0: 0})
