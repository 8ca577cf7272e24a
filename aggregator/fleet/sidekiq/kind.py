"""The edge for Sidekiq, whose heartbeats are keys that are read with each sample."""

import logging
from collections.abc import Mapping

from aggregator.brokers.samples import QueueSample
from aggregator.brokers.sidekiq.processes import Process, Processes
from aggregator.brokers.sidekiq.queues import SidekiqQueues
from aggregator.fleet.activity import Rows
from aggregator.fleet.matching import CLOCK_SLACK_SECONDS, Match
from aggregator.fleet.reports import decoded_again
from aggregator.fleet.roster import Roster
from aggregator.fleet.sidekiq.crashes import Crashes, Suspect
from aggregator.fleet.sidekiq.workers import Traffic, own_heartbeat, workers_of
from aggregator.model.fleet import Fleet
from aggregator.model.grouping import grouped
from aggregator.model.pod import Pod
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import RunningTask, Worker
from aggregator.runtime.jobs import Jobs
from aggregator.runtime.store import StateStore
from heartbeat.kinds import SIDEKIQ
from heartbeat.outages import Outage

log = logging.getLogger(__name__)

_CURRENT_SECONDS = 11.0
"""A process beats every 10 s."""
_DEAD_SECONDS = 120.0
"""How long a dead process is remembered, which outlasts its last heartbeat in Redis."""


class SidekiqKind:
    """The WorkerKind for Sidekiq."""

    terms = SIDEKIQ
    expects_replies = False

    def __init__(self, store: StateStore, processes: Processes, queues: SidekiqQueues) -> None:
        self.roster = Roster(self._workers_of, current_seconds=_CURRENT_SECONDS)
        self.listening = Outage(log, "read Sidekiq's heartbeats")
        self.following_tasks = Outage(log, "follow Sidekiq's jobs")
        self.subscription: object | None = object()
        self._processes, self._queues = processes, queues
        self._crashes = Crashes(store, processes, queues)
        self._traffic = Traffic({}, {})
        self._heard: Mapping[str, Process] = {}
        self._pod_ids: dict[str, str] = {}
        """By identity: the pod whose sidecar has reported each process."""
        self._dead_at: dict[str, float] = {}
        """By identity: when each process was lately taken for dead."""

    def start(self, jobs: Jobs) -> None:
        """Do nothing, since there is nothing to subscribe to."""

    async def hear_workers(self, now: float, *, last: Snapshot, is_leader: bool) -> None:
        """Read the processes. The lease holder also puts the jobs of dead ones on record."""
        await self._processes.refresh(now)
        self._hear_processes(now)
        await self.roster.settle(now)
        self.roster.namesakes.take_gone()
        suspects = self._suspects(now)
        for each in suspects:
            if each.is_dead:
                self.roster.own.forget((each.process.identity, each.process.pid))
                self._cut_off_jobs(each.process, now)
        if is_leader and last.account:
            await self._crashes.update(suspects, last.account.silences, now)

    def hear_tasks(self, fleet: Fleet, samples: Mapping[str, QueueSample], now: float) -> None:
        """Add the jobs that were found as the queues were read."""
        done = self.roster.activity.done
        done.rows.append(Rows(rows := self._queues.starts.rows, now, now))
        for queue, _, started, *_ in rows:
            done.starts[queue,] += started

    def awaited(self, now: float) -> int:
        """Always 0, since one read finds every process."""
        return 0

    def _hear_processes(self, now: float) -> None:
        """Pass on the processes that have beaten, or whose queues have moved."""
        before, self._heard, own = self._heard, self._processes.by_identity, self.roster.own
        last = self._traffic
        self._traffic = Traffic(self._queues.backed_up_since, dict(self._queues.started_at))
        moved = self._traffic.moved_since(last)
        for name, process in self._heard.items():
            heard = own.latest.get((name, process.pid))
            has_traffic = (
                heard and moved and any(not moved.isdisjoint(each.queues) for each in process.capsules)
            )
            if process is not before.get(name) or has_traffic:
                self.roster.hear(own_heartbeat(process, heard), now)
        for name in before.keys() - self._heard.keys():
            self._pod_ids.pop(name, None)
            own.forget((name, before[name].pid))
            self._cut_off_jobs(before[name], now)

    def _cut_off_jobs(self, process: Process, now: float) -> None:
        """Count the slot time of a dead process's jobs, once. One that has exited in order lists none."""
        if not process.jobs or process.identity in self._dead_at:
            return
        self._dead_at = {name: at for name, at in self._dead_at.items() if abs(now - at) < _DEAD_SECONDS}
        self._dead_at[process.identity] = now
        tasks = (RunningTask(each.started_at, each.queue, each.job.name) for each in process.jobs)
        self.roster.activity.add_cut_off(((each, process.beat_at - each.started_at) for each in tasks), now)

    def _workers_of(self, match: Match, now: float) -> list[Worker]:
        process = self._heard.get(match.node_pid[0])
        if process and match.pod:
            self._pod_ids[process.identity] = match.pod_id
        return workers_of(match, process, self._traffic, now)

    def _suspects(self, now: float) -> list[Suspect]:
        """The processes that have not exited in order, and are silent or were seen to die."""
        owners, pods = self.roster.own.owners, self.roster.totals.pods
        doubted = [
            each
            for name, each in self._heard.items()
            if each.left_at is None and ((name, each.pid) not in owners or each.is_silent(now))
        ]
        by_host = (
            grouped((pod.identity.hostname, pod) for pod in pods.values() if pod.identity) if doubted else {}
        )
        suspects = []
        for process in doubted:
            on_host = sorted(by_host.get(process.hostname, ()), key=lambda each: -each.at)
            reporter = next((pod for pod in on_host if _reports(pod, process)), None)
            witness = (
                None if reporter else next((pod for pod in on_host if self._saw_die(pod, process)), None)
            )
            if witness or process.is_silent(now):
                suspects.append(Suspect(process, witness or reporter, is_dead=bool(witness)))
        return suspects

    def _saw_die(self, pod: Pod, process: Process) -> bool:
        """Whether a pod's sidecar saw a process go since its last beat."""
        endings = (pod.written_at - each.age_seconds for each in pod.endings if each.pid == process.pid)
        has_dropped_it = pod.id == self._pod_ids.get(process.identity) and pod.at > process.beat_at
        return not pod.shape.is_blind and (has_dropped_it or any(at > process.beat_at for at in endings))


def _reports(pod: Pod, process: Process) -> bool:
    """Whether a pod's last heartbeat has this process. A restarted container may have the same pid."""
    reports = (each for each in decoded_again(pod).heartbeat.workers if each.pid == process.pid)
    is_found = any(each.node_pid[0] == process.identity for each in pod.workers)
    return is_found or any(
        process.beat_at >= pod.written_at - each.age_seconds - CLOCK_SLACK_SECONDS for each in reports
    )
