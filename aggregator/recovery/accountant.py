"""Keeps the account of lost and repeated tasks, and then forgets the pods that have been silent for long."""

import logging
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace

from aggregator.fleet.activity import drained
from aggregator.fleet.reports import decoded, in_its_pool
from aggregator.fleet.roster import FORGET_SECONDS
from aggregator.fleet.strangers import Strangers, claim_of
from aggregator.model.account import INCIDENT_SECONDS, Incident, Success, as_one_incident
from aggregator.model.snapshot import Snapshot
from aggregator.recovery.account_store import AccountStore
from aggregator.recovery.losses import is_disproved, of_silent_workers, of_vanished_pod, told_by
from aggregator.recovery.proof import VANISHED_SECONDS
from aggregator.recovery.repeats import Repeats
from aggregator.runtime.store import StateStore
from aggregator.runtime.view_thread import in_view_thread
from heartbeat.store import HeartbeatStore

log = logging.getLogger(__name__)

ACCOUNT_SECONDS = 1.0
"""The pause between the accountant's passes."""
MAX_INCIDENTS = 10_000
"""The most incidents to store. Past this, the oldest are added up into one, so the count stays right."""
MAX_REPEATS = 100
"""The most repeated tasks to list. An app that reuses its ids would otherwise crowd out the losses."""
_EARLIER = "earlier"


class Accountant:
    """The lease holder's job of writing down incidents."""

    def __init__(self, store: StateStore, strangers: Strangers, successes: deque[Success]) -> None:
        self._heartbeats = HeartbeatStore(store.redis, store.keys)
        self._incidents = AccountStore(store).incidents
        self._strangers, self._successes, self._repeats = strangers, successes, Repeats()
        self._unwritten: dict[str, Incident] = {}
        """Incidents that are found only once, and so are kept here until Redis has stored them."""
        self._silent_read_until = 0.0
        self._tidied_at = 0.0

    async def work(self, snapshot: Snapshot) -> None:
        """Write down what a snapshot shows, and what the pods that it no longer shows have left."""
        now, known = snapshot.now, snapshot.account.incidents if snapshot.account else {}
        told, disproved = await in_view_thread(self._look, snapshot, known, drained(self._successes))
        has_listened = now - snapshot.listening_since >= VANISHED_SECONDS
        if has_listened:
            await self._read_silent_pods(snapshot, known)
        changed, removed = _changes(self._unwritten | told, known)
        removed |= disproved - told.keys()
        for each in changed.values():
            log.warning("%s: %s", each.pod, each)
        await self._incidents.write(changed, removed=removed)
        self._unwritten.clear()
        if has_listened:
            await self._heartbeats.forget(silent_since=now - FORGET_SECONDS)
        if abs(now - self._tidied_at) > FORGET_SECONDS or len(known) > MAX_INCIDENTS:
            await self._tidy(now)

    def _look(
        self, snapshot: Snapshot, known: Mapping[str, Incident], successes: Iterable[Success]
    ) -> tuple[dict[str, Incident], set[str]]:
        """The incidents that the sidecars tell of, and the ids of those that have turned out to be none."""
        fleet = snapshot.fleet
        self._unwritten.update(item for item in of_silent_workers(snapshot) if item[0] not in known)
        room = MAX_REPEATS - sum(bool(each.repeated) for each in (*known.values(), *self._unwritten.values()))
        repeats = [
            item
            for item in self._repeats.find(successes, fleet, snapshot.now).items()
            if item[0] not in known
        ]
        self._unwritten.update(repeats[: max(0, room)])
        told = {
            key: each for pod in fleet.pods_where(lambda shape: shape.has_news) for key, each in told_by(pod)
        }
        return told, {key for key, each in known.items() if each.presumed_of and is_disproved(each, fleet)}

    async def _read_silent_pods(self, snapshot: Snapshot, known: Mapping[str, Incident]) -> None:
        """Read each pod's last heartbeat once, from Redis, which has it even if no aggregator ran then."""
        until = snapshot.now - VANISHED_SECONDS
        since = self._silent_read_until if snapshot.failed_at < self._silent_read_until <= until else 0
        async for page in self._heartbeats.beats_between(since, until):
            for stored in page:
                try:
                    pod = in_its_pool(decoded(stored), snapshot.pools)
                except ValueError:
                    continue
                claims = {claim_of(each) for each in pod.heartbeat.workers}
                if not claims or claims - await self._strangers.among(claims):
                    presumed = (item for item in of_vanished_pod(pod, snapshot) if item[0] not in known)
                    self._unwritten.update([*presumed, *told_by(snapshot.fleet.pods.get(pod.id) or pod)])
        self._silent_read_until = until

    async def _tidy(self, now: float) -> None:
        """Remove the incidents of more than a day ago, and add up the oldest past the limit."""
        self._tidied_at, stored = now, await self._incidents.read()
        recent = sorted(
            (item for item in stored.items() if now - item[1].at < INCIDENT_SECONDS),
            key=lambda item: item[1].at,
        )
        excess = dict(recent[: len(recent) - MAX_INCIDENTS * 9 // 10] if len(recent) > MAX_INCIDENTS else ())
        sums = {f"{_EARLIER}/{now}": as_one_incident(excess.values())} if excess else {}
        await self._incidents.write(sums, removed=stored.keys() - dict(recent).keys() | excess.keys())


def _changes(
    found: Mapping[str, Incident], known: Mapping[str, Incident]
) -> tuple[dict[str, Incident], set[str]]:
    """The incidents to store, and the ids of those that have turned out to be none."""
    changed, removed = {}, set[str]()
    for key, incident in found.items():
        before = known.get(key)
        if not incident.tasks:
            removed.update([key] if before else ())
        elif not before or replace(incident, at=before.at) != before:
            changed[key] = incident
    return changed, removed
