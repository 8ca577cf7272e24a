"""Builds the snapshot's workers from the sidecars' reports and Sidekiq's own heartbeats."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from aggregator.brokers.samples import QueueSample
from aggregator.brokers.sidekiq.processes import Process, Processes
from aggregator.brokers.sidekiq.queues import SidekiqQueues
from aggregator.fleet.kind import HeardTasks
from aggregator.fleet.matching import CLOCK_SLACK_SECONDS
from aggregator.fleet.sidekiq.crashes import Crashes, Suspect
from aggregator.fleet.sidekiq.workers import Seen, Traffic, workers_of
from aggregator.model.grouping import grouped
from aggregator.model.pod import SeenPod
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker
from aggregator.runtime.store import StateStore
from heartbeat.kinds import SIDEKIQ
from heartbeat.outages import Outage

log = logging.getLogger(__name__)


class _Jobs:
    """The TaskSource for Sidekiq. Its jobs are found as its queues are read."""

    def __init__(self, queues: SidekiqQueues) -> None:
        self.outage = Outage(log, "follow Sidekiq's jobs")
        self._queues = queues

    async def listen(self) -> None:
        await asyncio.Event().wait()

    def take(self, workers: Sequence[Worker], samples: Mapping[str, QueueSample], now: float) -> HeardTasks:
        return HeardTasks(self._queues.starts.rows)


class SidekiqKind:
    """The WorkerKind for Sidekiq. Its heartbeats are keys, which are read with each sample."""

    terms = SIDEKIQ
    expects_replies = False

    def __init__(self, store: StateStore, processes: Processes, queues: SidekiqQueues) -> None:
        self.listening = Outage(log, "read Sidekiq's heartbeats")
        self.subscription: object | None = object()
        self.tasks = _Jobs(queues)
        self._processes, self._queues = processes, queues
        self._crashes = Crashes(store, processes, queues)
        self._pod_ids: dict[str, str] = {}
        """By identity: the pod whose sidecar has reported each process."""

    async def listen(self) -> None:
        """Wait for ever, since there is nothing to subscribe to."""
        await asyncio.Event().wait()

    def has_heard_all(self, now: float) -> bool:
        """Always, since one read finds every process."""
        return True

    async def workers(
        self, pods: Sequence[SeenPod], now: float, *, last: Snapshot, is_leader: bool
    ) -> Sequence[Worker]:
        """Every capsule, once. The lease holder also puts the jobs of dead processes on record."""
        await self._processes.refresh(now)
        seen, suspects = await asyncio.to_thread(self._match, pods, now)
        if is_leader and last.account:
            await self._crashes.update(suspects, last.account.silences, now)
        traffic = Traffic(self._queues.backed_up_since, self._queues.started_at)
        return await asyncio.to_thread(
            lambda: [one for each in seen for one in workers_of(each, traffic, now)]
        )

    def _match(self, pods: Sequence[SeenPod], now: float) -> tuple[list[Seen], list[Suspect]]:
        """The live processes, and the suspects. A restarted container may have the same host name and pid."""
        unclaimed, seen, places = dict(self._processes.by_identity), [], dict[str, SeenPod]()
        by_place = grouped(
            ((each.hostname, each.pid), each)
            for each in sorted(unclaimed.values(), key=lambda each: -each.beat_at)
        )
        for pod in sorted(pods, key=lambda each: -each.at):
            for report in pod.heartbeat.workers:
                born_at = pod.at - report.age_seconds - CLOCK_SLACK_SECONDS
                found = by_place.get((pod.heartbeat.pod.hostname, report.pid), ())
                process = next(
                    (each for each in found if each.identity not in places and each.beat_at >= born_at), None
                )
                if process:
                    places[process.identity] = pod
                if not pod.is_stale(now):
                    seen.append(Seen(pod, report, process and unclaimed.pop(process.identity)))
        by_host = grouped((pod.heartbeat.pod.hostname, pod) for pod in pods)
        dead = {
            name: witness
            for name, each in unclaimed.items()
            if name not in places and (witness := self._saw_die(each, by_host.get(each.hostname, ())))
        }
        known = self._pod_ids | {name: pod.id for name, pod in places.items()}
        self._pod_ids = {
            name: pod_id for name, pod_id in known.items() if name in self._processes.by_identity
        }
        seen += [
            Seen(None, None, each)
            for name, each in unclaimed.items()
            if name not in dead and not each.is_silent(now)
        ]
        return seen, [
            Suspect(each, dead.get(name) or places.get(name), name in dead)
            for name, each in self._processes.by_identity.items()
            if each.left_at is None and (name in dead or each.is_silent(now))
        ]

    def _saw_die(self, process: Process, pods: Sequence[SeenPod]) -> SeenPod | None:
        """Of the pods with a process's host name, the one whose sidecar saw it go since its last beat."""
        pod_id = self._pod_ids.get(process.identity)
        for pod in (each for each in pods if not each.heartbeat.is_blind):
            endings = (
                pod.at - each.age_seconds for each in pod.heartbeat.endings or () if each.pid == process.pid
            )
            if (pod.id == pod_id and pod.at > process.beat_at) or any(at > process.beat_at for at in endings):
                return pod
        return None
