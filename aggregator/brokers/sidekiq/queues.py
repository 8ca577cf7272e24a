"""The QueueReader for Sidekiq: each queue's list, its scheduled and retried jobs, and its starts."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import compress

from aggregator.brokers.redis.list_follower import ListScripts
from aggregator.brokers.redis.lists import Lists
from aggregator.brokers.redis.typed_reads import unless_wrong_type
from aggregator.brokers.samples import Horizon, QueueSample
from aggregator.brokers.sidekiq.counters import Counters, Finished
from aggregator.brokers.sidekiq.job_list import JobList
from aggregator.brokers.sidekiq.job_set import JobSet
from aggregator.brokers.sidekiq.jobs import Job
from aggregator.brokers.sidekiq.processes import Process, Processes
from aggregator.brokers.sidekiq.starts import Starts
from aggregator.brokers.sightings import Sighting
from aggregator.model.fleet import Fleet
from aggregator.runtime.store import StateStore
from heartbeat.readings import is_at_least
from heartbeat.store import batches

_SIGHTING_SECONDS = 2.0
"""A job is seen to have left its list within this long."""
_UNPLACED_SECONDS = 60.0
"""How long jobs that no queue can be given are a sign that some pool is at work unseen."""
_UNSEEN_SECONDS = 900.0
"""A queue may be that pool's for this long after its last known job.

If it is, and goes to zero, under 5% of its jobs wait for a pod to start.
"""
_PUSHED_BACK_DEPTH = 10_000
"""How far from a list's tail to search for a pushed-back job, since a whole fleet's may follow it."""
_DENIED = "the broker's ACL denies this queue's list: add a pattern for it"
_SCHEDULE_KEYS = ("cron_jobs", "cron_jobs:default", "sidekiq-scheduler:next_times")
"""Those of sidekiq-cron 1 and 2, and of sidekiq-scheduler."""


class SidekiqQueues:
    """Counts Sidekiq's jobs without taking any. `processes` must have been refreshed first."""

    def __init__(self, store: StateStore, prefix: str, processes: Processes) -> None:
        self._store, self._prefix, self._processes = store, prefix, processes
        scripts = ListScripts.load(store.redis, "sidekiq/summary.lua")
        self._lists = Lists(store, scripts, lambda key: JobList(key, scripts, store))
        self._sets = [JobSet(prefix + name, store) for name in ("schedule", "retry")]
        self._counters = Counters(store, prefix)
        self._finished: Mapping[str, Finished] = {}
        self._sampled, self._sampled_at = set[str](), -math.inf
        self._began_at = math.inf
        self.sightings: Mapping[str, Sighting] = {}
        self.starts = Starts()
        self.backed_up_since: Mapping[str, float] = {}
        """For each queue that has jobs waiting: since when its list has not been empty."""
        self.started_at: dict[str, float] = {}
        """When a job was last seen to start from each queue."""

    @property
    def caught_up(self) -> bool:
        """Whether every job that may be due has been read."""
        return all(each.caught_up for each in self._sets)

    async def has_grown(self, queues: Collection[str]) -> bool:
        """Whether a job has come since the last sample."""
        return await self._lists.have_grown(map(self._key, queues))

    async def sample(self, queues: Collection[str], horizon: Horizon, fleet: Fleet) -> dict[str, QueueSample]:
        """Read these queues."""
        now, names = horizon.now, list(queues)
        await self._lists.refresh([self._key(queue) for queue in names], now)
        declared = await unless_wrong_type(self._store, f"{self._prefix}queues", self._declared(names), set())
        samples = {queue: QueueSample(declared=queue in declared) for queue in names}
        live = [each for each in self._processes.by_identity.values() if not each.is_silent(now)]
        served = {queue for each in live for capsule in each.capsules for queue in capsule.queues}
        self.starts.begin(now)
        for queue, sample in samples.items():
            sample.doubt = _DENIED if self._key(queue) in self._lists.denied else None
            if not (jobs := self._lists.followers.get(self._key(queue))):
                continue
            # Sidekiq's own way to clear a queue also takes it out of `queues`.
            if queue in served and (sample.declared or jobs.popped < 2 or jobs.length):
                at = (self._sampled_at + now) / 2
                self.starts.add_left(queue, jobs.left, jobs.popped - len(jobs.left), at=at, now=now)
            sample.queued, sample.queued_since = jobs.length, jobs.oldest_since
            sample.queued_names = jobs.names.counts
            sample.published = jobs.pushed * (queue in self._sampled)
            sample.declared |= bool(jobs.length)
        self.backed_up_since = {
            queue: self.backed_up_since.get(queue, now) for queue in names if samples[queue].queued
        }
        own = set[str]().union(*(each.own_queues for each in self._processes.by_identity.values()))
        for timed in self._sets:
            await timed.refresh(now, max(map(horizon.lead_seconds, samples), default=0))
            timed.add_to(samples, horizon)
            self.starts.add_own((job.queue, job.name) for job in timed.left if job.queue in own)
        await self._count_from_heartbeats(samples, live, served, now)
        self.started_at |= {
            queue: now for queue, _, started, *_ in self.starts.rows if started and queue in samples
        }
        self._sampled, self._sampled_at = set(samples), now
        return samples

    async def _count_from_heartbeats(
        self, samples: Mapping[str, QueueSample], live: Sequence[Process], served: set[str], now: float
    ) -> None:
        """Count the starts that the lists did not show: of running jobs, and of those that have finished."""
        running = [job for each in live for job in each.jobs]
        period = max((each.period for each in live), default=1)
        self.starts.add_running(running, now, period_seconds=period)
        by_class = bool(live) and all(is_at_least(each.version, 7) for each in live)
        declared = [queue for queue in served & samples.keys() if samples[queue].declared]
        # Where jobs wait longer than a heartbeat, each is seen to leave the list, so none runs unseen.
        likely = [queue for queue in declared if now - samples[queue].queued_since <= period] or declared
        # A sample late, or a job that has just finished could still be in the work hash that was read.
        finished, self._finished = self._finished, await self._counters.read(now, by_class=by_class)
        may_guess = len({frozenset(each.capsules) for each in live}) == 1 or len(declared or served) == 1
        names_running = Counter(each.job.name for each in running)
        self.starts.add_finished(finished, names_running, likely or served, may_guess=may_guess)
        self._began_at = min(self._began_at, now)
        has_unplaced = now - self.starts.unplaced_at < _UNPLACED_SECONDS
        for queue, sample in samples.items():
            sample.guessed_starts = self.starts.guessed[queue] * (len(declared) > 1)
            may_be_busy = now - self.started_at.get(queue, self._began_at) < _UNSEEN_SECONDS
            sample.needs_holder = has_unplaced and may_be_busy and queue in likely

    async def has_schedule(self) -> bool:
        """Whether sidekiq-cron or sidekiq-scheduler has jobs, which only a running process sends."""
        return bool(await self._store.redis.exists(*(self._prefix + each for each in _SCHEDULE_KEYS)))

    async def _declared(self, queues: list[str]) -> set[str]:
        declared: set[str] = set()
        for batch in batches(queues):
            found = await self._store.redis.smismember(f"{self._prefix}queues", list(batch))
            declared.update(compress(batch, found))
        return declared

    async def pushed_back(self, process: Process, jobs: Sequence[tuple[Job, str, bytes]]) -> set[str]:
        """The jids of the jobs in a dead process's work hash that it pushed back before it was killed."""
        pipeline = self._store.redis.pipeline(transaction=False)
        since = process.beat_at + _SIGHTING_SECONDS
        for _, queue, text in jobs:
            pipeline.execute_command("LPOS", self._key(queue), text, "RANK", -1, "MAXLEN", _PUSHED_BACK_DEPTH)
        return {
            job.jid
            for (job, _, _), place in zip(jobs, await pipeline.execute(), strict=True)
            if place is not None or self.starts.left_at.get(job.jid, 0) > since
        }

    def _key(self, queue: str) -> str:
        return f"{self._prefix}queue:{queue}"
