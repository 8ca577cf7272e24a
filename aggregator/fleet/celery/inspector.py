"""Inspects each new Celery worker by remote control, and shares the results with the other replicas.

A worker is asked again when it has been told to change, or when such a command may have been missed.
"""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from aggregator.brokers.protocols import RemoteControl
from aggregator.fleet.celery.inspection import COMMANDS, with_reply
from aggregator.fleet.matching import Match
from aggregator.model.worker import Inspection
from aggregator.runtime.store import StateStore
from heartbeat.models import State
from heartbeat.outages import FAILURES, Outage
from heartbeat.readings import Source
from heartbeat.store import batches

ATTEMPTS = 2
"""One more in case the first is lost. Every worker receives every command, so we never poll."""
RETRY_SECONDS = 5.0
"""Between the attempts: long enough for a busy worker to have replied."""
_REPLY_SECONDS = 1.0
"""How long the warm-up waits for a worker that has been asked."""
_BATCH = 100
"""Workers to ask at a time, so that their replies can be read in one sample."""
_KEEP_SECONDS = 24 * 3600
"""An inspection is kept so that a restart within a day asks nobody again."""
_INSPECTION = TypeAdapter(Inspection)
log = logging.getLogger(__name__)


class Inspector:
    """Keeps one inspection for each running worker."""

    def __init__(self, store: StateStore, control: RemoteControl) -> None:
        self._redis, self._keys, self._malformed = store
        self._control = control
        self._outage = Outage(log, "ask the workers about themselves")
        self._inspections: dict[str, Inspection] = {}
        self._unfinished: list[Match] = []
        self._texts: dict[str, object] = {}
        """What was last read for each of those. A worker that never replies stays among them."""
        self._outdated_at: dict[str, float] = {}
        """By node name: what it was asked before this time may no longer hold."""
        self._all_outdated_at = 0.0

    def inspection_of(self, match: Match) -> Inspection | None:
        """What this run of the worker has replied. Node names, and even pids, come again."""
        found = self._inspections.get(match.node)
        is_its_own = found and found.pid == match.pid and match.ran_at(found.asked_at) and not match.ambiguous
        return found if is_its_own else None

    def follow(self, matches: Sequence[Match]) -> None:
        """Forget the workers that have gone, and note those that are still to be inspected."""
        for node in self._inspections.keys() - {match.node for match in matches}:
            del self._inspections[node]
        self._outdated_at = {node: at for node, at in self._outdated_at.items() if node in self._inspections}
        self._unfinished = self._worth_asking(matches)

    def outdate(self, nodes: Collection[str] | None, now: float) -> None:
        """Have these workers asked again, or all of them."""
        self._outdated_at |= dict.fromkeys(nodes or (), now)
        self._all_outdated_at = self._all_outdated_at if nodes else now

    def all_have_had_their_turn(self, now: float) -> bool:
        """Whether every worker has replied in full, or has had the time to."""
        inspections = map(self.inspection_of, self._unfinished)
        return all(each and (each.complete or now - each.asked_at > _REPLY_SECONDS) for each in inspections)

    async def read_stored(self) -> None:
        """Take up the inspections that the lease holder has stored."""
        before, self._texts = self._texts, {}
        for batch in batches([match.node for match in self._unfinished]):
            for node, text in zip(batch, await self._redis.mget(map(self._key, batch)), strict=True):
                try:
                    if isinstance(text, bytes) and (
                        text != before.get(node) or node not in self._inspections
                    ):
                        self._inspections[node] = _INSPECTION.validate_json(text)
                    self._texts[node] = text
                except ValidationError:
                    self._malformed.note("answer", f"in the key {self._key(node)!r}")

    async def _ask(self, now: float, scheduled_tasks: int) -> bool:
        unanswered = self._worth_asking(self._unfinished)
        if any(self.inspection_of(match) for match in unanswered):
            await self._store(await self._collect(scheduled_tasks))
        asked: dict[str, Inspection] = {}
        for match in unanswered:
            before = self.inspection_of(match)
            if len(asked) == _BATCH:
                break
            if before is None:
                asked[match.node] = Inspection(match.pid, now)
            elif before.complete and before.asked_at < self._valid_from(match):
                asked[match.node] = replace(before, asked_at=now, attempts=1)
            elif (
                not self._is_current(match)
                and before.attempts < ATTEMPTS
                and now - before.asked_at > RETRY_SECONDS
            ):
                asked[match.node] = replace(before, asked_at=now, attempts=before.attempts + 1)
        if asked:
            # Recorded first, so that an asker that keeps dying does not keep asking.
            await self._store(asked)
            await self._control.ask(asked, COMMANDS)
        return bool(asked)

    def _worth_asking(self, matches: Sequence[Match]) -> list[Match]:
        return [each for each in matches if _would_reply(each) and not self._is_current(each)]

    def _is_current(self, match: Match) -> bool:
        known = self.inspection_of(match)
        return bool(known and known.complete and known.answered_at >= self._valid_from(match))

    def _valid_from(self, match: Match) -> float:
        return max(self._all_outdated_at, self._outdated_at.get(match.node, 0))

    async def _collect(self, scheduled_tasks: int) -> dict[str, Inspection]:
        changed: dict[str, Inspection] = {}
        for reply in await self._control.replies():
            if inspection := changed.get(reply.node) or self._inspections.get(reply.node):
                try:
                    changed[reply.node] = with_reply(inspection, reply, scheduled_tasks=scheduled_tasks)
                except ValidationError:
                    self._malformed.note("reply", f"from {reply.node!r}")
        return changed

    async def _store(self, inspections: dict[str, Inspection]) -> None:
        pipeline = self._redis.pipeline(transaction=False)
        for node, inspection in inspections.items():
            pipeline.set(self._key(node), _INSPECTION.dump_json(inspection), ex=_KEEP_SECONDS)
        await pipeline.execute()
        self._inspections |= inspections

    def _key(self, node: str) -> str:
        return f"{self._keys.answers}:{node}"

    async def inspect(self, now: float, *, scheduled_tasks: int) -> bool:
        """Collect replies, and ask the workers whose turn it is. Returns whether any was asked."""
        try:
            if has_asked := await self._ask(now, scheduled_tasks):
                self._outage.end()
        except FAILURES as error:  # A user who may not ask can still count.
            self._outage.note(error)
            return False
        return has_asked


def _would_reply(match: Match) -> bool:
    """Whether it would hear a command, and its reply could be told apart and would be news."""
    report, heard = match.report, match.own_heartbeat
    if match.ambiguous or (report and report.reading.ack.source is Source.TAP) or (heard and heard.has_left):
        return False
    return bool((heard and heard.is_periodic) or (report and report.state is State.READY))
