"""Which queue each running task came from.

A worker that counts or lists its tasks says so. Of any other we know only how many tasks it runs and starts,
so where it serves several queues, each queue's share is an estimate.
"""

from collections import defaultdict
from collections.abc import Mapping

from aggregator.model.fleet import Fleet
from aggregator.queues.late_acks import LateAcks
from aggregator.queues.shared_slots import SharedSlots
from heartbeat.models import State


class RunningTasks:
    """Counts the fleet's running tasks by queue."""

    def __init__(self) -> None:
        self.staying: dict[str, float] = defaultdict(float)
        self.draining: dict[str, float] = defaultdict(float)
        self.guessed: set[str] = set()
        """The queues that share ready workers, and whose tasks can come and go unseen."""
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
        self.guessed.clear()
        unnamed: dict[frozenset[str], list[tuple[dict[str, float], int]]] = defaultdict(list)
        listed = set[frozenset[str]]()
        for group in fleet.groups:
            sums = self.draining if group.setup.state is State.DRAINING else self.staying
            rest = group.running or 0
            for queue, counts in group.counts.items():
                sums[queue] += min(counts.running, rest)
                rest -= min(counts.running, rest)
            if not (queues := group.setup.queues) or group.setup.is_exact:
                continue
            if group.setup.reading.lists_running.value:
                listed.add(queues)
            elif len(queues) == 1:
                sums[min(queues)] += rest
                continue
            elif group.setup.is_ready:
                self.guessed.update(late_acks[queues].brief_queues if queues in late_acks else queues)
            unnamed[queues].append((sums, rest))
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
