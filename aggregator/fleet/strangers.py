"""Tells the workers of another broker or database from this aggregator's own.

One server has many names, so it is known by the id that it gives itself. That changes at each restart and
failover, and a dead worker's record has an earlier one, so all that have been ours are stored.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace
from redis import ResponseError

from aggregator.brokers.protocols import Identity
from aggregator.model.pod import SeenPod, Stranger
from aggregator.model.worker import Worker
from aggregator.runtime.store import Records, StateStore
from heartbeat.models import WorkerReport
from heartbeat.readings import Source

_KEEP_SECONDS = 365 * 86400
"""The hash is renewed only when the broker has a new id."""

Claim = tuple[str, str]
"""The `broker` and `broker_id` that a worker reports, each of which may be empty."""


class Strangers:
    """Judges the brokers that workers report."""

    def __init__(self, store: StateStore, ours: Identity | None) -> None:
        self._ours = ours
        self._stored = Records(store, store.keys.broker_ids, bool, ttl_seconds=_KEEP_SECONDS)
        self._own_ids = {""}
        self._has_id = True

    async def among(self, claims: Collection[Claim]) -> set[Claim]:
        """Those of these brokers that are not ours."""
        if not (ours := self._ours):
            return set()
        named = {each for each in claims if each[0]}
        elsewhere = {each for each in named if not ours.has_database(each[0])}
        doubted = {each for each in named - elsewhere if not ours.is_named(each[0])}
        if any(server_id not in self._own_ids for _, server_id in doubted):
            await self._learn_ids(ours)
        return elsewhere | {each for each in doubted if self._has_id and each[1] not in self._own_ids}

    async def set_apart(
        self, pods: Sequence[SeenPod], last: Sequence[Worker]
    ) -> tuple[Sequence[SeenPod], list[Stranger]]:
        """The pods with only our own workers in them, and the others' workers."""
        foreign = await self.among({_claim(each) for pod in pods for each in pod.heartbeat.workers})
        if not foreign:
            return pods, []
        heard = {(each.own_heartbeat.node, each.own_heartbeat.pid) for each in last if each.own_heartbeat}

        def is_ours(report: WorkerReport) -> bool:
            # Only a tap knows. An app can override the broker that its worker was given.
            is_heard = (report.reading.node.value, report.pid) in heard
            return _claim(report) not in foreign or (
                is_heard and report.reading.broker.source is not Source.TAP
            )

        kept, strangers = [], []
        for pod in pods:
            beat = pod.heartbeat
            own = tuple(filter(is_ours, beat.workers))
            strangers += [Stranger(pod, _claim(each)[0]) for each in beat.workers if not is_ours(each)]
            if own or not beat.workers:
                kept.append(replace(pod, heartbeat=replace(beat, workers=own)))
        return kept, strangers

    async def _learn_ids(self, ours: Identity) -> None:
        own_id = ""
        with suppress(ResponseError):  # Where the ACL denies it, a server cannot be told from ours.
            own_id = str((await ours.info()).get("run_id", "")) if ours.info else ""
        self._has_id = bool(own_id)
        if own_id not in self._own_ids:
            await self._stored.write({own_id: True})
        self._own_ids.update([own_id], await self._stored.read())


def _claim(report: WorkerReport) -> Claim:
    return report.reading.broker.value or "", report.reading.broker_id.value or ""
