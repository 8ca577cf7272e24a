"""The Broker interface, for Redis."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import NoPermissionError

from aggregator.broker import MAX_SAMPLED_QUEUES, Envelope, Horizon, QueueSample, Reply
from aggregator.envelopes import WORKER_EVENTS, identity_of
from aggregator.redis_broker.bindings import Bindings
from aggregator.redis_broker.event_channels import EventChannels
from aggregator.redis_broker.held_index import HeldIndex
from aggregator.redis_broker.held_tasks import HeldTasks
from aggregator.redis_broker.layout import Layout
from aggregator.redis_broker.list_mirror import ListMirror
from aggregator.redis_broker.paging import Allowance, Scripts
from aggregator.redis_broker.remote_control import RemoteControl
from aggregator.redis_broker.returns import Returns, push_once
from aggregator.redis_broker.window import ListWindow
from aggregator.settings import AggregatorSettings
from aggregator.skips import Skips
from heartbeat.keys import Keys
from heartbeat.models import BEAT_SECONDS
from heartbeat.redis_address import RedisAddress
from heartbeat.store import batches

_READING_SECONDS = 0.3
_NOTICE_SHARE = 0.25
_TASK_EVENTS = ("task.multi", "task.received", "task.succeeded")


class RedisBroker:
    def __init__(
        self, redis: Redis, address: RedisAddress, settings: AggregatorSettings, skips: Skips
    ) -> None:
        options = settings.transport_options
        self._redis = redis
        self._skips = skips
        self._keys = Keys(settings.key_prefix)
        self._layout = layout = Layout(options, address.database, has_sentinels=bool(address.sentinels))
        self._scripts = scripts = Scripts(redis)
        self._events = EventChannels(redis, layout, skips, exchange=settings.event_exchange)
        self._bindings = Bindings(redis, layout)
        self._mirrors: dict[str, ListMirror] = {}
        self._windows: dict[str, ListWindow] = {}
        self._declared: set[str] = set()
        self._denied: set[str] = set()
        held_key = layout.key(options.unacked_key)
        index = HeldIndex(redis, scripts, index_key=layout.key(options.unacked_index_key), hash_key=held_key)
        self._held = HeldTasks(
            index, scripts, skips, key=held_key, visibility_timeout=options.visibility_timeout
        )
        self._control = RemoteControl(
            redis,
            layout,
            skips,
            exchange=settings.control_exchange,
            reply_to=self._keys.replies,
        )
        self.holdings = Returns(redis, layout)

    @property
    def caught_up(self) -> bool:
        return self._held.caught_up

    async def sample(self, queues: Collection[str], horizon: Horizon) -> dict[str, QueueSample]:
        samples: dict[str, QueueSample] = defaultdict(QueueSample, {queue: QueueSample() for queue in queues})
        self._bindings.age(horizon.now)
        # In this order, a task that a worker takes meanwhile is seen twice and not never.
        await self._sample_lists(list(queues), samples, horizon)
        await self._sample_held(samples, horizon)
        await self._sample_lists([queue for queue in samples if queue not in queues], samples, horizon)
        keys = {key for queue in samples for key in self._layout.lists(queue)}
        self._mirrors = {key: mirror for key, mirror in self._mirrors.items() if key in keys}
        self._declared &= samples.keys()
        self._denied &= keys
        for queue, sample in samples.items():
            if queue not in self._declared and (sample.messages or await self._bindings.is_bound(queue)):
                self._declared.add(queue)
            sample.declared = queue in self._declared
            sample.estimated |= not self.caught_up
            if self._denied and not self._denied.isdisjoint(self._layout.lists(queue)):
                sample.doubt = "the broker's ACL denies this queue's lists: add a pattern for them"
        return dict(samples)

    async def has_grown(self, queues: Collection[str]) -> bool:
        lists = (key for queue in queues for key in self._layout.lists(queue))
        keys = [key for key in lists if key in self._mirrors and key not in self._denied]
        lengths = {key: self._mirrors[key].length for key in keys}
        empty = [key for key in keys if not lengths[key]]
        if empty and await self._redis.exists(*empty):
            return True
        filled = await self._lengths([key for key in keys if lengths[key]])
        return any(length > lengths[key] for key, length in filled.items())

    async def listen(self, *, on_start: Callable[[], None], on_event: Callable[[object], None]) -> None:
        await self._events.listen(WORKER_EVENTS, on_start=on_start, on_event=on_event)

    async def listen_to_tasks(self, *, on_event: Callable[[object], None]) -> None:
        await self._events.listen(_TASK_EVENTS, on_start=lambda: None, on_event=on_event)

    async def windows(self, queues: Collection[str], now: float) -> dict[str, list[ListWindow]]:
        lists = {queue: self._layout.lists(queue) for queue in queues}
        lengths = await self._lengths([key for keys in lists.values() for key in keys])
        self._windows = windows = {
            key: self._windows.get(key) or ListWindow(key, self._scripts, notice_key=self._notice_key(key))
            for key, length in lengths.items()
            if length
        }
        for window in windows.values():
            await window.refresh(now)
        return {queue: [windows[key] for key in keys if key in windows] for queue, keys in lists.items()}

    async def ask(self, nodes: Collection[str], commands: Mapping[str, Mapping[str, object]]) -> None:
        await self._control.ask(nodes, commands)

    async def replies(self) -> list[Reply]:
        return await self._control.replies()

    def envelope_of(self, message: bytes, queue: str) -> Envelope:
        return Envelope(*identity_of(message), self.holdings.list_for(message, queue))

    async def requeue(self, message: bytes, *, queue: str, ticket: str) -> None:
        list_key = self.holdings.list_for(message, queue)
        await push_once(self._redis, self._keys, message, list_key=list_key, ticket=ticket)

    def _notice_key(self, list_key: str) -> str:
        return f"{self._keys.reordered}:{list_key}"

    async def _lengths(self, keys: list[str]) -> dict[str, int]:
        lengths: dict[str, Any] = {}
        for batch in batches(keys):
            pipeline = self._redis.pipeline(transaction=False)
            for key in batch:
                pipeline.llen(key)
            lengths.update(zip(batch, await pipeline.execute(raise_on_error=False), strict=True))
        for key, length in lengths.items():
            self._denied.discard(key)
            if isinstance(length, Exception):
                # One trigger that names another program's key must not fail every other.
                if isinstance(length, NoPermissionError):
                    self._denied.add(key)
                elif "WRONGTYPE" in str(length):
                    self._skips.note("queue", f"the key {key!r} is not a list")
                else:
                    raise length
                lengths[key] = 0
        return lengths

    async def _sample_lists(
        self, queues: list[str], samples: dict[str, QueueSample], horizon: Horizon
    ) -> None:
        lists = [(queue, key) for queue in queues for key in self._layout.lists(queue)]
        lengths = await self._lengths([key for _, key in lists])
        allowance, now = Allowance(_READING_SECONDS), horizon.now
        for queue, key in lists:
            if key not in self._mirrors:
                self._mirrors[key] = ListMirror(
                    key, self._scripts, self._skips, notice_key=self._notice_key(key)
                )
            mirror = self._mirrors[key]
            if lengths[key] or mirror.length:  # Most priority levels stay empty.
                await mirror.refresh(is_empty=not lengths[key], now=now, allowance=allowance)
                mirror.add_to(samples[queue], now=now, imminent_until=now + horizon.lead_seconds(queue))

    async def _sample_held(self, samples: dict[str, QueueSample], horizon: Horizon) -> None:
        now, notice = horizon.now, _NOTICE_SHARE * self._layout.options.visibility_timeout
        await self._held.refresh(now=now, allowance=Allowance(_READING_SECONDS))
        for group in self._held.groups.values():
            # A task that is routed to several queues is recorded under one tag, whoever holds it.
            queue, *others = await self._bindings.queues_of(group.route)
            if queue not in samples and len(samples) >= MAX_SAMPLED_QUEUES:
                self._skips.note("queue", f"more than {MAX_SAMPLED_QUEUES} are in use")
                continue
            sample, due = samples[queue], group.due.until(now)
            sample.held[group.task] += due
            sample.held_scheduled += len(group.due) - due
            sample.held_imminent += group.due.until(now + horizon.lead_seconds(queue)) - due
            sample.held_lately += due - group.due.until(now - BEAT_SECONDS - 1)
            sample.held_long += group.due.until(now - horizon.long_seconds)
            sample.held_expired += group.restorable.until(now)
            sample.held_at_risk += max(group.far_off, group.restorable.until(now + notice))
            sample.delivered += self._held.newly_held.pop(group.route, 0)
            sample.estimated |= bool(others)
