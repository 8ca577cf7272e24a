"""What is in `unacked`, by route and task name, found by reading each entry once."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from aggregator.brokers.protocols import MalformedError
from aggregator.brokers.redis.held_index import DatedTag, HeldIndex
from aggregator.brokers.redis.layout import Layout
from aggregator.brokers.redis.list_follower import PAGE_BYTES, PAGE_MESSAGES, READING_SECONDS
from aggregator.brokers.redis.messages import Route, held_task
from aggregator.brokers.redis.task_list import SortedTimes
from aggregator.brokers.sightings import BEFORE_WE_LOOKED, Sighting, Sightings
from aggregator.runtime.store import StateStore
from heartbeat.connection import load_script

MAX_NAMES = 10_000
"""The most groups to keep apart, which bounds memory. Further tasks are counted without their names."""


@dataclass(slots=True)
class HeldGroup:
    """The held tasks of one route and name, taken either before they were due or not."""

    route: Route
    task: str
    has_eta: bool
    notice_seconds: float = 0
    """How long before it was due the latest was seen."""
    due: SortedTimes = field(default_factory=SortedTimes)
    """When each falls due, or when we first saw it if that is later."""
    restorable: SortedTimes = field(default_factory=SortedTimes)
    far_off: int = 0
    """How many have an ETA beyond the visibility timeout."""


class _HeldTask(NamedTuple):
    group: HeldGroup
    due_at: float
    restorable_at: float
    is_far_off: bool
    sighting: Sighting


class HeldTasks:
    """The tasks that workers hold, in groups by route and name."""

    def __init__(self, store: StateStore, layout: Layout, sightings: Sightings) -> None:
        self._key, index_key = layout.held_keys
        self._index = HeldIndex(store.redis, index_key=index_key, hash_key=self._key)
        self._read = load_script(store.redis, __package__, "without_body.lua", "read_held.lua")
        self._malformed = store.malformed
        self._visibility_timeout = layout.options.visibility_timeout
        self._entries: dict[DatedTag, _HeldTask] = {}
        self._unread: dict[DatedTag, tuple[float, float]] = {}
        """Each with the `since` and `slack_seconds` of its sighting."""
        self.groups: dict[tuple[Route, str, bool], HeldGroup] = {}
        self.retired: Counter[tuple[Route, str]] = Counter()
        """Due ETA tasks that have left `unacked` since the last read."""
        self._sightings = sightings
        self._looked_at = BEFORE_WE_LOOKED
        self.taken: dict[Route, list[Sighting]] = defaultdict(list)
        """The tasks that the last refresh found."""
        self.released: dict[Route, list[Sighting]] = defaultdict(list)
        """The tasks that the last refresh found gone."""

    @property
    def caught_up(self) -> bool:
        """Whether every held task has been read."""
        return not self._unread

    async def refresh(self, now: float) -> None:
        """Forget the tasks that have gone, and read as many new ones as the time allows."""
        ends_at = time.monotonic() + READING_SECONDS
        came, gone = await self._index.changes()
        self.taken, self.released = defaultdict(list), defaultdict(list)
        self.retired = Counter()
        for delivery in gone:
            self._forget(delivery, now)
        since, self._looked_at = (self._looked_at + now) / 2, now
        self._unread.update(dict.fromkeys(sorted(came), (since, now - since)))
        while self._unread:
            # Newest first: the due tasks are among those.
            wanted = list(islice(reversed(self._unread), PAGE_MESSAGES))
            texts = await self._read([self._key], [PAGE_BYTES, *(each.tag for each in wanted)])
            for delivery, text in zip(wanted, texts, strict=False):
                _, seen = self._unread.popitem()
                if text:
                    self._remember(delivery, text, seen, now)
            if time.monotonic() > ends_at:
                break

    def _remember(self, delivery: DatedTag, text: bytes, seen: tuple[float, float], now: float) -> None:
        try:
            route, task = held_task(text)
        except MalformedError:
            self._malformed.note("message", f"in the hash {self._key!r}")
            return
        has_eta = task.eta > delivery.at
        name = task.name if (route, task.name, has_eta) in self.groups or len(self.groups) < MAX_NAMES else ""
        if not (group := self.groups.get((route, name, has_eta))):
            group = self.groups[route, name, has_eta] = HeldGroup(route, name, has_eta)
        group.notice_seconds = task.eta - delivery.at
        expires_at = delivery.at + self._visibility_timeout
        sighting = self._sightings.enter(task.key, task.tag, *((task.eta, 0) if task.eta > now else seen))
        entry = _HeldTask(
            group, max(task.eta, now), max(task.eta, expires_at), task.eta > expires_at, sighting
        )
        group.far_off += entry.is_far_off
        group.due.add(entry.due_at)
        group.restorable.add(entry.restorable_at)
        self._entries[delivery] = entry
        self.taken[route].append(sighting)

    def _forget(self, delivery: DatedTag, now: float) -> None:
        self._unread.pop(delivery, None)
        if entry := self._entries.pop(delivery, None):
            entry.sighting.places -= 1
            self.released[entry.group.route].append(entry.sighting)
            entry.group.far_off -= entry.is_far_off
            entry.group.due.discard(entry.due_at)
            entry.group.restorable.discard(entry.restorable_at)
            if entry.group.has_eta and entry.due_at <= now:
                self.retired[entry.group.route, entry.group.task] += 1
            if not entry.group.due:
                del self.groups[entry.group.route, entry.group.task, entry.group.has_eta]
