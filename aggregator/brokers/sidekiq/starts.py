"""Counts the jobs that start from each queue, each once, though Sidekiq counts none by queue.

A job is seen to leave its list, or is found in a work hash. One that went straight to an idle thread and was
short shows only in the counters of finished jobs, as more than the other two explain.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence

from aggregator.brokers.sidekiq.counters import ANY, Finished
from aggregator.brokers.sidekiq.job_list import Waiting
from aggregator.brokers.sidekiq.processes import Running
from aggregator.brokers.sidekiq.unseen import UNSEEN_WAIT_SECONDS, UnseenJobs
from heartbeat.activity import OTHER, Row, Start

_COUNTED_SECONDS = 30.0
"""A job that has started is in its process's work hash or in the counters within three heartbeats."""
_MOST_CLASSES = 10_000


class Starts:
    """Turns what is seen of jobs into rows of activity."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._counted: dict[str, float] = {}
        """By jid: when each job that has been counted was last seen."""
        self.left_at: dict[str, float] = {}
        """By jid: when each counted job was last seen to have left a list."""
        self._unfinished: Counter[str] = Counter()
        """By class: the starts that the counters have yet to show as finished."""
        self._recent: deque[tuple[float, Counter[str]]] = deque()
        """For each recent sample, by class: the jobs that started, or that left the work hashes."""
        self._running: Counter[str] = Counter()
        self._queue_of: dict[str, str] = {}
        self._unseen = UnseenJobs()
        self.guessed: Counter[str] = Counter()
        """By queue: this sample's starts that may have been another queue's."""
        self.unplaced_at = -math.inf
        """When jobs last finished that no queue could be given."""
        self._unread_at: dict[str, float] = {}
        self._began_at: float | None = None

    def begin(self, now: float) -> None:
        """Begin the rows of one sample."""
        self.rows, self._began_at = [], self._began_at or now
        while self._recent and abs(now - self._recent[0][0]) > _COUNTED_SECONDS:
            self._recent.popleft()
        self._recent.append((now, Counter()))
        self._counted = {jid: at for jid, at in self._counted.items() if abs(now - at) < _COUNTED_SECONDS}
        self.left_at = {jid: at for jid, at in self.left_at.items() if jid in self._counted}
        self.guessed = Counter()
        self._unseen.fade()

    def add_left(self, queue: str, jobs: Sequence[Waiting], unread: int, *, at: float, now: float) -> None:
        """Count the jobs that left a list at about this time. Unread ones are taken to be like the last."""
        by_name: dict[str, list[Start]] = defaultdict(list)
        for job in jobs:
            self._counted[job.jid] = self.left_at[job.jid] = now
            by_name[job.name].append((now - at, max(0, at - job.since), "", False))
        for name, starts in by_name.items():
            self._add(queue, name, len(starts), starts)
            self._unseen.note_left(queue, name, (wait for _, wait, *_ in starts))
        if unread:
            self._unread_at[queue] = now
            self._add(
                queue, ANY, unread, [(now - at, max(0, at - jobs[-1].since), "", False)] if jobs else []
            )

    def add_own(self, jobs: Iterable[tuple[str, str]]) -> None:
        """Note jobs that pods have run for themselves, by queue and class. No other queue gets them."""
        for queue, name in jobs:
            self._unfinished[name] += 1
            self._recent[-1][1][name] += 1
            self._learn(name, queue)

    def add_running(self, running: Sequence[Running], now: float, *, period_seconds: float) -> None:
        """Count the running jobs that were not seen to leave a list. Heartbeats come this far apart."""
        self._unseen.note_running(running, period_seconds)
        for job, queue, started_at, waited, _ in running:
            is_new = job.jid not in self._counted and now - self._unread_at.get(queue, 0) > _COUNTED_SECONDS
            self._counted[job.jid] = now
            if is_new and started_at >= (self._began_at or now):
                self._add(
                    queue,
                    job.name,
                    1,
                    [(now - started_at, waited if waited > UNSEEN_WAIT_SECONDS else 0, "", False)],
                )
            elif is_new:
                self._unfinished[job.name] += 1
                self._learn(job.name, queue)

    def add_finished(
        self,
        finished: Mapping[str, Finished],
        running: Counter[str],
        queues: Collection[str],
        *,
        may_guess: bool,
    ) -> None:
        """Count the finished jobs that no start explains, on whichever of these queues is likeliest."""
        likely = self._unseen.weights(queues, may_guess=may_guess) if finished else {}
        for name, each in finished.items():
            unseen = each.jobs
            for source in list(self._unfinished) if name == ANY else (name, ANY):
                explained = min(unseen, max(0, self._unfinished[source] - running[source]))
                self._unfinished[source] -= explained
                unseen -= explained
            weights = {self._queue_of[name]: 1.0} if name in self._queue_of else likely
            if unseen and not weights:
                self.unplaced_at = self._recent[-1][0]
            for queue, count in self._unseen.share(unseen, weights).items():
                self.rows.append((queue, name or OTHER, count, [(0, 0, "", False)], {}, 0, {}))
                self.guessed[queue] += count * (name not in self._queue_of)
            if name != ANY and weights:
                queue = max(weights, key=weights.__getitem__)
                outcomes = {"succeeded": each.jobs - each.failures, "failed": each.failures}
                self.rows.append((queue, name, 0, [], outcomes, each.seconds, each.durations))
        # A job leaves its work hash a few samples before the counters show it.
        self._recent[-1][1].update(self._running - running)
        self._running = running
        # A job that was killed or deleted is never counted as finished.
        self._unfinished &= (
            sum((counts for _, counts in self._recent), running) if finished else self._unfinished
        )

    def _add(self, queue: str, name: str, count: int, starts: list[Start]) -> None:
        self.rows.append((queue, name or OTHER, count, starts, {}, 0, {}))
        self._unfinished[name] += count
        self._recent[-1][1][name] += count
        self._learn(name, queue)

    def _learn(self, name: str, queue: str) -> None:
        if name != ANY and (name in self._queue_of or len(self._queue_of) < _MOST_CLASSES):
            self._queue_of[name] = queue
