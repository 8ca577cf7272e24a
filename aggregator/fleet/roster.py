"""The pods and workers that are heard. Each change is reduced to the neutral form, and put in the totals.

Most heartbeats change only counts, and then only those are replaced. Otherwise the pod is described afresh,
as it is when something has been learned of its workers, or a heartbeat is overdue.
"""

import asyncio
import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from aggregator.fleet.activity import Activity, new_rows
from aggregator.fleet.counts import changes_only_counts, with_counts
from aggregator.fleet.deadlines import Deadlines
from aggregator.fleet.departed import DepartedWorkers
from aggregator.fleet.matching import Match, OwnHeartbeats
from aggregator.fleet.namesakes import Namesakes
from aggregator.fleet.reports import CACHED_VALUES, SeenPod, decoded_again, in_its_pool, last_reported_tasks
from aggregator.fleet.strangers import ReportedBrokers
from aggregator.fleet.totals import Totals
from aggregator.model.fleet import Fleet
from aggregator.model.pod import Detail, Pod, Pool, Shape, pool_in
from aggregator.model.usage import NEAR_LIMIT, PodUsage, usage_of
from aggregator.model.worker import NodePid, OwnHeartbeat, Setup, Worker
from heartbeat.fates import in_doubt
from heartbeat.models import STALE_SECONDS, Ending, Heartbeat, State
from heartbeat.store import batches

FORGET_SECONDS = 60.0
"""How long a silent pod is still shown, so that an operator can see that it fell silent."""
FIRST_START_SECONDS = 900
"""No pod takes longer to start, so in an older one a starting worker is a restart."""
_DESCRIBED_AT_ONCE = 25
"""Pods to describe before the event loop gets a turn."""
_MOST_ROUNDS = 3
"""A change can lead to a match, and that to a namesake. Whatever comes later waits for the next sample."""

_shape = lru_cache(CACHED_VALUES)(Shape)


class Roster:
    """Every pod, and every worker that has no sidecar."""

    def __init__(
        self, workers_of: Callable[[Match, float], Sequence[Worker]], *, current_seconds: float
    ) -> None:
        """`workers_of` puts one worker of this kind, Celery's or Sidekiq's, in the neutral form."""
        self.totals = Totals()
        self.activity = Activity()
        self.own = OwnHeartbeats(current_seconds)
        self.namesakes, self.brokers = Namesakes(), ReportedBrokers()
        self._workers_of = workers_of
        self._fresh = Deadlines[str](STALE_SECONDS)
        self._silent = Deadlines[str](FORGET_SECONDS)
        self._changed: set[str] = set()
        self._bare: dict[NodePid, str] = {}
        """The pod id under which each worker with no sidecar is in the totals."""
        self._departed = DepartedWorkers()
        self._blocked: frozenset[tuple[str, str]] = frozenset()
        self._goodbyes: dict[str, set[str]] = {}
        """By pod: the ids of the workers that have announced their own shutdown."""
        self._pools: Mapping[str, Pool] = {}

    def know_pools(self, pools: Mapping[str, Pool], fleet: Fleet) -> None:
        """Name the pods' pools by these from now on, and move the pods whose pool has another name now."""
        before, self._pools = self._pools, pools
        if _namespaces_of(pools) == _namespaces_of(before):
            return
        for shape, pod_ids in fleet.shapes.items():
            name = (shape.pool or "").removeprefix(f"{shape.namespace}/")
            if shape.namespace and pool_in(shape.namespace, name, pools) != shape.pool:
                self.touch(pod_ids)

    def take(self, seen: SeenPod, now: float) -> None:
        """Take in a pod's new heartbeat. Unreadable activity raises ValueError, and changes nothing."""
        old, seen = self.totals.pods.get(seen.id), in_its_pool(seen, self._pools)
        rows = new_rows(seen, old.last_batch if old else 0)
        self._fresh.renew(seen.id, seen.at)
        is_ours = (old and self._recount(old, seen, now)) or self._describe(seen, now).shape.is_ours
        if is_ours or not seen.heartbeat.workers:
            self.activity.done.rows.extend(rows)

    def renew(self, pod_id: str, at: float) -> None:
        """Take in a sidecar's word that its last heartbeat still holds."""
        if pod := self.totals.pods.get(pod_id):
            self.totals.pods[pod_id] = replace(pod, at=at)
            self._fresh.renew(pod_id, at)
            if pod.shape.state is not State.READY or pod.shape.is_silent or pod.shape.other_brokers:
                self._changed.add(pod_id)

    def hear(self, heard: OwnHeartbeat, now: float, *, is_routine: bool = False) -> None:
        """Take in a worker's own heartbeat. A routine one differs from the last only in its counts."""
        key = heard.node, heard.pid
        if not is_routine and (departed := self._departed.take_back(heard)):
            heard = replace(heard, reported=departed.heard.reported)
            pod = self.totals.pods.get(departed.heard.pod_id or "")
            if pod and pod.shape.is_silent:  # It has outlived its sidecar.
                heard = replace(heard, pod_id=pod.id, pool=pod.shape.pool)
                self.own.let_go(pod.id, key)
        if not is_routine or heard.is_spoken_for or not (pod_id := self._bare.get(key)):
            is_known = is_routine and (heard.is_spoken_for or self.own.has_counts_of(key, heard))
            self.own.hear(key, heard, now, is_news=not is_known)
            return
        old = self.totals.pods[pod_id]
        worker = old.workers[0]
        if is_current := worker.setup.reading.running.observed and not worker.setup.tells_durations:
            if (heard.running, heard.took_at) != (worker.running, worker.took_at):
                before, worker = worker, replace(worker, running=heard.running, took_at=heard.took_at)
                self.totals.recount(before, worker)
            self.totals.pods[pod_id] = replace(old, at=now, workers=(worker,))
            heard = self.activity.add_own_starts(heard, worker.setup)
        self.own.hear(worker.node_pid, heard, now, is_news=not is_current)

    def touch(self, pod_ids: Iterable[str]) -> None:
        """Have these pods described again, since something has been learned about their workers."""
        self._changed.update(pod_ids)

    def block(self, workers: frozenset[tuple[str, str]]) -> None:
        """Mark just these workers as blocked. Each is a pod's id and a worker's key."""
        self.touch(pod_id for pod_id, _ in workers ^ self._blocked)
        self._blocked = workers

    def depart(self, key: NodePid) -> None:
        """Stop counting a worker's own heartbeats. If it had no sidecar, note what it may have lost."""
        heard, pods = self.own.latest[key], self.totals.pods
        self._departed.add(heard, pods.get(self._bare.get(key, "")), pods.get(heard.pod_id or ""))
        self.own.forget(key)

    def expire(self, now: float) -> None:
        """Note whatever has not been heard in time, and forget what has long been silent."""
        self.own.note_overdue(now)
        self._departed.expire(now)
        for pod in filter(None, map(self.totals.pods.get, self._silent.overdue(now))):
            if pod.shape.is_silent and abs(now - pod.at) > STALE_SECONDS:
                self.activity.add_cut_off(last_reported_tasks(pod, self.own.latest), now)
                self._put(pod.id, None)
                self._goodbyes.pop(pod.id, None)
                self.brokers.forget(pod.id)
                self.own.forget_pod(pod.id)
            elif abs(now - pod.at) > STALE_SECONDS:  # No sample has got far enough to mark it as silent.
                self._silent.renew(pod.id, now)
        for pod in filter(None, map(self.totals.pods.get, self._fresh.overdue(now))):
            self._changed.add(pod.id)
            self._silent.renew(pod.id, pod.at)

    async def settle(self, now: float) -> None:
        """Describe all that has changed, and whatever that changes in turn."""
        for _ in range(_MOST_ROUNDS):
            pod_ids, alone = self._take_changes()
            for batch in batches(pod_ids, _DESCRIBED_AT_ONCE):
                for pod_id in batch:
                    seen = in_its_pool(decoded_again(old := self.totals.pods[pod_id]), self._pools)
                    if self._describe(seen, now).shape.is_ours and not old.shape.is_ours:
                        self.activity.done.rows.extend(new_rows(seen, old.last_batch))
                await asyncio.sleep(0)
            for keys in batches(alone, _DESCRIBED_AT_ONCE):
                for key in keys:
                    self._describe_alone(key, now)
                await asyncio.sleep(0)

    def freeze(self) -> Fleet:
        """The fleet as it is now."""
        return self.totals.freeze(self.own.latest, self._departed.by_key, self.namesakes.shared)

    def _take_changes(self) -> tuple[list[str], list[NodePid]]:
        """The pods with sidecars that are to be described again, and the workers that may have none."""
        (keys, pod_ids) = self.own.take_changes()
        pods = self.totals.pods
        owners = self.own.owners
        pod_ids |= (
            self._changed | self.namesakes.take_changes() | {owners[key] for key in keys if key in owners}
        )
        self._changed, found = set(), [pods[each] for each in pod_ids if each in pods]
        alone = {key for key in keys if key not in owners}
        alone.update(pod.workers[0].node_pid for pod in found if not pod.detail)
        return [pod.id for pod in found if pod.detail], list(alone)

    def _recount(self, old: Pod, seen: SeenPod, now: float) -> bool:
        """Replace a pod's counts, if its heartbeat changes nothing else. Returns whether that was so."""
        beat, at = seen.heartbeat, seen.written_at
        has_same_workers = 0 < len(beat.workers) == len(old.workers)
        if not (has_same_workers and all(map(changes_only_counts, old.workers, beat.workers))):
            return False
        shape, usage = old.shape, usage_of(beat)
        if not old.detail or shape.has_news or _shape_of(seen, shape.setups, (), usage, now) != shape:
            return False
        old.detail.stored = seen.stored
        pod = replace(old, at=seen.at, written_at=at, last_batch=_last_batch(beat, old), usage=usage)
        for place, (before, report) in enumerate(zip(old.workers, beat.workers, strict=True)):
            if (worker := with_counts(before, report, at)) is not before:
                self.activity.add_report(report, worker, before, at)
                self.totals.recount(before, worker)
                pod = replace(pod, workers=(*pod.workers[:place], worker, *pod.workers[place + 1 :]))
        self.totals.pods[pod.id] = pod
        return True

    def _describe(self, seen: SeenPod, now: float) -> Pod:
        """Put a pod that has a sidecar in the totals."""
        beat, old, at = seen.heartbeat, self.totals.pods.get(seen.id), seen.written_at
        reports, other_brokers = self.brokers.set_apart(seen, self.own.latest)
        if is_silent := abs(now - seen.at) > STALE_SECONDS:
            self.own.stop_seeking(seen.id)
        matches = [] if is_silent else self.own.match(seen, reports, now)
        earlier, workers = {each.key: each for each in old.workers} if old else {}, []
        for match in matches:
            if match.heard and match.node_pid in self._bare:
                self._put(self._bare.pop(match.node_pid), None)
            for worker in self._workers(match, now):
                workers.append(worker)
                if worker.setup.is_exact and match.report:
                    self.activity.add_report(match.report, worker, earlier.pop(worker.key, None), at)
        setups, usage = tuple([each.setup for each in workers]), usage_of(beat)
        pod = Pod(
            seen.id,
            _shape_of(seen, setups, () if is_silent and reports else other_brokers, usage, now),
            tuple(workers),
            seen.at,
            beat.pod,
            born_at=at - beat.age_seconds,
            drain=beat.drain,
            endings=_endings(beat, self._goodbyes.get(seen.id, ())),
            detail=Detail(seen.stored),
            written_at=at,
            last_batch=_last_batch(beat, old, is_counted=bool(reports or not other_brokers)),
            usage=usage,
        )
        self._put(seen.id, pod)
        if old:
            self.activity.add_untold_ends(old, earlier.values(), pod)
            for gone in () if is_silent else _gone_mid_task(earlier.values(), pod):
                self.activity.add_cut_off(old.task_seconds(gone), now, told=new_rows(seen, old.last_batch))
            claimed = {each.node_pid for each in matches if each.heard}
            for key in {each.node_pid for each in old.workers} - claimed:
                self.own.release(seen.id, key, has_gone=not (is_silent or beat.is_blind or other_brokers))
        return pod

    def _describe_alone(self, key: NodePid, now: float) -> None:
        """Put a worker that no sidecar reports in the totals, or take it out."""
        heard = None if key in self.own.owners else self.own.latest.get(key)
        last = pod.shape if heard and (pod := self.totals.pods.get(heard.pod_id or "")) else None
        # A sidecar that is heard again, and does not report it, knows that it has gone.
        if (
            heard
            and heard.is_fresh(now)
            and (not last or last.is_silent or last.is_blind or last.other_brokers)
        ):
            pod_id = self._bare.setdefault(key, f"{heard.node}/{heard.pid}")
            workers = tuple(self._workers(Match(pod_id, pod_id, key, heard.started_at, heard), now))
            setups = tuple([each.setup for each in workers])
            self._put(
                pod_id, Pod(pod_id, _shape(heard.pool, setups[0].state, setups), workers, heard.heard_at)
            )
            return
        if heard:
            self.depart(key)
        if key in self._bare:
            self._put(self._bare.pop(key), None)

    def _workers(self, match: Match, now: float) -> Sequence[Worker]:
        key, report = match.node_pid, match.report
        match.is_ambiguous = key[0] in self.namesakes.shared or (not report and key in self.own.contested)
        match.is_blocked = (match.pod_id, match.key) in self._blocked
        workers = self._workers_of(match, now)
        if heard := match.heard:
            setup = workers[0].setup
            is_spoken_for = setup.is_exact and report is not None and report.state is State.READY
            heard = replace(heard, reported=setup.reading) if report else heard
            self.own.mark(key, self.activity.add_own_starts(heard, setup), is_spoken_for=is_spoken_for)
            if heard.has_left and report and setup.is_heard:
                self._goodbyes.setdefault(match.pod_id, set()).add(report.id)
        return workers

    def _put(self, pod_id: str, pod: Pod | None) -> None:
        old = self.totals.pods.get(pod_id)
        if self.totals.put(pod_id, pod):
            self.namesakes.replace(old, pod)


def _namespaces_of(pools: Mapping[str, Pool]) -> dict[str, str]:
    return {name: each.namespace for name, each in pools.items()}


def _gone_mid_task(earlier: Iterable[Worker], pod: Pod) -> list[Worker]:
    """Those of a pod's earlier workers that have gone, and whose running tasks only their reports listed."""
    staying = {each.key for each in pod.workers}
    return [each for each in earlier if each.key not in staying and each.setup.is_exact]


def _last_batch(beat: Heartbeat, old: Pod | None, *, is_counted: bool = True) -> int:
    """The latest batch that is counted. None is while the pod's broker is not known to be ours."""
    return beat.activity[-1][0] if beat.activity and is_counted else old.last_batch if old else 0


def _shape_of(
    seen: SeenPod,
    setups: tuple[Setup, ...],
    other_brokers: tuple[str, ...],
    usage: PodUsage | None,
    now: float,
) -> Shape:
    beat = seen.heartbeat
    state = setups[0].state if beat.is_blind and setups and not beat.drain else beat.state
    return _shape(
        beat.pool,
        state,
        setups,
        True,
        beat.pod.namespace,
        beat.grace_seconds,
        abs(now - seen.at) > STALE_SECONDS,
        bool(beat.drain or beat.endings),
        beat.age_seconds > FIRST_START_SECONDS and state is State.STARTING,
        beat.is_blind,
        beat.runs_scheduler,
        beat.problems,
        beat.taps_off,
        other_brokers,
        usage is not None and usage.share_of_limit >= NEAR_LIMIT,
    )


def _endings(beat: Heartbeat, said_goodbye: Collection[str]) -> tuple[Ending, ...]:
    """A pod's endings. A worker that said goodbye may have finished its tasks between two looks."""
    doubted = [
        each for each in beat.endings if each.outcome.estimated and each.id in said_goodbye and not beat.drain
    ]
    return tuple(
        [
            dataclasses.replace(each, outcome=in_doubt(each.outcome)) if each in doubted else each
            for each in beat.endings
        ]
    )
