"""Inspects each new Celery worker by remote control, and shares the results with the other replicas.

A worker is asked again when it has been told to change, or when such a command may have been missed.
"""

import json
import logging
from collections.abc import Collection, Iterable
from itertools import islice

import msgspec
from msgspec.structs import replace
from pydantic import ValidationError

from aggregator.brokers.protocols import RemoteControl
from aggregator.fleet.celery.inspection import COMMANDS, Inspection, with_reply, with_shared_answers
from aggregator.fleet.matching import Match
from aggregator.fleet.roster import Roster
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
_BACKOFF, _LONGEST_PAUSE_SECONDS = 0.125, 60.0
"""An inspection that is awaited is looked for again after this share of the wait so far, up to a limit."""
_INSPECTION = msgspec.json.Decoder(Inspection)

log = logging.getLogger(__name__)


class Inspector:
    """Keeps one inspection for each running worker."""

    def __init__(self, store: StateStore, control: RemoteControl, roster: Roster) -> None:
        self._redis, self._keys, self._malformed = store
        self._control, self._roster = control, roster
        self._outage = Outage(log, "ask the workers about themselves")
        self._inspections: dict[str, Inspection] = {}
        self._unfinished: dict[str, Match] = {}
        """By node name: the workers that are still to be inspected. One that never replies stays here."""
        self._looks: dict[str, tuple[float, float]] = {}
        """For each of those: when its stored inspection was first looked for, and when it is next."""
        self._outdated_at: dict[str, float] = {}
        """By node name: what it was asked before this time may no longer hold."""
        self._all_outdated_at = 0.0

    def follow(self, match: Match) -> Inspection | None:
        """What a worker has replied. It is noted if it is still to be inspected."""
        node, inspection = match.node_pid[0], self._inspection_of(match)
        if not self._is_current(node, inspection) and _would_reply(match):
            self._unfinished[node] = replace(match, pod=None, report=None)
        elif self._unfinished:
            self._unfinished.pop(node, None)
        return inspection

    def forget(self, nodes: Iterable[str]) -> None:
        """Forget the workers that have gone."""
        for node in nodes:
            for known in (self._inspections, self._unfinished, self._outdated_at):
                known.pop(node, None)

    def outdate(self, nodes: Collection[str] | None, now: float) -> None:
        """Have these workers asked again, or all of them."""
        self._outdated_at |= dict.fromkeys(self._inspections.keys() & (nodes or ()), now)
        self._all_outdated_at = self._all_outdated_at if nodes else now
        self._looks = {}
        inspected = self._inspections.keys() & nodes if nodes else self._inspections
        pods = self._roster.totals.pods.values() if inspected else ()
        self._roster.touch(pod.id for pod in pods for each in pod.workers if each.node_pid[0] in inspected)

    def awaited(self, now: float) -> int:
        """How many workers have neither replied in full, nor had the time to."""
        known = map(self._inspection_of, self._unfinished.values())
        return sum(not (each and (each.complete or now - each.asked_at > _REPLY_SECONDS)) for each in known)

    async def read_stored(self, now: float) -> None:
        """Take up the inspections that the lease holder has stored."""
        self._looks = looks = {node: self._looks.get(node, (now, now)) for node in self._unfinished}
        due = [node for node, (_, at) in looks.items() if not 0 < at - now <= _LONGEST_PAUSE_SECONDS]
        for batch in batches(due):
            for node, text in zip(batch, await self._redis.mget(map(self._key, batch)), strict=True):
                since = looks[node][0]
                looks[node] = since, now + min(_BACKOFF * (now - since), _LONGEST_PAUSE_SECONDS)
                try:
                    if isinstance(text, bytes):
                        self._learn(node, _INSPECTION.decode(text))
                except (ValueError, RecursionError):
                    self._malformed.note("answer", f"in the key {self._key(node)!r}")

    async def inspect(self, now: float, *, scheduled_tasks: int) -> bool:
        """Collect replies, and ask the workers whose turn it is. Returns whether any was asked."""
        try:
            if any(map(self._inspection_of, self._unfinished.values())):
                await self._store(await self._collect(scheduled_tasks))
            turns = ((node, self._next_question(match, now)) for node, match in self._unfinished.items())
            if asked := dict(islice(((node, each) for node, each in turns if each), _BATCH)):
                # Recorded first, so that an asker that keeps dying does not keep asking.
                await self._store(asked)
                await self._control.ask(asked, COMMANDS)
                self._outage.end()
        except FAILURES as error:  # A user who may not ask can still count.
            self._outage.note(error)
            return False
        return bool(asked)

    def _next_question(self, match: Match, now: float) -> Inspection | None:
        """A worker's inspection as it is once the worker has been asked, if its turn has come."""
        (node, pid), before = match.node_pid, self._inspection_of(match)
        if before is None:
            return Inspection(pid, now)
        if before.complete and before.asked_at < self._valid_from(node):
            return replace(before, asked_at=now, attempts=1)
        is_due = before.attempts < ATTEMPTS and now - before.asked_at > RETRY_SECONDS
        if is_due and not self._is_current(node, before):
            return replace(before, asked_at=now, attempts=before.attempts + 1)
        return None

    def _inspection_of(self, match: Match) -> Inspection | None:
        """What this run of the worker has replied. Node names, and even pids, come again."""
        node, pid = match.node_pid
        found = self._inspections.get(node)
        return (
            found
            if found and found.pid == pid and not match.is_ambiguous and match.ran_at(found.asked_at)
            else None
        )

    def _is_current(self, node: str, known: Inspection | None) -> bool:
        return bool(known and known.complete and known.answered_at >= self._valid_from(node))

    def _valid_from(self, node: str) -> float:
        return max(self._all_outdated_at, self._outdated_at.get(node, 0))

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
            text = json.dumps(msgspec.to_builtins(inspection), separators=(",", ":"))
            pipeline.set(self._key(node), text, ex=_KEEP_SECONDS)
        await pipeline.execute()
        for node, inspection in inspections.items():
            self._learn(node, inspection)

    def _learn(self, node: str, inspection: Inspection) -> None:
        if inspection != self._inspections.get(node) and (match := self._unfinished.get(node)):
            self._inspections[node] = with_shared_answers(inspection)
            self._roster.touch([match.pod_id])

    def _key(self, node: str) -> str:
        return f"{self._keys.answers}:{node}"


def _would_reply(match: Match) -> bool:
    """Whether a worker would hear a command, and its reply could be told apart and would be news."""
    report, heard = match.report, match.heard
    if (
        (report and report.reading.ack.source is Source.TAP)
        or match.is_ambiguous
        or (heard and heard.has_left)
    ):
        return False
    return bool((heard and heard.is_periodic) or (report and report.state is State.READY))
