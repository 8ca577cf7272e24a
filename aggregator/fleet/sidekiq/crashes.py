"""Puts a dead or silent process's jobs on record, from its work hash, for recovery to park.

Sidekiq removes that hash when it exits in order. Otherwise the hash stays for a minute, as it was at the last
heartbeat.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from aggregator.brokers.sidekiq.processes import Process, Processes
from aggregator.brokers.sidekiq.queues import SidekiqQueues
from aggregator.fleet.reports import decoded
from aggregator.model.pod import Pod
from aggregator.runtime.store import Records, StateStore
from heartbeat.in_flight import KEEP_SECONDS, InFlightHeader, InFlightTask
from heartbeat.in_flight_store import InFlight
from heartbeat.models import PodIdentity

_CAUSE = (
    "its process died, and may have finished it first: Sidekiq's list of running jobs is up to one beat old"
)


_WITHDRAWAL_SECONDS = 5.0
"""An emptied record stays this long, by when any silence that recovery was just noting is in a snapshot."""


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
        for each in suspects:
            identity = each.process.identity
            if (
                each.process.jobs
                and found[identity] != self._recorded.get(identity)
                and (each.is_dead or identity not in silences)
            ):
                jobs = {
                    job.jid: (job, queue, text)
                    for job, queue, text in await self._processes.payloads(identity)
                    if not await self._queues.has_back(each.process, queue, job.jid, text)
                }
                header = _header(each)
                keeps = header.keeps_messages
                tasks = {
                    jid: InFlightTask(
                        jid,
                        queue,
                        job.name,
                        0,
                        is_running=True,
                        has_message=keeps,
                        task_id=jid,
                        is_early=True,
                    )
                    for jid, (job, queue, _) in jobs.items()
                }
                record = InFlight(self._store.keys, identity)
                record.delete(pipeline)
                record.add(pipeline, tasks, {jid: text for jid, (_, _, text) in jobs.items() if keeps})
                record.write_header(pipeline, header)
        await pipeline.execute()
        self._recorded = found


def _header(suspect: Suspect) -> InFlightHeader:
    process, pod, is_dead = suspect
    identity = (pod and pod.identity) or PodIdentity("", process.hostname, "", process.hostname)
    beat = decoded(pod).heartbeat if pod else None
    deadline = pod.at + pod.drain.deadline_in_seconds if pod and pod.drain else None
    at = max(process.beat_at, pod.at if pod else 0)
    about = identity, process.identity, process.pid, is_dead, deadline, at
    return InFlightHeader(1, *about, beat.pool if beat else "", _CAUSE, not beat or beat.keeps_messages)
