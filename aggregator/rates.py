"""How fast tasks are published to each queue and started from it, with no task events."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aggregator.broker import QueueSample
from aggregator.counting import Tasks
from aggregator.inflow import DEBT_SECONDS, Inflow
from aggregator.voices import Voice
from aggregator.workers import Worker
from heartbeat.models import BEAT_SECONDS, State
from heartbeat.readings import Tally

WINDOW_SECONDS = 30.0
_SHORTEST_WINDOW_SECONDS = 10.0
"""Workers report in steps of a heartbeat, which would dominate a shorter one."""
_SHORTEST_IDLE_WINDOW_SECONDS = 3.0
_PLACING_SECONDS = 10.0
_EVIDENCE_SECONDS = 30.0
_ENOUGH_EVIDENCE = 3
_SLIVER = 0.25


@dataclass(frozen=True, slots=True)
class Flow:
    started: float = 0
    """Since the last snapshot."""
    publish_rate: float | None = None
    deliver_rate: float | None = None
    debt_seconds: float = DEBT_SECONDS
    by_broker: bool = False
    """The rates are its own, and need nothing from the workers."""


@dataclass(slots=True)
class _Meter:
    inflow: Inflow = field(default_factory=Inflow)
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
        while now - self.totals[0][0] > WINDOW_SECONDS + 0.5:
            self.totals.popleft()
        seconds, published, started = (
            new - old for new, old in zip(self.totals[-1], self.totals[0], strict=True)
        )
        if seconds < (_SHORTEST_WINDOW_SECONDS if started else _SHORTEST_IDLE_WINDOW_SECONDS):
            return None, None
        # A sliver of a task, left by sharing, would make a ratio enormous.
        return (published >= _SLIVER) * published / seconds, (started >= _SLIVER) * started / seconds


def is_uncounted(worker: Worker) -> bool:
    """Only a tally or Celery's heartbeat says how many tasks a worker has started."""
    return worker.tallies is None and worker.voice is None and worker.state is State.READY


class RateMeters:
    def __init__(self) -> None:
        self._meters: dict[str, _Meter] = {}
        self._counted: dict[Voice, int] = {}
        self._tallied: dict[str, Mapping[str, Tally]] = {}
        self._updated_at = 0.0

    def reset(self) -> None:
        self._meters, self._counted, self._tallied = {}, {}, {}

    def update(
        self,
        samples: Mapping[str, QueueSample],
        counts: Mapping[str, Tasks],
        workers: Sequence[Worker],
        now: float,
    ) -> dict[str, Flow]:
        self._meters = {queue: self._meters.get(queue) or _Meter() for queue in samples}
        decay, self._updated_at = math.exp(-max(0, now - self._updated_at) / _EVIDENCE_SECONDS), now
        for queue, meter in self._meters.items():
            meter.evidence = meter.evidence * decay + samples[queue].delivered
            if (totals := samples[queue].totals) and totals.rates:
                meter.evidence = totals.rates.delivered * WINDOW_SECONDS
        started = self._starts(workers, now)
        placing = any(_is_being_placed(worker, now) for worker in workers)
        slowest = max((worker.voice.period for worker in workers if worker.voice), default=0)
        debt_seconds = DEBT_SECONDS + max(0, slowest - BEAT_SECONDS) + _PLACING_SECONDS * placing
        blind = {queue for worker in workers if is_uncounted(worker) for queue in worker.queues}
        flows = {}
        for queue, meter in self._meters.items():
            totals = samples[queue].totals
            patience = debt_seconds + (totals.lag_seconds if totals else 0)
            published = meter.inflow.update(
                now,
                stock=counts[queue].due + counts[queue].scheduled,
                started=started[queue],
                seen=samples[queue].published,
                debt_seconds=patience,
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
            if (voice := worker.voice) is None or worker.tallies is not None:
                continue
            if (before := self._counted.get(voice)) is None:
                is_new = voice.started_at is not None and now - voice.started_at < _PLACING_SECONDS
                before = 0 if is_new else voice.processed
            counted[voice] = count = before if _is_being_placed(worker, now) else voice.processed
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
                for queue, tally in tallies.items():
                    started[queue] += max(0, tally.started - before.get(queue, Tally()).started)
        self._tallied = tallied
        return started

    def _shares(self, queues: frozenset[str]) -> dict[str, float]:
        """By the evidence, unless a stray delivery or two is all that there is among many unseen ones."""
        meters = {queue: self._meters[queue] for queue in queues & self._meters.keys()}
        weights = {queue: meter.evidence if meter.evidence >= 0.5 else 0 for queue, meter in meters.items()}
        total, started = sum(weights.values()), sum(meter.started for meter in meters.values())
        if not total or total < min(_ENOUGH_EVIDENCE, started / 3):
            return dict.fromkeys(queues, 1 / max(1, len(queues)))
        return {queue: weight / total for queue, weight in weights.items()}


def _is_being_placed(worker: Worker, now: float) -> bool:
    """Its starts are kept back until its answer tells which queues they came from."""
    voice = worker.voice
    return bool(
        voice and now - voice.first_heard_at < _PLACING_SECONDS and not worker.reading.queues.observed
    )
