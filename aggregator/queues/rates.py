"""How fast tasks are published to each queue and started from it, with no task events."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from aggregator.brokers.samples import QueueSample
from aggregator.model.queue import RATE_WINDOW_SECONDS, REPORT_LAG_SECONDS, Flow, Tasks
from aggregator.model.worker import Worker
from aggregator.queues.arrivals import ArrivalCounter
from heartbeat.models import BEAT_SECONDS, State
from heartbeat.readings import Tally

_SHORTEST_WINDOW_SECONDS = 10.0
"""The least time for a rate. Workers report in steps of a heartbeat, which would dominate less."""
_SHORTEST_IDLE_WINDOW_SECONDS = 3.0
"""The least time for a rate while nothing starts, when heartbeats cause no steps."""
_PLACING_SECONDS = 10.0
"""How long a new worker may take to tell its queues: two attempts at inspection."""
_EVIDENCE_SECONDS = 30.0
"""Deliveries that the broker showed fade over this long, which is the rates' own window."""
_ENOUGH_EVIDENCE = 3
"""Fewer deliveries than this say nothing about how many more starts were shared."""
_SLIVER = 0.25
"""Less than this much of a task is a remainder of sharing, and counts as none."""
_JITTER_SECONDS = 0.5
"""Samples come a little early or late, and the window should not lose one over that."""
_LEAST_EVIDENCE = 0.5
"""Less than half a delivery is what decay has left of a queue that has gone quiet."""


_NO_TASKS = Tally()


@dataclass(slots=True)
class _Meter:
    arrivals: ArrivalCounter = field(default_factory=ArrivalCounter)
    totals: deque[tuple[float, float, float]] = field(default_factory=deque)
    """The time, and the tasks published and started by then."""
    evidence: float = 0
    """Recent deliveries that the broker showed, by which a worker's starts are shared among its queues."""

    @property
    def started(self) -> float:
        return self.totals[-1][2] - self.totals[0][2] if self.totals else 0

    def add(self, now: float, published: float, started: float) -> tuple[float | None, float | None]:
        _, all_published, all_started = self.totals[-1] if self.totals else (now, 0.0, 0.0)
        self.totals.append((now, all_published + published, all_started + started))
        while now - self.totals[0][0] > RATE_WINDOW_SECONDS + _JITTER_SECONDS:
            self.totals.popleft()
        seconds, published, started = (
            new - old for new, old in zip(self.totals[-1], self.totals[0], strict=True)
        )
        if seconds < (_SHORTEST_WINDOW_SECONDS if started else _SHORTEST_IDLE_WINDOW_SECONDS):
            return None, None
        # A sliver of a task, left by sharing, would make a ratio enormous.
        return (published >= _SLIVER) * published / seconds, (started >= _SLIVER) * started / seconds


def is_uncounted(worker: Worker) -> bool:
    """Whether a ready worker has neither a tally nor its own heartbeat to tell how many tasks it starts."""
    return worker.tallies is None and worker.own_heartbeat is None and worker.state is State.READY


class RateMeters:
    """Measures the publish rate and the start rate of every queue."""

    def __init__(self) -> None:
        self._meters: dict[str, _Meter] = {}
        self._counted: dict[Hashable, int] = {}
        self._tallied: dict[str, Mapping[str, Tally]] = {}
        self._updated_at = 0.0

    def update(
        self,
        samples: Mapping[str, QueueSample],
        counts: Mapping[str, Tasks],
        workers: Sequence[Worker],
        now: float,
    ) -> dict[str, Flow]:
        """Each queue's flow since the last snapshot."""
        self._meters = {
            # A queue that could not be read looks empty, so its tasks would later seem to arrive.
            queue: self._meters[queue] if queue in self._meters and not sample.doubt else _Meter()
            for queue, sample in samples.items()
        }
        decay, self._updated_at = math.exp(-max(0, now - self._updated_at) / _EVIDENCE_SECONDS), now
        for queue, meter in self._meters.items():
            meter.evidence = meter.evidence * decay + samples[queue].delivered
            if (totals := samples[queue].totals) and totals.rates:
                meter.evidence = totals.rates.delivered * RATE_WINDOW_SECONDS
        started = self._starts(workers, now)
        untapped = [worker for worker in workers if worker.tallies is None]
        placing = any(_is_being_placed(worker, now) for worker in untapped)
        slowest = max((worker.own_heartbeat.period for worker in untapped if worker.own_heartbeat), default=0)
        lag_seconds = REPORT_LAG_SECONDS + max(0, slowest - BEAT_SECONDS) + _PLACING_SECONDS * placing
        blind = {queue for worker in untapped if is_uncounted(worker) for queue in worker.queues}
        flows = {}
        for queue, meter in self._meters.items():
            totals = samples[queue].totals
            started[queue] += samples[queue].started
            patience = lag_seconds + (totals.lag_seconds if totals else 0)
            published = (
                0
                if samples[queue].doubt
                else meter.arrivals.update(
                    now,
                    stock=counts[queue].due + counts[queue].scheduled,
                    started=started[queue],
                    seen=samples[queue].published,
                    lag_seconds=patience,
                )
            )
            if queue in blind:
                meter.totals.clear()
            measured, told = meter.add(now, published, started[queue]), totals and totals.rates
            flows[queue] = Flow(started[queue], *(told or measured), patience, by_broker=bool(told))
        return flows

    def _starts(self, workers: Sequence[Worker], now: float) -> dict[str, float]:
        started, counted = self._tallied_starts(workers), {}
        by_queues: dict[frozenset[str], int] = defaultdict(int)
        for worker in workers:
            if (heard := worker.own_heartbeat) is None or worker.tallies is not None:
                continue
            run: Hashable = heard.node, heard.pid, heard.first_heard_at
            is_new = heard.started_at is not None and now - heard.started_at < _PLACING_SECONDS
            before = self._counted.get(run, 0 if is_new else heard.started)
            counted[run] = count = before if _is_being_placed(worker, now) else heard.started
            if count > before:
                by_queues[worker.queues] += count - before
        for queues, count in by_queues.items():
            for queue, share in self._shares(queues).items():
                started[queue] += count * share
        self._counted = counted
        return started

    def _tallied_starts(self, workers: Sequence[Worker]) -> dict[str, float]:
        started: dict[str, float] = defaultdict(float)
        tallied = {}
        for worker in workers:
            if worker.report and (worker.tallies is not None or worker.state is State.STARTING):
                tallied[worker.key] = tallies = worker.tallies or {}
                is_new = worker.report.age_seconds < _PLACING_SECONDS
                before = self._tallied.get(worker.key, {} if is_new else tallies)
                for queue, tally in tallies.items() if before is not tallies else ():
                    started[queue] += max(0, tally.started - before.get(queue, _NO_TASKS).started)
        self._tallied = tallied
        return started

    def _shares(self, queues: frozenset[str]) -> dict[str, float]:
        """How to share a worker's starts among its queues: by the deliveries that the broker showed, or
        evenly.
        """
        meters = {queue: self._meters[queue] for queue in queues & self._meters.keys()}
        weights = {
            queue: meter.evidence if meter.evidence >= _LEAST_EVIDENCE else 0
            for queue, meter in meters.items()
        }
        total, started = sum(weights.values()), sum(meter.started for meter in meters.values())
        if not total or total < min(_ENOUGH_EVIDENCE, started / _ENOUGH_EVIDENCE):
            return dict.fromkeys(queues, 1 / max(1, len(queues)))
        return {queue: weight / total for queue, weight in weights.items()}


def _is_being_placed(worker: Worker, now: float) -> bool:
    """Whether its queues are about to be learned. Its starts are kept back until then."""
    heard = worker.own_heartbeat
    return bool(
        heard and now - heard.first_heard_at < _PLACING_SECONDS and not worker.reading.queues.observed
    )
