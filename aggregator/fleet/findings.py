"""Leaves for each sidecar what the aggregator has learned about its workers."""

from collections.abc import Collection

from msgspec.structs import replace

from aggregator.brokers.samples import QueueSample, Samples
from aggregator.fleet.stuck import Verdicts
from aggregator.model.fleet import Fleet
from aggregator.model.worker import Worker
from heartbeat.models import Finding, Findings, State
from heartbeat.store import HeartbeatStore

_NOTHING = Finding()


class FindingsWriter:
    """Writes the findings that have changed since it last wrote."""

    def __init__(self, store: HeartbeatStore) -> None:
        self._store = store
        self._written: dict[str, Findings] | None = None
        """By pod, for those that have any. None if another replica may have written meanwhile."""
        self._judged: set[str] = set()
        self._limits: dict[str, str] = {}

    def reset(self) -> None:
        """Write every finding next time."""
        self._written = None

    async def write(self, fleet: Fleet, reshaped: Collection[str], stuck: Verdicts, samples: Samples) -> None:
        """Store the findings of the pods that have changed, and of those that are stuck or draining."""
        written = self._written if await self._store.findings_are_fresh() else None
        self._written = None
        limits = {queue: each.limit for queue, each in samples.items() if each.limit}
        draining = (
            each for each in fleet.groups if each.setup.state is State.DRAINING and not each.setup.is_exact
        )
        judged = {*stuck, *(worker.pod_id for group in draining for worker in group.workers)}
        is_afresh = written is None or limits != self._limits
        written, changed = written or {}, {}
        for pod_id in {*fleet.pods, *written} if is_afresh else {*reshaped, *judged, *self._judged}:
            pod, before = fleet.pods.get(pod_id), written.pop(pod_id, {})
            if pod and pod.shape.is_present:
                found = ((each.report_id or "", _finding(each, stuck, samples)) for each in pod.workers)
                if findings := {name: each for name, each in found if each != _NOTHING}:
                    written[pod_id] = findings
                if is_afresh or findings != before:
                    changed[pod_id] = findings
            elif pod and pod.shape.is_ours and is_afresh:
                changed[pod_id] = {}  # What Redis has for it is unknown, and may no longer hold.
            elif pod and before:
                written[pod_id] = before
        await self._store.leave_findings(changed)
        self._written, self._judged, self._limits = written, judged, limits


def _finding(worker: Worker, stuck: Verdicts, samples: Samples) -> Finding:
    setup = worker.setup
    sampled = {queue: samples[queue] for queue in sorted(setup.queues) if queue in samples}
    return replace(
        worker.finding or _NOTHING,
        stuck=stuck.get(worker.pod_id, {}).get(worker.report_id or ""),
        blocked=setup.reason if setup.is_blocked else None,
        acknowledged=_acknowledged(worker, sampled.values()) if setup.state is State.DRAINING else 0,
        limits=tuple((queue, each.limit) for queue, each in sampled.items() if each.limit),
    )


def _acknowledged(worker: Worker, sampled: Collection[QueueSample]) -> int:
    """How many more tasks a late-ack worker runs than the broker holds, where that can be seen."""
    reading = worker.setup.reading
    is_seen = reading.running.observed and all(each.shows_messages and not each.estimated for each in sampled)
    if not (reading.early_builtins.value and is_seen):
        return 0
    return max(0, (worker.running or 0) - sum(each.held_due for each in sampled))
