"""Restores, parks or writes off the tasks on one worker's record. Each step can be repeated."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import NamedTuple

from pydantic import ValidationError

from aggregator.brokers.protocols import Broker, Delivery, MalformedError
from aggregator.model.account import Incident
from aggregator.recovery.account_store import AccountStore
from aggregator.recovery.killers import Killers
from aggregator.recovery.parking import Parked, Parking
from aggregator.recovery.proof import Proof, why_cut_off
from aggregator.runtime.store import StateStore
from heartbeat.in_flight import KILLER, TASK, InFlightHeader, InFlightTask
from heartbeat.in_flight_store import InFlight

_NOT_WHOLE = "its message was too large to keep"


class RecoverySettings(NamedTuple):
    """The aggregator's settings of the same names."""

    requeue_parked: Sequence[str]
    broker_is_state_redis: bool


class Case(NamedTuple):
    """One worker's record, and what is known of that worker just now."""

    record: InFlight
    header: InFlightHeader
    proof: Proof
    now: float
    pool: str
    """The aggregator's name for the header's pool."""

    def ticket(self, name: str) -> str:
        """The id under which one of the record's tasks is parked, or written off as lost."""
        return hashlib.sha256(f"{self.record.worker}/{name}".encode()).hexdigest()[:32]


class Fate(StrEnum):
    """What has become of one task on record."""

    RESTORED = "restored"
    PARKED = "parked"
    LOST = "lost"
    SETTLED = "settled"
    """It has finished, or had been dealt with."""
    NO_ROOM = "no room"


class Settler:
    """Deals with the tasks of workers that are silent or dead."""

    def __init__(self, settings: RecoverySettings, store: StateStore, broker: Broker) -> None:
        self._settings = settings
        self._redis, _, self._malformed = store
        self._broker = broker
        self._parking, self._killers = Parking(store), Killers(store)
        self._incidents = AccountStore(store).incidents

    async def tasks_of(self, case: Case) -> dict[str, InFlightTask]:
        """The tasks on record, by name. The newest come first, since each goes to the head of its queue."""
        tasks = {}
        async for name, text in case.record.tasks(self._redis):
            try:
                tasks[name] = TASK.validate_json(text)
            except ValidationError:
                self._malformed.note("record", f"of the tasks of {case.header.node!r}")
        return dict(sorted(tasks.items(), key=lambda item: -item[1].received_at))

    async def settle(self, case: Case, tasks: Mapping[str, InFlightTask]) -> Counter[Fate]:
        """Deal with these tasks. A dead worker's leave its record, and a silent one's stay on it."""
        fates: Counter[Fate] = Counter()
        for name, task in tasks.items():
            try:
                fate = await self._settle(case, name, task)
            except MalformedError:
                self._malformed.note("message", f"among the tasks of {case.header.node!r}")
                fate = await self._write_off(case, name, task, "its message cannot be read")
            fates[fate] += 1
            if fate is not Fate.NO_ROOM and case.proof is not Proof.SILENT:
                case.record.remove(pipeline := self._redis.pipeline(), [name])
                await pipeline.execute()
        return fates

    async def withdraw(self, tickets: Sequence[str]) -> None:
        """Take back what was done about the tasks of a worker that was only silent."""
        for ticket in tickets:
            await self._parking.withdraw(ticket)
        await self._incidents.write({}, removed=tickets)

    async def _settle(self, case: Case, name: str, task: InFlightTask) -> Fate:
        delivery = Delivery(task.tag, task.queue, task.received_at, case.header.poll_seconds)
        restorer = self._broker.restorer
        is_dead = case.proof is not Proof.SILENT
        is_poison = is_dead and task.is_running and await self._is_a_killer(case, name, task)
        if not restorer and task.received_at:
            return Fate.RESTORED
        if restorer and task.is_finished:
            await restorer.discard(delivery)
            return Fate.SETTLED
        held = await restorer.held_message(delivery) if restorer and is_dead else None
        copy = await case.record.message(self._redis, name) if task.has_message else None
        message = held or copy or b""
        if held is None and copy is None:
            is_lost = (task.is_early or task.has_message) and not (task.received_at and not is_dead)
            return (
                await self._write_off(case, name, task, "its message was not kept")
                if is_lost
                else Fate.SETTLED
            )
        if restorer and not (message and case.header.keeps_messages and (copy or task.is_early or is_poison)):
            return Fate.RESTORED if await restorer.restore(delivery, message) else Fate.SETTLED
        fate = await self._park(case, name, task, message, is_poison=is_poison)
        if restorer and held is not None and fate is not Fate.NO_ROOM:
            # A solo worker acknowledges nothing while it runs a task, whatever the ack mode.
            await restorer.discard(delivery)
        return fate

    async def _park(
        self, case: Case, name: str, task: InFlightTask, message: bytes, *, is_poison: bool
    ) -> Fate:
        header = case.header
        envelope = self._broker.requeuer.envelope_of(message, task.queue)
        why = KILLER if is_poison else why_cut_off(header, case.proof)
        parked = Parked(
            version=1,
            task_id=envelope.task_id,
            name=task.name,
            queue=task.queue,
            parked_at=case.now,
            why=why if envelope.is_whole else f"{why}; {_NOT_WHOLE}",
            pod=header.pod.name,
            node=header.node,
            size_bytes=len(message) if envelope.is_whole else 0,
            list_key=envelope.list_key if self._settings.broker_is_state_redis else None,
        )
        may_repeat = case.proof is Proof.CUT_OFF and envelope.is_whole and not is_poison
        requeue = may_repeat and self._requeues_by_itself(task.name)
        if not envelope.is_whole:
            await self._write_off(case, name, task, _NOT_WHOLE)
        has_room = await self._parking.park(
            case.ticket(name), parked, message[: parked.size_bytes], requeue=requeue
        )
        if is_poison:
            await self._killers.pardon(_identity(task))
        return Fate.PARKED if has_room else Fate.NO_ROOM

    async def _write_off(self, case: Case, name: str, task: InFlightTask, why: str) -> Fate:
        header, is_unknown = case.header, case.proof is Proof.DEAD
        incident = Incident(
            version=1,
            at=case.now,
            pool=case.pool,
            pod=header.pod.name,
            cause=f"{why_cut_off(header, case.proof)}; {why}",
            lost=int(not is_unknown),
            unknown=int(is_unknown),
            estimated=case.proof is not Proof.CUT_OFF,
            task_id=task.task_id or None,
            name=task.name,
            queue=task.queue,
        )
        await self._incidents.write({case.ticket(name): incident})
        return Fate.LOST

    async def _is_a_killer(self, case: Case, name: str, task: InFlightTask) -> bool:
        """Count a death against a running task, and say whether it has caused too many to run again."""
        is_its_doing = case.header.deadline is None  # A drain's deadline kills whatever runs.
        is_counted = is_its_doing and await self._killers.count(_identity(task), case.ticket(name), case.now)
        return is_counted or case.header.cause == KILLER

    def _requeues_by_itself(self, task_name: str) -> bool:
        patterns = self._settings.requeue_parked
        return any(each.lower() == "all" or fnmatchcase(task_name, each) for each in patterns)


def _identity(task: InFlightTask) -> str:
    """What a task is known by from one delivery to the next."""
    return task.task_id or task.tag
