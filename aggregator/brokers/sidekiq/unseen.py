"""Which queues the jobs that nobody saw have most likely come from.

A heartbeat lists nearly every long job, and hardly any short one. So the unseen jobs belong where the jobs
that were seen are short, and not where most were seen. Every job that waits in a backlog is seen, so a
backlog's jobs show only that their queue is in use, and not how many of its jobs go unseen.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from aggregator.brokers.sidekiq.processes import Running

_RECENT_SAMPLES = 33
"""The samples over which a job that left a list fades: about half a minute."""
_MANY_SAMPLES = 200
"""The samples over which a running job fades. It is longer, since a short job is rarely seen running."""
_LEAST_JOBS = 0.4
"""What is left of one job after 30 samples. A queue with less evidence may be idle."""
_LEAST_SIGHTINGS = 1.5
"""One short job in a heartbeat shows no stream of them, and may have been an idle pool's last."""
UNSEEN_WAIT_SECONDS = 2.0
"""A job that was never seen in its list waited less than this, unless that list could not be followed."""
_FORGOTTEN = 1e-4
"""A faded count below this is dropped."""
_LEAST_SECONDS = 0.005
"""No job is taken to be shorter, since the clocks of a producer and a worker differ by about this much."""

_Kind = tuple[str, str]
"""A queue, and a class of job."""


class UnseenJobs:
    """Weighs each queue by the jobs that it may lately have run unseen."""

    def __init__(self) -> None:
        self._left: dict[_Kind, float] = {}
        """The fading count of the jobs that were seen to leave a list."""
        self._running: dict[_Kind, tuple[float, float, float]] = {}
        """The means of the running jobs, of the sum of their ages, and of those that had not had to wait."""
        self._period_seconds = 1.0
        self._owed: dict[str, float] = defaultdict(float)
        """The fraction of a job that sharing has left to each queue."""

    def fade(self) -> None:
        """Let one sample pass."""
        recent, kept = 1 - 1 / _RECENT_SAMPLES, 1 - 1 / _MANY_SAMPLES
        self._left = {kind: recent * jobs for kind, jobs in self._left.items() if jobs > _FORGOTTEN}
        self._running = {
            kind: (kept * jobs, kept * ages, kept * prompt)
            for kind, (jobs, ages, prompt) in self._running.items()
            if jobs > _FORGOTTEN
        }

    def note_left(self, queue: str, name: str, waits: Iterable[float]) -> None:
        """Note jobs that have left a list, after so many seconds each."""
        prompt = sum(each <= UNSEEN_WAIT_SECONDS for each in waits)
        self._left[queue, name] = max(1, self._left.get((queue, name), 0) + prompt)

    def note_running(self, running: Iterable[Running], period_seconds: float) -> None:
        """Note the jobs in the latest heartbeats, which come this far apart."""
        self._period_seconds = period_seconds
        for each in running:
            jobs, ages, prompt = self._running.get(kind := (each.queue, each.job.name), (0, 0, 0))
            self._running[kind] = (
                jobs + 1 / _MANY_SAMPLES,
                ages + each.age_seconds / _MANY_SAMPLES,
                prompt + (each.waited_seconds <= UNSEEN_WAIT_SECONDS) / _MANY_SAMPLES,
            )

    def weights(self, queues: Collection[str], *, may_guess: bool) -> dict[str, float]:
        """The weight of each of these queues that may have had unseen jobs.

        Unless it may guess, a queue needs evidence of short jobs: its pool may be idle.
        """
        found: dict[str, float] = defaultdict(float)
        for kind in self._left.keys() | self._running.keys():
            running, ages, prompt = self._running.get(kind, (0, 0, 0))
            seconds = max(2 * ages / (running or 1), _LEAST_SECONDS)  # A running job is half done on average.
            is_a_stream = may_guess or running * _MANY_SAMPLES > self._period_seconds * _LEAST_SIGHTINGS
            jobs = self._left.get(kind, 0) + is_a_stream * _RECENT_SAMPLES * prompt / seconds
            found[kind[0]] += jobs * max(0, 1 - seconds / self._period_seconds)
        if not may_guess:
            return {queue: found[queue] for queue in queues if found[queue] > _LEAST_JOBS}
        possible = [queue for queue in queues if found.get(queue, 1)] or queues
        return {queue: found[queue] + 1 / len(possible) for queue in possible}

    def share(self, jobs: int, weights: dict[str, float]) -> dict[str, int]:
        """Share whole jobs among queues by their weights."""
        shares, total = {}, sum(weights.values())
        for queue, weight in weights.items() if jobs else ():
            whole, self._owed[queue] = divmod(self._owed[queue] + jobs * weight / total, 1)
            shares[queue] = int(whole)
        return {queue: count for queue, count in shares.items() if count}
