"""Restores or parks dead workers' tasks. Each step can be repeated, should the lease holder die halfway."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

from pydantic import ValidationError
from redis import ResponseError

from aggregator.brokers.protocols import Broker, Delivery, MalformedError, RefusedError
from aggregator.model.snapshot import Snapshot
from aggregator.recovery.parking import Admission, Parked, Parking
from aggregator.recovery.proof import cause_of_death, is_proven_dead
from aggregator.runtime.store import Records, StateStore
from heartbeat.in_flight import KEEP_SECONDS, TASK, InFlight, InFlightHeader, InFlightTask

log = logging.getLogger(__name__)

RECOVER_SECONDS = 0.5
"""Between passes. It adds to the wait of every restored task."""
MAX_DEATHS = 10
"""A task is parked once it has killed this many workers. It would otherwise go round the fleet."""
_DEATHS_SECONDS = 3600
"""Deaths further apart are taken to have other causes than the task."""


class Recoverer:
    """The lease holder's job of settling the tasks that dead workers had."""

    def __init__(
        self, store: StateStore, broker: Broker, *, requeue_parked: Sequence[str], broker_is_state_redis: bool
    ) -> None:
        self._redis, self._keys, self._malformed = store
        self._broker = broker
        self._requeue_parked = requeue_parked
        self._broker_is_state_redis = broker_is_state_redis
        self._headers = Records(store, store.keys.manifests, InFlightHeader, ttl_seconds=KEEP_SECONDS)
        self._parking = Parking(store)
        self._waiting_for_room: set[str] = set()

    async def work(self, snapshot: Snapshot) -> None:
        """Settle the tasks of each worker that is proven dead, and requeue the parked tasks that are asked
        for.
        """
        headers = await self._headers.read()
        self._waiting_for_room &= headers.keys()
        for worker, header in headers.items():
            if is_proven_dead(header, snapshot):
                try:
                    await self._recover(InFlight(self._redis, self._keys, worker), header, snapshot.now)
                except ResponseError as error:  # One spoiled record must not hold up the others.
                    if "WRONGTYPE" not in str(error):
                        raise
                    self._malformed.note("record", f"of the tasks of {header.node!r}")
        for ticket in await self._parking.asked_to_requeue():
            await self._requeue(ticket)

    async def _recover(self, record: InFlight, header: InFlightHeader, now: float) -> None:
        tasks = {}
        async for name, text in record.tasks():
            try:
                tasks[name] = TASK.validate_json(text)
            except ValidationError:
                self._malformed.note("record", f"of the tasks of {header.node!r}")
        fates: Counter[str] = Counter()
        # Newest first, since each goes to the head of its queue.
        for name, task in sorted(tasks.items(), key=lambda item: -item[1].received_at):
            try:
                fate = await self._settle(record, name, task, header, now)
            except MalformedError:
                self._malformed.note("message", f"among the tasks of {header.node!r}")
                continue
            fates[fate] += 1
            if fate != Admission.FULL:
                await record.remove([name])
        if fates["restored"] or fates[Admission.PARKED]:
            counts = fates["restored"], fates[Admission.PARKED]
            log.warning("%s is dead: %d of its tasks restored, and %d parked", header.node, *counts)
        if not fates[Admission.FULL]:
            await record.delete()
        elif record.worker not in self._waiting_for_room:
            self._waiting_for_room.add(record.worker)
            log.error("no room to park the tasks of %s: see `headroom parked list`", header.node)

    async def _settle(
        self, record: InFlight, name: str, task: InFlightTask, header: InFlightHeader, now: float
    ) -> str:
        ticket = hashlib.sha256(f"{record.worker}/{name}".encode()).hexdigest()[:32]
        delivery = Delivery(task.tag, task.queue, task.received_at)
        restorer = self._broker.restorer
        if not restorer and task.received_at:
            return "restored"
        held = await restorer.held_message(delivery) if restorer else None
        copy = await record.message(name) if task.has_message else None
        is_poison = task.is_running and await self._count_deaths(task, ticket, header) >= MAX_DEATHS
        message = held or copy
        if message is None:
            return "gone"
        if restorer and not (copy or is_poison):
            return "restored" if await restorer.restore(delivery, message) else "gone"

        envelope = self._broker.requeuer.envelope_of(message, task.queue)
        why = f"{MAX_DEATHS} workers have died running it" if is_poison else cause_of_death(header)
        parked = Parked(
            version=1,
            task_id=envelope.task_id,
            name=task.name,
            queue=task.queue,
            parked_at=now,
            why=why if envelope.is_whole else f"{why}; its message was too large to keep",
            pod=header.pod.name,
            node=header.node,
            size_bytes=len(message) if envelope.is_whole else 0,
            list_key=envelope.list_key if self._broker_is_state_redis else None,
        )
        requeue = envelope.is_whole and not is_poison and self._requeues_by_itself(task.name)
        fate = await self._parking.park(ticket, parked, message[: parked.size_bytes], requeue=requeue)
        if restorer and held and fate is not Admission.FULL:
            # A solo worker acknowledges nothing while it runs a task, whatever the ack mode.
            await restorer.discard(delivery)
        return fate

    async def _count_deaths(self, task: InFlightTask, ticket: str, header: InFlightHeader) -> int:
        """How many workers have died running this task. Deaths in a drain are not the task's doing."""
        if header.deadline is not None:
            return 0
        key, pipeline = f"{self._keys.deaths}:{task.tag}", self._redis.pipeline()
        pipeline.sadd(key, ticket)
        pipeline.expire(key, _DEATHS_SECONDS)
        pipeline.scard(key)
        return int((await pipeline.execute())[-1])

    def _requeues_by_itself(self, task_name: str) -> bool:
        return any(each.lower() == "all" or fnmatchcase(task_name, each) for each in self._requeue_parked)

    async def _requeue(self, ticket: str) -> None:
        parked, message = await self._parking.get(ticket)
        try:
            if not (parked and message):
                raise MalformedError
            await self._broker.requeuer.requeue(message, queue=parked.queue, ticket=ticket)
        except (MalformedError, RefusedError) as error:
            log.warning("a task stays parked: %s", str(error) or "it has no whole message for this broker")
            await self._parking.refuse_to_requeue(ticket)
        else:
            await self._parking.drop(ticket)
            log.info("requeued the parked task %s (%s)", parked.task_id, parked.name)
