"""What the workers have done since the last sample: the starts, the durations and the successes."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from typing import NamedTuple

from msgspec.structs import replace

from aggregator.fleet.reports import SeenPod
from aggregator.model.account import Success
from aggregator.model.pod import Pod
from aggregator.model.worker import PLACING_SECONDS, OwnHeartbeat, RunningTask, Setup, Worker
from heartbeat.activity import ROWS, Row
from heartbeat.histogram import bucket_of
from heartbeat.models import WorkerReport
from heartbeat.readings import Record
from heartbeat.usage import USAGE_ROWS, UsageRow

_SUCCESSES_KEPT = 20_000
"""For each reader: a few seconds of the largest fleet's."""
_ROUNDING_SECONDS = 0.01
"""A heartbeat gives ages to this much."""


class Rows(Record, frozen=True):
    """Tasks that have started and ended, by queue and name."""

    rows: Sequence[Row]
    at: float
    """The time to which the ages in the rows refer."""
    heard_at: float
    """When they reached Redis, which is the same for every replica."""
    usage: Sequence[UsageRow] = ()


class Done(NamedTuple):
    """One sample's worth of activity."""

    starts: dict[Collection[str], int]
    """How many tasks have started, by the queues that they may have come from."""
    rows: deque[Rows]
    longest_seconds: dict[str, float]
    """By pool: the longest task that is known to have ended."""


class Activity:
    """Collects what the edge finds, for the queues' records and the pools to take."""

    def __init__(self) -> None:
        self.done = Done(defaultdict(int), deque(), {})
        self._readers: dict[object, deque[Success]] = {}

    def take(self) -> Done:
        """What has been done since the last call."""
        done, self.done = self.done, Done(defaultdict(int), deque(), {})
        return done

    def drop_before(self, at: float) -> None:
        """Drop the starts and the older rows, while no sample gets far enough to take them."""
        kept = deque(each for each in self.done.rows if each.heard_at >= at)
        self.done = self.done._replace(starts=defaultdict(int), rows=kept)

    @contextmanager
    def reading(self) -> Iterator[deque[Success]]:
        """While open: a reader's own queue of the tasks that succeed."""
        self._readers[key := object()] = deque(maxlen=_SUCCESSES_KEPT)
        try:
            yield self._readers[key]
        finally:
            del self._readers[key]

    def succeed(self, success: Success) -> None:
        """Pass a successful run to every reader."""
        for reader in self._readers.values():
            reader.append(success)

    def add_report(self, report: WorkerReport, worker: Worker, before: Worker | None, at: float) -> None:
        """Take in what a worker that counts its own tasks has done since its last report."""
        starts, _, longest = self.done
        # The starts of one that we have only just met may be from long ago.
        if (
            before and (before.setup.is_exact or not before.setup.is_ready)
        ) or report.age_seconds < PLACING_SECONDS:
            started = {each.queue: each.started for each in before.counts} if before else {}
            for each in worker.counts:
                if (more := each.started - started.get(each.queue, 0)) > 0:
                    starts[each.queue,] += more
        # The newest is listed first, so the count of ended tasks gives each run a number.
        reading, pool = report.reading, worker.setup.pool or ""
        seconds = reading.longest_seconds.value or 0
        if worker.tasks and seconds <= at - worker.tasks[0].started_at + _ROUNDING_SECONDS:
            seconds = 0  # That task still runs, and would be a moving target.
        numbers = range(worker.ended, before.ended if before else 0, -1)
        for number, task in zip(numbers, reading.finished.value or (), strict=False):
            seconds = max(seconds, took := task.duration_seconds or 0)
            if task.state == "succeeded":
                about = task.id or "", task.retries or 0, task.name, task.queue
                self.succeed(Success(*about, took, task.payload_bytes, at - task.age_seconds, worker, number))
        if seconds > longest.get(pool, 0):
            longest[pool] = math.ceil(seconds)

    def add_own_starts(self, heard: OwnHeartbeat, setup: Setup) -> OwnHeartbeat:
        """Take in the starts that a worker's own heartbeat shows. Returns it with those marked as counted."""
        if setup.is_being_placed or heard.started == heard.counted:
            return heard
        if setup.is_heard and not setup.is_exact:
            self.done.starts[setup.queues] += max(0, heard.started - heard.counted)
        return replace(heard, counted=heard.started)

    def add_untold_ends(self, old: Pod, workers: Iterable[Worker], pod: Pod) -> None:
        """Take in how long each of these workers' oldest task ran, if it has ended and nothing has told."""
        longest, pool = self.done.longest_seconds, old.shape.pool or ""
        for before in workers:
            since = (pod.running_seconds(each) for each in pod.workers if each.key == before.key)
            if (seconds := old.running_seconds(before)) > next(since, 0) + 1:
                longest[pool] = max(longest.get(pool, 0), math.floor(seconds))

    def add_cut_off(
        self, tasks: Iterable[tuple[RunningTask, float]], now: float, *, told: Iterable[Rows] = ()
    ) -> None:
        """Take in the slot time of the tasks that a worker was last seen running, now that it has gone.

        `told` is what it reported as it went. The tasks that ended there are counted already.
        """
        ended: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
        for queue, name, *_, durations in chain.from_iterable(each.rows for each in told):
            ended[queue, name].update(durations)
        for task, seconds in tasks:
            buckets, least = +ended[task.queue, task.name], bucket_of(seconds) - 1
            if long_enough := [each for each in buckets if each >= least]:
                ended[task.queue, task.name][min(long_enough)] -= 1
            elif task.name and seconds > 0:
                self.done.rows.append(Rows([(task.queue, task.name, 0, [], {}, seconds, {})], now, now))


def new_rows(pod: SeenPod, last_batch: int) -> list[Rows]:
    """The batches of a pod's activity after this one. Heartbeats overlap, so the others are not decoded."""
    at, beat = pod.written_at, pod.heartbeat
    return [
        Rows(ROWS.decode(text), at - age, at, USAGE_ROWS.decode(usage))
        for (number, age, text), usage in zip(beat.activity, chain(beat.usage, repeat("[]")), strict=False)
        if number > last_batch
    ]


def drained(reader: deque[Success]) -> list[Success]:
    """Empty a reader's queue, and return what it held."""
    return [reader.popleft() for _ in range(len(reader))]
