"""Puts a dead or silent process's jobs on record, from its work hash, for recovery to park.

Sidekiq removes that hash when it exits in order. Otherwise the hash stays for a minute, as it was at the last
heartbeat.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from redis.asyncio.client import Pipeline

from aggregator.brokers.sidekiq.processes import Process, Processes
from aggregator.brokers.sidekiq.queues import SidekiqQueues
from aggregator.fleet.reports import decoded_again
from aggregator.model.pod import Pod
from aggregator.runtime.store import Records, StateStore
from heartbeat.in_flight import KEEP_SECONDS, InFlightHeader, InFlightTask
from heartbeat.in_flight_store import InFlight
from heartbeat.models import PodIdentity, State

_CAUSE = (
    "its process died, and may have finished it first: Sidekiq's list of running jobs is up to one beat old"
)


_WITHDRAWAL_SECONDS = 5.0
"""An emptied record stays this long, by when any silence that recovery was just noting is in a snapshot."""
_RECORDING_SECONDS = 0.5
"""The most that one sample spends on records, since a whole fleet looks silent after an outage of Redis.
The rest wait for the next sample: the dead go first, and then those whose work hashes expire soonest."""


class Suspect(NamedTuple):
    """A process that has not exited in order, and is silent or has been seen to die."""

    process: Process
    pod: Pod | None
    is_dead: bool


class Crashes:
    """Writes and withdraws the records of dead and silent processes' jobs, on the lease holder."""

    def __init__(self, store: StateStore, processes: Processes, queues: SidekiqQueues) -> None:
        self._store, self._processes, self._queues = store, processes, queues
        keys = store.keys.running_manifests, store.keys.manifests
        self._headers = [Records(store, key, InFlightHeader, ttl_seconds=KEEP_SECONDS) for key in keys]
        self._recorded: Mapping[str, tuple[float, bool]] = {}

    async def update(self, suspects: Collection[Suspect], silences: Collection[str], now: float) -> None:
        """Record the jobs of these processes, and withdraw the records of those that are back."""
        pipeline = self._store.redis.pipeline()
        found = {each.process.identity: (each.process.beat_at, each.is_dead) for each in suspects}
        for identity, header in [item for each in self._headers for item in (await each.read()).items()]:
            process = self._processes.by_identity.get(identity)
            is_back = process and (process.left_at or not process.is_silent(now))
            if is_back and identity not in found and not header.is_dead:
                record = InFlight(self._store.keys, identity)
                if header.cause:  # Recovery withdraws what it has parked when it finds the header changed.
                    record.delete(pipeline)
                    record.write_header(pipeline, replace(header, at=now, cause="", deadline=None))
                elif identity not in silences and now - header.at > _WITHDRAWAL_SECONDS:
                    record.delete(pipeline)
        due = [
            each
            for each in suspects
            if each.process.jobs
            and found[each.process.identity] != self._recorded.get(each.process.identity)
            and (each.is_dead or each.process.identity not in silences)
        ]
        running_at = self._running_at() if due else {}
        ends_at = time.monotonic() + _RECORDING_SECONDS
        for each in sorted(due, key=lambda each: (not each.is_dead, each.process.beat_at)):
            if time.monotonic() < ends_at:
                await self._record(each, running_at, pipeline)
            else:
                del found[each.process.identity]
        await pipeline.execute()
        self._recorded = found

    def _running_at(self) -> dict[str, float]:
        """By jid: the latest heartbeat that shows the job running."""
        processes = sorted(self._processes.by_identity.values(), key=lambda each: each.beat_at)
        return {running.job.jid: each.beat_at for each in processes for running in each.jobs}

    async def _record(self, suspect: Suspect, running_at: Mapping[str, float], pipeline: Pipeline) -> None:
        """Record a process's jobs, but for those that are back in a queue or have since run elsewhere."""
        process, header = suspect.process, _header(suspect)
        payloads = await self._processes.payloads(process.identity)
        keeps = header.keeps_messages
        back = await self._queues.pushed_back(process, payloads)
        jobs = {
            job.jid: (job, queue, text)
            for job, queue, text in payloads
            if job.jid not in back and running_at.get(job.jid, 0) <= process.beat_at
        }
        tasks = {
            jid: InFlightTask(
                jid, queue, job.name, 0, is_running=True, has_message=keeps, task_id=jid, is_early=True
            )
            for jid, (job, queue, _) in jobs.items()
        }
        record = InFlight(self._store.keys, process.identity)
        record.delete(pipeline)
        record.add(pipeline, tasks, {jid: text for jid, (_, _, text) in jobs.items() if keeps})
        record.write_header(pipeline, header)


def _header(suspect: Suspect) -> InFlightHeader:
    process, pod, is_dead = suspect
    identity = (pod and pod.identity) or PodIdentity("", process.hostname, "", process.hostname)
    beat = decoded_again(pod).heartbeat if pod else None
    # The drain may be another container's.
    is_spared = beat and any(
        each.pid == process.pid and each.state is not State.DRAINING for each in beat.workers
    )
    deadline = pod.at + pod.drain.deadline_in_seconds if pod and pod.drain and not is_spared else None
    at = max(process.beat_at, pod.at if pod else 0)
    about = identity, process.identity, process.pid, is_dead, deadline, at
    return InFlightHeader(1, *about, beat.pool if beat else "", _CAUSE, not beat or beat.keeps_messages)
