"""Workloads of unlike tasks, for trying an order on."""

from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

MEDIAN_SECONDS = {"resize": 0.057, "notify": 0.23, "index": 0.81, "report": 1.65, "transcode": 3.22}
_SIGMA = 0.6


class Job(NamedTuple):
    """A task with a name, for trying an order on."""

    name: str
    seconds: float
    payload_bytes: int = 0
    retries: int = 0
    at: float = 0.0


Workload = Callable[[Random], Job]


def by_name(random: Random) -> Job:
    """Draw a job of Chronoq's demo workload, in which the name tells most of the duration."""
    name = random.choice(list(MEDIAN_SECONDS))
    return Job(name, MEDIAN_SECONDS[name] * random.lognormvariate(0, _SIGMA))


def draw(workload: Workload, random: Random, count: int) -> list[Job]:
    """Draw this many jobs."""
    return [workload(random) for _ in range(count)]


def sped_up(jobs: Sequence[Job], factor: float) -> list[Job]:
    """The jobs with all their times divided by a factor."""
    return [job._replace(seconds=job.seconds / factor, at=job.at / factor) for job in jobs]
