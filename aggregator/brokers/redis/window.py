"""The front of one Redis list, kept up to date by reading each message once."""

import json
import math
from collections.abc import Collection, Sequence

from aggregator.brokers.protocols import MalformedError, Queued
from aggregator.brokers.redis.layout import Layout
from aggregator.brokers.redis.messages import queued_task
from aggregator.brokers.redis.typed_reads import list_lengths
from aggregator.runtime.store import StateStore
from heartbeat.connection import load_script
from heartbeat.readings import MAX_NAME_LENGTH

WINDOW_MESSAGES = 400
"""With WINDOW_BYTES, this keeps the rewriting of a whole window to a few milliseconds."""
WINDOW_BYTES = 384 * 1024
"""A window stops growing once it has passed this size."""
OVERSIZED_BYTES = 48 * 1024
"""A larger message is never moved, and takes up only this much of the window."""
_PAGE_BYTES = 128 * 1024
"""To read in one call, which then takes about a millisecond."""
_PAGES_AT_ONCE = 4
"""Enough to fill a window in one refresh."""
_NOTICE_SECONDS = 5
"""Long enough for every replica's next sample to learn that the list has been reordered."""


class ListWindow:
    """The Window on one Redis list."""

    def __init__(self, key: str, store: StateStore) -> None:
        self.name = key
        self.messages: list[Queued] = []
        self._read = load_script(
            store.redis, __package__, "without_body.lua", "window.lua", "read_window.lua"
        )
        self._reorder = load_script(store.redis, __package__, "window.lua", "reorder.lua")
        self._notice_key = f"{store.keys.reordered}:{key}"

    async def refresh(self, now: float) -> None:
        """Drop the messages that workers have taken, and read on until the window is full."""
        has_just_looked = False
        for _ in range(_PAGES_AT_ONCE):
            taken, length, page = await self._read(
                [self.name],
                [self._tags(), WINDOW_MESSAGES, min(self._room(), _PAGE_BYTES), int(has_just_looked)],
            )
            # A huge first message uses up the call that looks at it, so the next call does not.
            has_just_looked = not page
            self.messages = self.messages[taken:] + [_queued(*row, now=now) for row in page]
            if len(self.messages) >= min(length, WINDOW_MESSAGES) or self._room() <= 0:
                break

    async def rearrange(self, order: Sequence[Queued]) -> None:
        """Put the movable messages in this order, in one atomic call."""
        places = {message: place for place, message in enumerate(self.messages, 1)}
        wanted = [places[message] for message in order if message.is_movable]
        if wanted == sorted(wanted):
            return
        taken = await self._reorder(
            [self.name, self._notice_key],
            [self._tags(), json.dumps(wanted), WINDOW_BYTES + OVERSIZED_BYTES, _NOTICE_SECONDS],
        )
        moved = (self.messages[place - 1] for place in wanted if place > taken)
        left = self.messages[taken:] if taken >= 0 else []
        self.messages = [next(moved) if message.is_movable else message for message in left]

    def _tags(self) -> str:
        return json.dumps([message.tag for message in self.messages])

    def _room(self) -> int:
        return WINDOW_BYTES - sum(min(message.size_bytes, OVERSIZED_BYTES) for message in self.messages)


def _queued(tag: bytes, size: int, envelope: bytes, *, now: float) -> Queued:
    try:
        task = queued_task(envelope)
    except MalformedError:
        return Queued(tag.decode(), size_bytes=size, is_movable=False)
    return Queued(
        tag.decode(),
        task.task_id,
        task.name.encode(errors="replace").decode()[:MAX_NAME_LENGTH],  # As a tap would report it.
        task.retries,
        size_bytes=size,
        payload_bytes=size - len(envelope),
        # A scheduled task takes no slot when it is fetched, and is counted by its place.
        # One that can expire might do so behind those that overtook it.
        is_movable=bool(tag) and size <= OVERSIZED_BYTES and task.eta <= now and task.expires == math.inf,
    )


class RedisReorderer:
    """A window on each list of the ordered queues."""

    def __init__(self, store: StateStore, layout: Layout) -> None:
        self._store = store
        self._layout = layout
        self._windows: dict[str, ListWindow] = {}

    async def windows(self, queues: Collection[str], now: float) -> dict[str, list[ListWindow]]:
        """For each queue, an up-to-date window on each priority level that holds a message."""
        lists = {queue: self._layout.lists(queue) for queue in queues}
        lengths = await list_lengths(self._store, [key for keys in lists.values() for key in keys])
        self._windows = windows = {
            key: self._windows.get(key) or ListWindow(key, self._store)
            for key, length in lengths.items()
            if length
        }
        for window in windows.values():
            await window.refresh(now)
        return {queue: [windows[key] for key in keys if key in windows] for queue, keys in lists.items()}
