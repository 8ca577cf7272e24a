"""One queue and one slot, ordered by the aggregator's own predictor and rule."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate
from random import Random
from statistics import fmean

from aggregator.brokers.redis.window import WINDOW_MESSAGES
from aggregator.ordering.durations import Typical
from aggregator.ordering.fairness import arrange
from aggregator.ordering.predictor import Completion, Predictor
from headroom.simulation.jobs import MEDIAN_SECONDS, Job

_MEDIAN_PAYLOAD_BYTES = 300


class Policy(StrEnum):
    FIFO = "fifo"
    MEAN = "rolling mean"
    RANKER = "ranker"
    ORACLE = "oracle"


@dataclass(slots=True)
class Stay:
    job: Job
    number: int
    typical: Typical | None = None
    expected_seconds: float = 0.0
    left_at: float = 0.0
    ended_at: float = 0.0

    @property
    def seen_at(self) -> float:
        return self.job.at

    @property
    def completion_seconds(self) -> float:
        return self.ended_at - self.job.at


class OrderedQueue:
    def __init__(self, policy: Policy, lessons: Sequence[Job], *, overtake_seconds: float = 60) -> None:
        self._policy = policy
        self._overtake_seconds = overtake_seconds
        self._predictor = Predictor({})
        self._learn([Stay(job, number) for number, job in enumerate(lessons)], 0)

    def serve(self, jobs: Sequence[Job], *, prefetched: int = 0) -> list[Stay]:
        """In the order in which they end. The worker holds that many beside the one that it runs."""
        arrivals = deque(Stay(job, number) for number, job in enumerate(jobs))
        queued: list[Stay] = []
        held: deque[Stay] = deque()
        ended = []
        while arrivals or held:
            now = min(arrivals[0].seen_at if arrivals else math.inf, held[0].ended_at if held else math.inf)
            while arrivals and arrivals[0].seen_at == now:
                queued.append(stay := arrivals.popleft())
                stay.typical = self._predictor.durations.of(stay.job.name)
            if held and held[0].ended_at == now:
                ended.append(held.popleft())
                self._learn(ended[-1:], now)
            self._score(queued[:WINDOW_MESSAGES], now)
            # A worker with room takes a task before the aggregator has seen it.
            while queued and len(held) <= prefetched:
                stay = queued.pop(0)
                stay.left_at, stay.ended_at = now, (held[-1].ended_at if held else now) + stay.job.seconds
                held.append(stay)
            if self._policy is not Policy.FIFO:
                window = queued[:WINDOW_MESSAGES]
                queued[:WINDOW_MESSAGES] = arrange(window, overdue_until=now - self._overtake_seconds)
        return ended

    def _score(self, stays: Sequence[Stay], now: float) -> None:
        for stay, seconds in zip(
            stays, self._predictor.expect([each.job for each in stays], now), strict=True
        ):
            stay.expected_seconds = stay.job.seconds if self._policy is Policy.ORACLE else seconds

    def _learn(self, stays: Sequence[Stay], now: float) -> None:
        for job, typical in ((stay.job, stay.typical) for stay in stays):
            self._predictor.learn(
                Completion("", job.name, job.payload_bytes, job.retries, job.seconds, now, typical)
            )
        if self._policy is Policy.RANKER and self._predictor.wants_training:
            from aggregator.ordering.ranker import train

            self._predictor.ranker = train(self._predictor.begin_training())


def by_payload(random: Random) -> Job:
    """Draw a job whose name tells a little, and whose duration grows with its payload."""
    name, size = random.choice(["index", "report"]), random.lognormvariate(0, 1)
    seconds = MEDIAN_SECONDS[name] * size * random.lognormvariate(0, 0.3)
    return Job(name, seconds, math.ceil(_MEDIAN_PAYLOAD_BYTES * size))


def at_load(jobs: Sequence[Job], random: Random, load: float) -> list[Job]:
    """The jobs as Poisson arrivals that keep one slot busy for this share of the time."""
    rate = load / fmean(job.seconds for job in jobs)
    times = accumulate(random.expovariate(rate) for _ in jobs)
    return [job._replace(at=at) for job, at in zip(jobs, times, strict=True)]
