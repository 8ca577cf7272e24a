"""Divides a late-ack worker's tasks among its queues, by the messages that the broker holds for it.

A worker with no tap tells only its totals. But if it acks late, the broker shows every task that outlasts a
sample. The rest of those totals belongs to the queues whose tasks are too short to be seen.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from aggregator.brokers.samples import QueueSample, Samples
from aggregator.brokers.sightings import Sighting
from aggregator.model.fleet import Fleet
from aggregator.model.queue import RATE_WINDOW_SECONDS

_BRIEF = 0.5
"""A queue may have unseen tasks if it has this share of the highest `brevity` among the queues."""
_STRANDED_SAMPLES = 10
"""If more tasks are held than run, beside free slots, for this many samples, then some are stranded."""


@dataclass(slots=True)
class _Stranded:
    """The held tasks that no worker runs or is about to, such as those of a killed one."""

    samples: int = 0
    surplus: float = 0
    """The mean excess of the held tasks over the running ones."""
    fewest: dict[str, int] = field(default_factory=dict)
    """The least that each queue has had held in those samples."""

    def add(self, held: Mapping[str, int], surplus: float) -> None:
        self.samples += 1
        self.surplus += (surplus - self.surplus) / self.samples
        self.fewest = {name: min(count, self.fewest.get(name, count)) for name, count in held.items()}

    def of(self, queue: str) -> float:
        if self.samples < _STRANDED_SAMPLES:
            return 0
        return self.fewest[queue] * self.surplus / max(self.surplus, sum(self.fewest.values()))


@dataclass(slots=True)
class _Held:
    """One queue's held tasks."""

    count: float = 0
    just_taken: Collection[Sighting] = ()
    taken: float = 0
    seen_once: float = 0
    """With `taken`, a fading sum: the tasks that had gone again by the next sample."""
    unreported: float = 0
    """The tasks that were seen to be taken, and whose starts no worker has counted yet."""

    @property
    def brevity(self) -> float:
        """The share of its tasks that were seen only once. 1 if none was seen at all."""
        return self.seen_once / self.taken if self.taken else 1

    def add(self, sample: QueueSample, stranded: float, kept: float) -> None:
        self.taken = self.taken * kept + len(self.just_taken)
        self.seen_once = self.seen_once * kept + sum(each in self.just_taken for each in sample.released)
        self.count, self.just_taken = max(0, sample.held_due - stranded), set(sample.taken)
        self.unreported = max(self.unreported * kept, min(self.unreported, self.count)) + len(sample.taken)


class LateAcks:
    """Follows the held tasks of a set of queues whose workers all ack late and have no tap."""

    def __init__(self, queues: Collection[str]) -> None:
        self._held = {name: _Held() for name in queues}
        self._slots, self._stranded = 0, _Stranded()
        self.running: Mapping[str, float] = {}
        """Each queue's running tasks, as they were last shared out."""

    def update(self, samples: Samples, fleet: Fleet, seconds: float) -> None:
        """Take in one sample, and put the queues with the longest tasks first."""
        groups, held = fleet.groups_of(self._held), {name: samples[name].held_due for name in self._held}
        running = sum(each.running or 0 for each in groups)
        self._slots = sum(max(each.slots, each.running or 0) for each in groups)
        if (surplus := sum(held.values()) - running) < 1:
            self._stranded = _Stranded()
        elif running < self._slots:
            self._stranded.add(held, surplus)
        for name, each in self._held.items():
            each.add(samples[name], self._stranded.of(name), math.exp(-seconds / RATE_WINDOW_SECONDS))
        self._held = dict(sorted(self._held.items(), key=lambda item: item[1].brevity))

    @property
    def brief_queues(self) -> list[str]:
        """The queues whose tasks may come and go unseen."""
        least = _BRIEF * max(each.brevity for each in self._held.values())
        return [name for name, each in self._held.items() if each.brevity >= least]

    def claim_starts(self, starts: float) -> dict[str, float]:
        """Each queue's tasks that were seen, among so many that the workers have started."""
        started = {
            name: max(0, each.unreported - self._prefetched(name)) for name, each in self._held.items()
        }
        claimed = dict(_in_order(started, starts))
        for name, count in claimed.items():
            self._held[name].unreported -= count
        return claimed

    def share_running(self, running: float, task_seconds: Mapping[str, float]) -> Mapping[str, float]:
        """Each queue's part of so many running tasks."""
        if self._is_prefetching:
            self.running = self._by_work(running, task_seconds)
        else:
            self.running = self._as_held(running)
        return self.running

    def _as_held(self, running: float) -> dict[str, float]:
        """The running tasks while every held one runs. Any beyond those are the brief queues'."""
        shares = dict(_in_order({name: each.count for name, each in self._held.items()}, running))
        unseen, brief = running - sum(shares.values()), self.brief_queues
        return {name: count + unseen / len(brief) * (name in brief) for name, count in shares.items()}

    def _by_work(self, running: float, task_seconds: Mapping[str, float]) -> dict[str, float]:
        """The running tasks while some held ones wait, in proportion to the work that each queue has held."""
        counts = {name: each.count for name, each in self._held.items()}
        work = {name: counts[name] * task_seconds[name] for name in counts}
        for name in sorted(counts, key=lambda name: -task_seconds[name]):
            counts[name] = min(counts[name], running * work[name] / (sum(work.values()) or 1))
            running, work[name] = running - counts[name], 0
        return counts

    @property
    def _is_prefetching(self) -> bool:
        return sum(each.count for each in self._held.values()) > self._slots

    def _prefetched(self, queue: str) -> float:
        return max(0, self._held[queue].count - self.running.get(queue, 0)) * self._is_prefetching


def late_ack_queues(fleet: Fleet, samples: Samples) -> Iterator[frozenset[str]]:
    """The sets of queues that LateAcks can follow."""
    untapped = {each.setup.queues for each in fleet.groups if not each.setup.is_exact}
    for queues in untapped:
        if len(queues) > 1 and all(name in samples and samples[name].shows_messages for name in queues):
            setups = [each.setup for each in fleet.groups_of(queues) if each.setup.is_ready or each.running]
            are_alike = all(each.queues == queues and not each.is_exact for each in setups)
            if setups and are_alike and all(each.reading.running_are_held for each in setups):
                yield queues


def _in_order(wanted: Mapping[str, float], total: float) -> Iterator[tuple[str, float]]:
    """Give each queue what it wants, for as long as a total lasts."""
    for name, count in wanted.items():
        yield name, min(count, total)
        total -= min(count, total)
