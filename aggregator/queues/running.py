"""Which queue each running task came from.

A worker that counts or lists its tasks says so. Of any other we know only how many tasks it runs and starts,
so where it serves several queues, each queue's share is an estimate.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from aggregator.model.fleet import Fleet
from aggregator.queues.late_acks import LateAcks
from aggregator.queues.names import OVERHEAD_SECONDS
from heartbeat.models import State

_MEMORY_TASKS = 200
"""A queue's durations are judged by about this many of its latest tasks."""


class SharedSlots:
    """Estimates whose tasks fill the slots that some queues share.

    A start adds to its queue. The tasks that end are put down to the queues whose tasks have been quickest.
    """

    def __init__(self, queues: Collection[str]) -> None:
        self.running = dict.fromkeys(queues, 0.0)
        self._busy_seconds = dict.fromkeys(queues, 1.0)
        self._ended = dict.fromkeys(queues, 1.0)

    @property
    def task_seconds(self) -> dict[str, float]:
        """Each queue's mean duration."""
        return {name: seconds / self._ended[name] for name, seconds in self._busy_seconds.items()}

    def update(
        self,
        running: float,
        started: Mapping[str, float],
        seconds: float,
        *,
        is_assumed: bool = False,
        seen: Mapping[str, float] | None = None,
    ) -> None:
        """Take in the tasks that run in all, and each queue's starts over these seconds.

        Tasks that are only assumed to run go to no queue, unless some queue has had starts.
        `seen` has each queue's running tasks, where the broker shows them.
        """
        for queue, count in self.running.items():
            self._busy_seconds[queue] += count * seconds
            self.running[queue] += started.get(queue, 0)
        for queue, count in (seen or {}).items():
            self._count_ends(queue, max(0, self.running[queue] - count))
            self.running[queue] = count
        # A queue may run out of tasks before it has had its share of the ends, which then go to the others.
        for _ in self.running:
            if (ended := sum(self.running.values()) - running) < 1e-6:
                break
            self._end(ended)
        if (unexplained := running - (known := sum(self.running.values()))) > 0 and (known or not is_assumed):
            for queue, count in self.running.items():
                self.running[queue] += unexplained * (count / known if known else 1 / len(self.running))

    def _end(self, tasks: float) -> None:
        rates = {name: self.running[name] / seconds for name, seconds in self.task_seconds.items()}
        share = tasks / sum(rates.values())
        for queue, rate in rates.items():
            self._count_ends(queue, min(self.running[queue], share * rate))

    def _count_ends(self, queue: str, ended: float) -> None:
        kept = _MEMORY_TASKS / max(_MEMORY_TASKS, self._ended[queue] + ended)
        self.running[queue] -= ended
        self._ended[queue] = kept * (self._ended[queue] + ended)
        self._busy_seconds[queue] = max(kept * self._busy_seconds[queue], OVERHEAD_SECONDS)


class RunningTasks:
    """Counts the fleet's running tasks by queue."""

    def __init__(self) -> None:
        self.staying: dict[str, float] = defaultdict(float)
        self.draining: dict[str, float] = defaultdict(float)
        self._shared: dict[frozenset[str], SharedSlots] = {}

    def update(
        self,
        fleet: Fleet,
        started: Mapping[str, float],
        seconds: float,
        late_acks: Mapping[frozenset[str], LateAcks],
    ) -> None:
        """Take in one sample, with each queue's starts since the last."""
        self.staying.clear()
        self.draining.clear()
        unnamed: dict[frozenset[str], list[tuple[dict[str, float], int]]] = defaultdict(list)
        listed = set[frozenset[str]]()
        for group in fleet.groups:
            sums = self.draining if group.setup.state is State.DRAINING else self.staying
            rest = group.running or 0
            for queue, counts in group.counts.items():
                sums[queue] += min(counts.running, rest)
                rest -= min(counts.running, rest)
            if group.setup.reading.lists_running.value:
                listed.add(group.setup.queues)
            if group.setup.queues and not group.setup.is_exact:
                unnamed[group.setup.queues].append((sums, rest))
        self._shared = {queues: self._shared.get(queues) or SharedSlots(queues) for queues in unnamed}
        for queues, parts in unnamed.items():
            whole = sum(count for _, count in parts)
            seen = (
                late_acks[queues].share_running(whole, self._shared[queues].task_seconds)
                if queues in late_acks
                else None
            )
            self._shared[queues].update(whole, started, seconds, is_assumed=queues in listed, seen=seen)
            for sums, count in parts if whole else ():
                for queue, running in self._shared[queues].running.items():
                    sums[queue] += running * count / whole
