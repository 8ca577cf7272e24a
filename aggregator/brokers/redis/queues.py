"""Reads kombu's lists and its hash of held tasks into one sample for each queue."""

from collections import defaultdict
from collections.abc import Collection

from aggregator.brokers.redis.bindings import Bindings
from aggregator.brokers.redis.held_tasks import HeldTasks
from aggregator.brokers.redis.layout import Layout
from aggregator.brokers.redis.list_tracker import ListTracker
from aggregator.brokers.redis.paging import Scripts, TimeBudget
from aggregator.brokers.redis.typed_reads import list_lengths
from aggregator.brokers.samples import MAX_SAMPLED_QUEUES, Horizon, Imminent, QueueSample
from aggregator.brokers.sightings import UNKNOWN, Sightings
from aggregator.runtime.store import StateStore
from heartbeat.models import BEAT_SECONDS

_READING_SECONDS = 0.3
"""For new messages in the lists, and as long again for held ones, so that a sample stays under a second."""
_NOTICE_SHARE = 0.25
"""A held task is at risk once no more than this share of the visibility timeout is left."""
AT_RISK = (
    "has tasks that are held for about as long as the visibility timeout, after which Celery runs them "
    "again: raise visibility_timeout above your longest task and ETA, in Celery and in --transport-options"
)
_DENIED = "the broker's ACL denies this queue's lists: add a pattern for them"
_LATELY_SECONDS = BEAT_SECONDS + 1
"""A task that fell due this recently may not be in any sidecar's heartbeat yet."""


class RedisQueues:
    """The QueueReader for Redis."""

    def __init__(self, store: StateStore, layout: Layout) -> None:
        self._store = store
        self._layout = layout
        self._scripts = Scripts(store.redis)
        self._bindings = Bindings(store.redis, layout)
        self._sightings = Sightings()
        self.sightings = self._sightings.by_key
        self._sampled_at = UNKNOWN
        self._held = HeldTasks(store, self._scripts, layout, self._sightings)
        self._trackers: dict[str, ListTracker] = {}
        self._declared: set[str] = set()

    @property
    def caught_up(self) -> bool:
        """Whether the last sample saw every held task."""
        return self._held.caught_up

    async def sample(self, queues: Collection[str], horizon: Horizon) -> dict[str, QueueSample]:
        """Read these queues, and any other from which a worker holds tasks."""
        samples: dict[str, QueueSample] = defaultdict(QueueSample, {queue: QueueSample() for queue in queues})
        self._bindings.age(horizon.now)
        # In this order, a task that a worker takes meanwhile is seen twice and not never.
        await self._sample_lists(list(queues), samples, horizon)
        await self._sample_held(samples, horizon)
        await self._sample_lists([queue for queue in samples if queue not in queues], samples, horizon)
        keys = {
            key
            for queue, each in samples.items()
            if each.doubt != _DENIED
            for key in self._layout.lists(queue)
        }
        gone = [each for key in self._trackers.keys() - keys for each in self._trackers.pop(key).close()]
        gone += [each for sample in samples.values() for each in sample.dequeued]
        self._sightings.forget_later(
            gone + [each for some in self._held.released.values() for each in some], horizon.now
        )
        self._sampled_at = horizon.now
        self._declared &= samples.keys()
        for queue, sample in samples.items():
            if queue not in self._declared and (sample.messages or await self._bindings.is_bound(queue)):
                self._declared.add(queue)
            sample.declared = queue in self._declared
            sample.estimated |= not self.caught_up
        return dict(samples)

    async def has_grown(self, queues: Collection[str]) -> bool:
        """Whether a list of these queues is longer than at the last sample."""
        lists = (key for queue in queues for key in self._layout.lists(queue))
        lengths = {key: self._trackers[key].length for key in lists if key in self._trackers}
        empty = [key for key, length in lengths.items() if not length]
        if empty and await self._store.redis.exists(*empty):
            return True
        filled = await list_lengths(self._store, [key for key, length in lengths.items() if length])
        return any((length or 0) > lengths[key] for key, length in filled.items())

    async def _sample_lists(
        self, queues: list[str], samples: dict[str, QueueSample], horizon: Horizon
    ) -> None:
        lists = [(queue, key) for queue in queues for key in self._layout.lists(queue)]
        lengths = await list_lengths(self._store, [key for _, key in lists])
        budget, now = TimeBudget(_READING_SECONDS), horizon.now
        for queue, key in lists:
            if lengths[key] is None:
                samples[queue].doubt = _DENIED
                continue
            last_at = self._sampled_at if key in self._trackers else UNKNOWN
            if not (tracker := self._trackers.get(key)):
                tracker = self._trackers[key] = ListTracker(key, self._scripts, self._store, self._sightings)
            if lengths[key] or tracker.length:  # Most priority levels stay empty.
                await tracker.refresh(lengths[key] or 0, now=now, last_at=last_at, budget=budget)
                tracker.add_to(samples[queue], now=now, lead_seconds=horizon.lead_seconds(queue))

    async def _sample_held(self, samples: dict[str, QueueSample], horizon: Horizon) -> None:
        now, notice = horizon.now, _NOTICE_SHARE * self._layout.options.visibility_timeout
        await self._held.refresh(now=now, budget=TimeBudget(_READING_SECONDS))
        for group in self._held.groups.values():
            # A task that is routed to several queues is recorded under one tag, whoever holds it.
            queue, *others = await self._bindings.queues_of(group.route)
            if queue not in samples and len(samples) >= MAX_SAMPLED_QUEUES:
                self._store.malformed.note("queue", f"more than {MAX_SAMPLED_QUEUES} are in use")
                continue
            sample, due = samples[queue], group.due.until(now)
            sample.held[group.task] += due
            sample.held_scheduled += len(group.due) - due
            sample.held_for_eta += due * group.has_eta
            if imminent := group.due.until(now + (lead := horizon.lead_seconds(queue))) - due:
                sample.imminent.append(Imminent(group.task, imminent, True, min(lead, group.notice_seconds)))
            sample.held_lately += due - group.due.until(now - _LATELY_SECONDS)
            sample.held_long += group.due.until(now - horizon.long_seconds)
            sample.held_expired += group.restorable.until(now)
            if group.far_off or group.restorable.until(now + notice):
                sample.at_risk = AT_RISK
            sample.taken += (taken := self._held.taken.pop(group.route, ()))
            sample.delivered += len(taken)
            sample.estimated |= bool(others)
        for route, released in self._held.released.items():
            if (queue := (await self._bindings.queues_of(route))[0]) in samples:
                samples[queue].released += released
        for (route, name), count in self._held.retired.items():
            if (queue := (await self._bindings.queues_of(route))[0]) in samples:
                samples[queue].retired[name] += count
