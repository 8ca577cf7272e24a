"""Leaves for each sidecar what the aggregator has learned about its workers."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence

from aggregator.brokers.samples import QueueSample
from aggregator.model.worker import Worker
from heartbeat.models import Finding, Findings, State
from heartbeat.readings import Reading, Source, merge
from heartbeat.store import HeartbeatStore

_IN_THE_POD = (Source.TAP, Source.PROCESS_TABLE)

_NAMESAKE_START_SECONDS = 20.0
"""A worker that cannot be seen to consume, and whose node name is heard, is taken to after this long."""

_Values = tuple[Reading, bool | None, str | None, str | None, int, tuple[tuple[str, str], ...]]
"""The fields of a Finding, which are quicker to make and compare as a tuple."""
_ByPod = dict[str, dict[str, _Values]]


class FindingsWriter:
    """Writes the findings that have changed since it last wrote."""

    def __init__(self, store: HeartbeatStore) -> None:
        self._store = store
        self._written: _ByPod = {}

    def reset(self) -> None:
        """Write every finding next time, since another replica may have written meanwhile."""
        self._written = {}

    async def write(
        self,
        workers: Sequence[Worker],
        stuck: Mapping[str, str],
        samples: Mapping[str, QueueSample],
        now: float,
    ) -> None:
        """Store the changed findings. `stuck` has the reason for each stuck worker, by its key."""
        if not await self._store.findings_are_fresh():
            self.reset()
        findings, changed = await asyncio.to_thread(self._compare, workers, stuck, samples, now)
        await self._store.leave_findings(changed)
        self._written = findings

    def _compare(
        self,
        workers: Sequence[Worker],
        stuck: Mapping[str, str],
        samples: Mapping[str, QueueSample],
        now: float,
    ) -> tuple[_ByPod, dict[str, Findings]]:
        findings: _ByPod = defaultdict(dict)
        nodes = {
            each.likely_heartbeat.node for each in workers if each.likely_heartbeat and not each.own_heartbeat
        }
        limits = [
            (queue, each.totals.limit) for queue, each in samples.items() if each.totals and each.totals.limit
        ]
        for worker in workers:
            # Several workers may be parts of one process, which is stuck if any of them is.
            if worker.report and (worker.key in stuck or worker.report.id not in findings[worker.place]):
                findings[worker.place][worker.report.id] = _values(worker, stuck, samples, nodes, limits, now)
        return findings, {
            pod: {worker: Finding(*values) for worker, values in new.items()}
            for pod, new in findings.items()
            if new != self._written.get(pod)
        }


def _values(
    worker: Worker,
    stuck: Mapping[str, str],
    samples: Mapping[str, QueueSample],
    shared_nodes: set[str],
    limits: Sequence[tuple[str, str]],
    now: float,
) -> _Values:
    reading, heard = worker.self_reported, worker.own_heartbeat
    # The running count changes too fast to hand to a sidecar that can count for itself.
    if worker.report and worker.report.reading.running.source not in _IN_THE_POD:
        reading = merge(reading, worker.self_reported_running)
    is_known = heard and (heard.has_left or (heard.is_periodic and heard.is_fresh(now)))
    consuming = not heard.has_left if heard and is_known else None
    report = worker.report
    if report and not heard and worker.name in shared_nodes and not report.reading.running.observed:
        # Its heartbeats cannot be told from a namesake's, and it would otherwise never be ready.
        consuming = report.age_seconds > _NAMESAKE_START_SECONDS or None
    acknowledged = _acknowledged(worker, samples) if worker.state is State.DRAINING else 0
    verdicts = stuck.get(worker.key), worker.reason if worker.blocked else None
    return (
        reading,
        consuming,
        *verdicts,
        acknowledged,
        tuple(each for each in limits if each[0] in worker.queues),
    )


def _acknowledged(worker: Worker, samples: Mapping[str, QueueSample]) -> int:
    """How many more tasks a late-ack worker runs than the broker holds, where that can be seen."""
    sampled = [samples[queue] for queue in worker.queues & samples.keys()]
    is_seen = worker.reading.running.observed and not any(each.totals or each.estimated for each in sampled)
    if not (worker.reading.early_builtins.value and is_seen):
        return 0
    return max(0, (worker.running or 0) - sum(each.held.total() for each in sampled))
