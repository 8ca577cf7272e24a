"""Follows each worker that has tasks on record, from its silence to its return or its proven death.

Each step can be repeated, should the lease holder die halfway.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace

from redis import ResponseError

from aggregator.brokers.protocols import Broker, MalformedError, RefusedError
from aggregator.fleet.strangers import Strangers
from aggregator.model.account import INCIDENT_SECONDS, SilentWorker
from aggregator.model.pod import pool_in
from aggregator.model.snapshot import Snapshot
from aggregator.recovery.account_store import AccountStore
from aggregator.recovery.oom_kills import OomKills
from aggregator.recovery.parking import Parking
from aggregator.recovery.proof import VANISHED_SECONDS, Proof, is_current, last_sign_of_life, proof_of
from aggregator.recovery.settling import Case, Fate, RecoverySettings, Settler
from aggregator.runtime.store import Records, StateStore, is_wrong_type
from heartbeat.in_flight import KEEP_SECONDS, InFlightHeader
from heartbeat.in_flight_store import InFlight
from heartbeat.store import batches

log = logging.getLogger(__name__)

RECOVER_SECONDS = 0.5
"""The pause between recovery's passes. It adds to the wait of every restored task."""
_MOST_SILENT = 10_000
"""The most silent workers to look at in one pass. Those that have been silent the longest go first."""


class Recoverer:
    """The lease holder's job of settling the tasks that silent and dead workers had."""

    def __init__(
        self, settings: RecoverySettings, store: StateStore, broker: Broker, oom_kills: OomKills
    ) -> None:
        self._redis, self._keys, self._malformed = store
        self._broker, self._oom_kills = broker, oom_kills
        self._at_risk = Records(store, store.keys.manifests, InFlightHeader, ttl_seconds=KEEP_SECONDS)
        self._in_service = Records(
            store, store.keys.running_manifests, InFlightHeader, ttl_seconds=KEEP_SECONDS
        )
        self._account = AccountStore(store)
        self._parking = Parking(store)
        self._settler = Settler(settings, store, broker)
        self._strangers = Strangers(store, broker.identity)
        self._waiting_for_room: set[str] = set()

    async def work(self, snapshot: Snapshot) -> None:
        """Make one pass over the records, and requeue the parked tasks that are asked for."""
        if not await self._has_work(snapshot.now):
            return
        silences = await self._account.silences.read()
        headers = await self._read_headers(silences, snapshot.now)
        self._waiting_for_room &= headers.keys()
        for worker, silence in list(silences.items()):
            if _has_returned(silence, headers.get(worker), snapshot):
                log.info("%s is heard again, so its tasks are no longer parked", silence.header.node)
                await self._settler.withdraw(silence.tickets)
                await self._end_silence(worker)
                del silences[worker]
            elif snapshot.now - silence.noticed_at > INCIDENT_SECONDS and silence.is_parked:
                await self._close(InFlight(self._keys, worker))
                headers.pop(worker, None)
        gone = await self._account.gone.read() if silences else {}
        foreign = await self._strangers.among({(each.broker, each.broker_id) for each in headers.values()})
        for worker, header in headers.items():
            if (header.broker, header.broker_id) in foreign:
                continue  # Its record waits for an aggregator of that broker.
            if proof := proof_of(header, snapshot, silences.get(worker), gone.get(worker)):
                pool = pool_in(header.pod.namespace, header.pool, snapshot.pools)
                case = Case(InFlight(self._keys, worker), header, proof, snapshot.now, pool)
                await self._act(case, silences.get(worker), snapshot)
        for ticket in await self._parking.asked_to_requeue():
            await self._requeue(ticket, snapshot.now)

    async def _has_work(self, now: float) -> bool:
        """Whether any worker is dead, draining or silent, or a task is to be requeued. One round trip."""
        keys, pipeline = self._keys, self._redis.pipeline(transaction=False)
        pipeline.exists(keys.silences, keys.manifests, keys.to_requeue)
        pipeline.zrangebyscore(keys.recorded_at, "-inf", now - VANISHED_SECONDS, start=0, num=1)
        return any(await pipeline.execute())

    async def _read_headers(
        self, silences: Mapping[str, SilentWorker], now: float
    ) -> dict[str, InFlightHeader]:
        """The headers of the workers that are dead, draining or silent, or have been silent."""
        found: list[bytes] = await self._redis.zrangebyscore(  # type: ignore[assignment]
            self._keys.recorded_at, "-inf", now - VANISHED_SECONDS, start=0, num=_MOST_SILENT
        )
        still = {each.decode(errors="replace") for each in found}
        headers = await self._in_service.read_some([*still, *silences.keys() - still])
        for batch in batches([each for each in found if each.decode(errors="replace") not in headers]):
            await self._redis.zrem(self._keys.recorded_at, *batch)
        return headers | await self._at_risk.read()

    async def _act(self, case: Case, silence: SilentWorker | None, snapshot: Snapshot) -> None:
        try:
            if case.proof is not Proof.SILENT:
                await self._recover(case)
            elif not (silence and silence.is_parked):
                await self._park_meanwhile(case, silence, snapshot)
        except ResponseError as error:  # One spoiled record must not hold up the others.
            if not is_wrong_type(error):
                raise
            self._malformed.note("record", f"of the tasks of {case.header.node!r}")

    async def _park_meanwhile(self, case: Case, silence: SilentWorker | None, snapshot: Snapshot) -> None:
        tasks, worker = await self._settler.tasks_of(case), case.record.worker
        early = {name: task for name, task in tasks.items() if task.is_early or task.has_message}
        if not silence:
            # A broker with no restorer takes the other tasks back by itself.
            held = len(tasks) - len(early) if self._broker.restorer else 0
            tickets = tuple(map(case.ticket, early))
            silence = SilentWorker(1, case.header, case.now, is_current(case.header, snapshot), tickets, held)
            await self._account.silences.write({worker: silence})
            log.warning(
                "%s is silent: parking %d of its tasks, while %d wait for proof",
                case.header.node,
                len(early),
                held,
            )
        if self._had_room(case, await self._settler.settle(case, early)):
            await self._account.silences.write({worker: replace(silence, is_parked=True)})

    async def _recover(self, case: Case) -> None:
        tasks = await self._settler.tasks_of(case)
        self._oom_kills.note(case.record.worker, case.header, tasks.values())
        fates = await self._settler.settle(case, tasks)
        if any(counts := [fates[each] for each in (Fate.RESTORED, Fate.PARKED, Fate.LOST)]):
            log.warning(
                "%s is dead: %d of its tasks restored, %d parked and %d lost", case.header.node, *counts
            )
        if self._had_room(case, fates):
            await self._close(case.record)

    def _had_room(self, case: Case, fates: Mapping[Fate, int]) -> bool:
        if fates[Fate.NO_ROOM] and case.record.worker not in self._waiting_for_room:
            self._waiting_for_room.add(case.record.worker)
            log.error("no room to park the tasks of %s: see `headroom parked list`", case.header.node)
        return not fates[Fate.NO_ROOM]

    async def _close(self, record: InFlight) -> None:
        """Remove a record. Its silence goes first, since one with no record would pass for a return."""
        await self._end_silence(record.worker)
        record.delete(pipeline := self._redis.pipeline(transaction=False))
        await pipeline.execute()

    async def _end_silence(self, worker: str) -> None:
        await self._account.gone.write({}, removed=[worker])
        await self._account.silences.write({}, removed=[worker])

    async def _requeue(self, ticket: str, now: float) -> None:
        parked, message = await self._parking.get(ticket)
        try:
            if not (parked and message):
                raise MalformedError
            if self._broker.requeuer.envelope_of(message, parked.queue).expires <= now:
                raise RefusedError(f"{parked.task_id} is past its `expires`, so a worker would discard it")
            await self._broker.requeuer.requeue(message, queue=parked.queue, ticket=ticket)
        except (MalformedError, RefusedError) as error:
            log.warning("a task stays parked: %s", str(error) or "it has no whole message for this broker")
            await self._parking.refuse_to_requeue(ticket)
        else:
            await self._parking.drop(ticket)
            log.info("requeued the parked task %s (%s)", parked.task_id, parked.name)


def _has_returned(silence: SilentWorker, header: InFlightHeader | None, snapshot: Snapshot) -> bool:
    """Whether a silent worker has been heard again, or its sidecar has rewritten or removed its record."""
    before = silence.header
    if header:
        return header != before or last_sign_of_life(before, snapshot) > silence.noticed_at
    # With its pod still silent, Redis has lost the record, and the parked tasks are all that is left.
    pod = snapshot.fleet.pods.get(before.pod.id)
    return bool(pod and pod.at > silence.noticed_at - VANISHED_SECONDS / 2 and pod.remembers(before.at))
