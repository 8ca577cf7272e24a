"""Leaves each pod what the aggregator has learned about its workers."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence

from aggregator.workers import Worker
from heartbeat.models import Finding, Findings
from heartbeat.readings import Reading, Source, merge
from heartbeat.store import Store

_IN_THE_POD = (Source.TAP, Source.PROCESS_TABLE)

_Values = tuple[Reading, bool | None, str | None, str | None]
"""Those of a Finding, which are quicker to make and compare bare."""
_ByPod = dict[str, dict[str, _Values]]


class FindingsWriter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._written: _ByPod = {}

    def reset(self) -> None:
        """Another replica may have written since."""
        self._written = {}

    async def write(self, workers: Sequence[Worker], stuck: Mapping[str, str], now: float) -> None:
        if not await self._store.findings_are_fresh():
            self.reset()
        findings, changed = await asyncio.to_thread(self._compare, workers, stuck, now)
        await self._store.leave_findings(changed)
        self._written = findings

    def _compare(
        self, workers: Sequence[Worker], stuck: Mapping[str, str], now: float
    ) -> tuple[_ByPod, dict[str, Findings]]:
        findings: _ByPod = defaultdict(dict)
        for worker in workers:
            if worker.report:
                findings[worker.place][worker.report.id] = _values(worker, stuck, now)
        return findings, {
            pod: {worker: Finding(*values) for worker, values in new.items()}
            for pod, new in findings.items()
            if new != self._written.get(pod)
        }


def _values(worker: Worker, stuck: Mapping[str, str], now: float) -> _Values:
    reading, voice = worker.heard, worker.voice
    # The running count changes too fast to hand to a sidecar that can count for itself.
    if worker.report and worker.report.reading.running.source not in _IN_THE_POD:
        reading = merge(reading, worker.heard_running)
    consuming = None
    if voice and (voice.left or (voice.beating and voice.is_fresh(now))):
        consuming = not voice.left
    return reading, consuming, stuck.get(worker.key), worker.reason if worker.blocked else None
