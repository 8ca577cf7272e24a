"""Tells the workers of another broker or database from this aggregator's own.

One server has many names, so it is known by the id that it gives itself. That changes at each restart and
failover, and a dead worker's record has an earlier one, so all that have been ours are stored.
"""

from collections.abc import Collection
from contextlib import suppress

from redis import ResponseError

from aggregator.brokers.protocols import Identity
from aggregator.fleet.reports import SeenPod
from aggregator.model.worker import NodePid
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

    async def _learn_ids(self, ours: Identity) -> None:
        own_id = ""
        with suppress(ResponseError):  # Where the ACL denies it, a server cannot be told from ours.
            own_id = str((await ours.info()).get("run_id", "")) if ours.info else ""
        self._has_id = bool(own_id)
        if own_id not in self._own_ids:
            await self._stored.write({own_id: True})
        self._own_ids.update([own_id], await self._stored.read())


class ReportedBrokers:
    """Sets apart the workers whose brokers are not known to be ours."""

    def __init__(self) -> None:
        self._ours: set[Claim] = {("", "")}
        self._doubted: dict[str, set[Claim]] = {}

    @property
    def doubted(self) -> set[Claim]:
        """The brokers of the workers that are left out."""
        return set().union(*self._doubted.values())

    def accept(self, claims: set[Claim]) -> list[str]:
        """Take these brokers for ours. Returns the ids of the pods that this changes."""
        self._ours |= claims
        return [pod_id for pod_id, doubted in self._doubted.items() if doubted & claims] if claims else []

    def forget(self, pod_id: str) -> None:
        """Forget a pod."""
        self._doubted.pop(pod_id, None)

    def set_apart(
        self, pod: SeenPod, heard: Collection[NodePid]
    ) -> tuple[list[WorkerReport], tuple[str, ...]]:
        """A pod's reports of our own workers, and the brokers of the others."""
        ours, doubted = [], set()
        for report in pod.heartbeat.workers:
            # An app can override the broker that its worker was given, so only a tap knows.
            is_heard = (
                report.reading.broker.source is not Source.TAP
                and (report.reading.node.value, report.pid) in heard
            )
            if is_heard or claim_of(report) in self._ours:
                ours.append(report)
            else:
                doubted.add(claim_of(report))
        self.forget(pod.id)
        if doubted:
            self._doubted[pod.id] = doubted
        return ours, tuple(sorted({broker for broker, _ in doubted}))


def claim_of(report: WorkerReport) -> Claim:
    """The broker that a worker reports."""
    return report.reading.broker.value or "", report.reading.broker_id.value or ""
