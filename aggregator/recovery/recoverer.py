"""The lease holder's care for dead workers' tasks. Each step can be repeated, should it die halfway."""

import hashlib
import logging
from collections import Counter
from fnmatch import fnmatchcase

from pydantic import ValidationError
from redis import ResponseError
from redis.asyncio import Redis

from aggregator.broker import Broker, Delivery, MalformedError, RefusedError
from aggregator.records import Records
from aggregator.recovery.parking import Admission, Parked, Parking
from aggregator.recovery.proof import cause_of_death, is_proven_dead
from aggregator.settings import AggregatorSettings
from aggregator.skips import Skips
from aggregator.snapshot import Snapshot
from heartbeat.in_flight import KEEP_SECONDS, TASK, InFlight, InFlightTask, Manifest
from heartbeat.keys import Keys

log = logging.getLogger(__name__)

RECOVER_SECONDS = 0.5
MAX_DEATHS = 10
"""A task that kills every worker that runs it would otherwise go round the fleet in seconds."""
_DEATHS_SECONDS = 3600


class Recoverer:
    def __init__(self, settings: AggregatorSettings, redis: Redis, broker: Broker, skips: Skips) -> None:
        self._settings = settings
        self._redis = redis
        self._broker = broker
        self._skips = skips
        self._keys = Keys(settings.key_prefix)
        self._manifests = Records(redis, self._keys.manifests, Manifest, skips, ttl_seconds=KEEP_SECONDS)
        self._parking = Parking(redis, self._keys)
        self._waiting_for_room: set[str] = set()

    async def work(self, snapshot: Snapshot, *, listening_since: float | None) -> None:
        manifests = await self._manifests.read()
        self._waiting_for_room &= manifests.keys()
        for worker, manifest in manifests.items():
            if is_proven_dead(manifest, snapshot, listening_since=listening_since):
                try:
                    await self._recover(InFlight(self._redis, self._keys, worker), manifest, snapshot.now)
                except ResponseError as error:  # One spoiled record must not hold up the others.
                    if "WRONGTYPE" not in str(error):
                        raise
                    self._skips.note("record", f"of the tasks of {manifest.node!r}")
        for ticket in await self._parking.asked_to_requeue():
            await self._requeue(ticket)

    async def _recover(self, record: InFlight, manifest: Manifest, now: float) -> None:
        tasks = {}
        async for name, text in record.tasks():
            try:
                tasks[name] = TASK.validate_json(text)
            except ValidationError:
                self._skips.note("record", f"of the tasks of {manifest.node!r}")
        fates: Counter[str] = Counter()
        # Newest first, since each goes to the head of its queue.
        for name, task in sorted(tasks.items(), key=lambda item: -item[1].received_at):
            try:
                fate = await self._settle(record, name, task, manifest, now)
            except MalformedError:
                self._skips.note("message", f"among the tasks of {manifest.node!r}")
                continue
            fates[fate] += 1
            if fate != Admission.FULL:
                await record.remove([name])
        if fates["restored"] or fates[Admission.PARKED]:
            counts = fates["restored"], fates[Admission.PARKED]
            log.warning("%s is dead: %d of its tasks restored, and %d parked", manifest.node, *counts)
        if not fates[Admission.FULL]:
            await record.delete()
        elif record.worker not in self._waiting_for_room:
            self._waiting_for_room.add(record.worker)
            log.error("no room to park the tasks of %s: see `headroom parked list`", manifest.node)

    async def _settle(
        self, record: InFlight, name: str, task: InFlightTask, manifest: Manifest, now: float
    ) -> str:
        ticket = hashlib.sha256(f"{record.worker}/{name}".encode()).hexdigest()[:32]
        delivery = Delivery(task.tag, task.queue, task.received_at)
        holdings = self._broker.holdings
        if not holdings and task.received_at:
            return "restored"
        held = await holdings.held_message(delivery) if holdings else None
        copy = await record.message(name) if task.has_message else None
        is_poison = task.is_running and await self._count_deaths(task, ticket, manifest) >= MAX_DEATHS
        message = held or copy
        if message is None:
            return "gone"
        if holdings and not (copy or is_poison):
            return "restored" if await holdings.restore(delivery, message) else "gone"

        envelope = self._broker.envelope_of(message, task.queue)
        why = f"{MAX_DEATHS} workers have died running it" if is_poison else cause_of_death(manifest)
        parked = Parked(
            version=1,
            task_id=envelope.task_id,
            name=task.name,
            queue=task.queue,
            parked_at=now,
            why=why if envelope.is_whole else f"{why}; its message was too large to keep",
            pod=manifest.pod.name,
            node=manifest.node,
            size_bytes=len(message) if envelope.is_whole else 0,
            list_key=envelope.list_key if self._settings.broker_is_state_redis else None,
        )
        requeue = envelope.is_whole and not is_poison and self._requeues_by_itself(task.name)
        fate = await self._parking.park(ticket, parked, message[: parked.size_bytes], requeue=requeue)
        if holdings and held and fate is not Admission.FULL:
            # A solo worker acknowledges nothing while it runs a task, whatever the ack mode.
            await holdings.discard(delivery)
        return fate

    async def _count_deaths(self, task: InFlightTask, ticket: str, manifest: Manifest) -> int:
        """A drain's deadline is not the task's doing."""
        if manifest.deadline is not None:
            return 0
        key, pipeline = f"{self._keys.deaths}:{task.tag}", self._redis.pipeline()
        pipeline.sadd(key, ticket)
        pipeline.expire(key, _DEATHS_SECONDS)
        pipeline.scard(key)
        return int((await pipeline.execute())[-1])

    def _requeues_by_itself(self, task_name: str) -> bool:
        patterns = self._settings.requeue_parked
        return any(pattern.lower() == "all" or fnmatchcase(task_name, pattern) for pattern in patterns)

    async def _requeue(self, ticket: str) -> None:
        parked, message = await self._parking.get(ticket)
        try:
            if not (parked and message):
                raise MalformedError
            await self._broker.requeue(message, queue=parked.queue, ticket=ticket)
        except (MalformedError, RefusedError) as error:
            log.warning("a task stays parked: %s", str(error) or "it has no whole message for this broker")
            await self._parking.refuse_to_requeue(ticket)
        else:
            await self._parking.drop(ticket)
            log.info("requeued the parked task %s (%s)", parked.task_id, parked.name)
