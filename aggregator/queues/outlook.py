"""What a queue's scheduled tasks mean for its size: how much work they are, and whether a new pod can help.

A worker takes a task with an ETA at once, however full it is. Unless it hands tasks back, no other can help.
"""

import math
from collections.abc import Mapping, Sequence

from aggregator.brokers.samples import Imminent, QueueSample
from aggregator.model.queue import Durations, Outlook, Tasks
from aggregator.model.worker import Worker
from heartbeat.models import State

_MEMORY_SECONDS = 15.0
"""Over which the turnover of scheduled tasks and the busy slots are averaged."""
_ENOUGH_RETIRED = 5.0
"""Fewer scheduled tasks of one name say nothing about how long they take."""
_LEAST_SECONDS = 0.005
"""What a worker spends on any task, though it is never seen running."""
_SHORTEST_NOTICE_SECONDS = 1.0
"""One sample: a task with a shorter countdown is seen only some of the time."""


class Outlooks:
    """Follows how fast scheduled tasks are got through, for when nothing tells their durations."""

    def __init__(self) -> None:
        self._turnover: dict[str, tuple[float, dict[str, float]]] = {}
        """By queue, as fading sums: the seconds that its slots were busy, and the tasks retired by name."""
        self._updated_at = math.inf

    def update(
        self,
        samples: Mapping[str, QueueSample],
        counts: Mapping[str, Tasks],
        serving: Mapping[str, Sequence[Worker]],
        durations: Mapping[tuple[str, str], Durations],
        now: float,
    ) -> dict[str, Outlook]:
        """The outlook of each queue that has one."""
        seconds, self._updated_at = max(0, now - self._updated_at), now
        before, self._turnover, outlooks = self._turnover, {}, {}
        for queue, sample in samples.items():
            if not (
                sample.imminent
                or sample.retired
                or sample.held_for_eta
                or counts[queue].stranded
                or queue in before
            ):
                continue
            ready = [each for each in serving.get(queue, ()) if each.state is State.READY]
            self._follow(queue, before.get(queue, (0, {})), sample, ready, seconds)
            hands_back = bool(ready) and all(each.reading.hands_back.value for each in ready)
            hoarded = 0 if hands_back else max(sample.held_for_eta, counts[queue].stranded)
            outlook = Outlook(hoarded=min(hoarded, counts[queue].reserved + counts[queue].stranded))
            most_held = counts[queue].imminent - sum(
                each.tasks for each in sample.imminent if not each.is_held
            )
            parts = [(each, self._seconds_of(queue, each.name, durations)) for each in sample.imminent]
            held_load = sum(_load(each, took) for each, took in parts if each.is_held)
            for each, took in parts:
                if hands_back or not each.is_held:
                    outlook += Outlook(
                        _load(each, took), each.tasks * (took or 0), each.tasks * (took is None)
                    )
            outlooks[queue] = outlook + Outlook(
                load=min(held_load, most_held) if held_load and not hands_back else 0
            )
        return outlooks

    def _follow(
        self,
        queue: str,
        before: tuple[float, dict[str, float]],
        sample: QueueSample,
        ready: Sequence[Worker],
        seconds: float,
    ) -> None:
        decay, names = math.exp(-seconds / _MEMORY_SECONDS), before[1].keys() | sample.retired.keys()
        sums = ((name, decay * before[1].get(name, 0) + sample.retired[name]) for name in names)
        if retired := {name: count for name, count in sums if count >= 1 / _ENOUGH_RETIRED}:
            busy = sum(each.slots if each.running is None else each.running for each in ready)
            self._turnover[queue] = decay * before[0] + busy * seconds, retired

    def _seconds_of(
        self, queue: str, name: str, durations: Mapping[tuple[str, str], Durations]
    ) -> float | None:
        """How long a task of this name takes: as measured, or at most all the busy time over their count."""
        if known := durations.get((queue, name)):
            return max(known.mean_seconds, _LEAST_SECONDS)
        busy_seconds, retired = self._turnover.get(queue, (0, {}))
        count = retired.get(name, 0)
        return max(busy_seconds / count, _LEAST_SECONDS) if count >= _ENOUGH_RETIRED else None


def _load(imminent: Imminent, seconds: float | None) -> float:
    """The slots that these tasks stand for: their work, over the time for which they are counted."""
    notice = max(imminent.notice_seconds, _SHORTEST_NOTICE_SECONDS)
    return imminent.tasks * (1 if seconds is None else min(1, seconds / notice))
