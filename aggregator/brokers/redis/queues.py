"""Reads kombu's lists and its hash of held tasks into one sample for each queue."""

from collections.abc import Collection
from functools import lru_cache
from itertools import chain

from aggregator.brokers.redis.bindings import Bindings
from aggregator.brokers.redis.held_tasks import HeldTasks
from aggregator.brokers.redis.layout import Layout
from aggregator.brokers.redis.list_follower import ListScripts
from aggregator.brokers.redis.lists import Lists
from aggregator.brokers.redis.task_list import STILL_READING, TaskList
from aggregator.brokers.samples import MAX_SAMPLED_QUEUES, Horizon, Imminent, QueueSample, Samples
from aggregator.brokers.sightings import Sighting, Sightings
from aggregator.model.fleet import Fleet
from aggregator.model.queue import RATE_WINDOW_SECONDS
from aggregator.runtime.store import StateStore
from heartbeat.models import BEAT_SECONDS

_NOTICE_SHARE = 0.25
"""A held task is at risk once no more than this share of the visibility timeout is left."""
AT_RISK = (
    "has tasks that are held for about as long as the visibility timeout, after which Celery runs them "
    "again: raise visibility_timeout above your longest task and ETA, in Celery and in --transport-options"
)
_OTHER_SEP = (
    "has a binding with another `sep` than the aggregator's, so tasks with a priority may go uncounted: "
    "give Celery's broker_transport_options as --transport-options, or else remove the old binding"
)
_DENIED = "the broker's ACL denies this queue's lists: add a pattern for them"
_LATELY_SECONDS = BEAT_SECONDS + 1
"""A task that fell due this recently may not be in any sidecar's heartbeat yet."""


class RedisQueues:
    """The QueueReader for Redis."""

    def __init__(self, store: StateStore, layout: Layout, bindings: Bindings) -> None:
        self._store = store
        self._layout = layout
        self._bindings = bindings
        self._sightings = Sightings()
        self.sightings = self._sightings.by_key
        self._held = HeldTasks(store, layout, self._sightings)
        scripts = ListScripts.load(store.redis, "redis/without_body.lua")
        self._lists = Lists(store, scripts, lambda key: TaskList(key, scripts, store, self._sightings))
        self._keys_of = lru_cache(MAX_SAMPLED_QUEUES)(layout.lists)
        self._declared: set[str] = set()
        self._holding: dict[str, float] = {}
        """When workers last held tasks from each queue."""

    @property
    def caught_up(self) -> bool:
        """Whether the last sample saw every held task."""
        return self._held.caught_up

    async def sample(self, queues: Collection[str], horizon: Horizon, fleet: Fleet) -> dict[str, QueueSample]:
        """Read these queues, and any other from which a worker holds tasks."""
        samples = {queue: QueueSample() for queue in (*queues, *self._holding)}
        self._bindings.age(horizon.now)
        # In this order, a task that a worker takes meanwhile is seen twice, which can be told, and not never.
        gone = await self._sample_lists(samples, horizon)
        await self._sample_held(samples, horizon)
        await self._count_as_held_alone(samples, horizon.now)
        self._sightings.forget_later([*gone, *chain(*self._held.released.values())], horizon.now)
        self._declared &= samples.keys()
        self._bindings.with_other_sep &= samples.keys()
        for queue, sample in samples.items():
            if queue not in self._declared and (
                await self._bindings.is_bound(queue) or _has_messages(sample)
            ):
                self._declared.add(queue)
            sample.declared = queue in self._declared
            sample.estimated |= not self.caught_up
            if queue in self._bindings.with_other_sep:
                sample.warning = sample.warning or _OTHER_SEP
        return samples

    async def has_grown(self, queues: Collection[str]) -> bool:
        """Whether a list of these queues is longer than at the last sample."""
        return await self._lists.have_grown(key for queue in queues for key in self._keys_of(queue))

    async def _sample_lists(self, samples: Samples, horizon: Horizon) -> list[Sighting]:
        """Add the queued tasks to the samples. Returns the messages that have left their lists."""
        queue_of = {key: queue for queue in samples for key in self._keys_of(queue)}
        dropped = await self._lists.refresh(list(queue_of), horizon.now)
        for key, follower in self._lists.followers.items():
            if follower.length or follower.dequeued or follower.popped:
                follower.add_to(
                    samples[queue := queue_of[key]], now=horizon.now, lead_seconds=horizon.lead_seconds(queue)
                )
        for key in self._lists.denied:
            samples[queue_of[key]].doubt = _DENIED
        return list(chain(*(each.close() for each in dropped), *(each.dequeued for each in samples.values())))

    async def _sample_held(self, samples: dict[str, QueueSample], horizon: Horizon) -> None:
        now, notice = horizon.now, _NOTICE_SHARE * self._layout.options.visibility_timeout
        await self._held.refresh(now)
        self._holding = {
            queue: at for queue, at in self._holding.items() if abs(now - at) < RATE_WINDOW_SECONDS
        }
        for group in self._held.groups.values():
            # A task that is routed to several queues is recorded under one tag, whoever holds it.
            queue, *others = await self._bindings.queues_of(group.route)
            if queue not in samples and len(samples) >= MAX_SAMPLED_QUEUES:
                self._store.malformed.note("queue", f"more than {MAX_SAMPLED_QUEUES} are in use")
                continue
            self._holding[queue] = now
            sample = samples.get(queue) or samples.setdefault(queue, QueueSample(doubt=STILL_READING))
            if due := group.due.until(now):
                sample.held[group.task] = sample.held.get(group.task, 0) + due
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
                samples[queue].retired[name] = samples[queue].retired.get(name, 0) + count

    async def _count_as_held_alone(self, samples: Samples, now: float) -> None:
        """Take out of the queued counts the tasks that a worker took just after their list was read.

        A task also seems to be in both places if another was restored to its place, or if it was copied to
        several queues. Its list is then no shorter than it was.
        """
        twice = {
            queue: found
            for queue, sample in samples.items()
            if (found := [each for each in sample.taken if each.places > 1])
        }
        shrinkage = await self._lists.shrinkage(chain(*map(self._keys_of, twice))) if twice else {}
        for queue, found in twice.items():
            sample = samples[queue]
            for each in found[: sum(shrinkage.get(key, 0) for key in self._keys_of(queue))]:
                if each.since > now:
                    sample.queued_scheduled = max(0, sample.queued_scheduled - 1)
                else:
                    sample.queued = max(0, sample.queued - 1)


def _has_messages(sample: QueueSample) -> bool:
    return any(
        (sample.queued, sample.queued_scheduled, sample.queued_expired, sample.held, sample.held_scheduled)
    )
