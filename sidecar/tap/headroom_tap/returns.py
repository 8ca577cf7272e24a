"""Hands many tasks back to a Redis broker in one call. kombu takes five round trips for each."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Iterator, Sequence

from kombu.utils.json import loads

from .journal import Task

MOST_TASKS, MOST_BYTES = 100, 128 * 1024
"""In one call, which then takes Redis about a millisecond."""

_SCRIPT = """
local is_held = {}
for list = 3, #KEYS do
  local tag, message = ARGV[2 * list - 5], ARGV[2 * list - 4]
  if is_held[tag] or redis.call('HEXISTS', KEYS[1], tag) == 1 then
    redis.call('RPUSH', KEYS[list], message)
    redis.call('HDEL', KEYS[1], tag)
    redis.call('ZREM', KEYS[2], tag)
    is_held[tag] = true
  end
end
"""
"""KEYS are `unacked`, its index, and a list for each pair of a tag and a message in ARGV."""


class _Plan:
    """Stands in for both the channel and its pipeline, so that kombu itself says what is to go where."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._lookup = lru_cache(None)(channel._lookup)
        self.pushes: list[tuple[str, str]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._channel, name)

    def rpush(self, key: str, message: str) -> None:
        self.pushes.append((key, message))

    def of(self, entry: bytes) -> list[tuple[str, str]]:
        """The lists and the message for an entry of `unacked`."""
        self.pushes = []
        type(self._channel)._do_restore_message(self, *loads(entry), self, False)
        if not self.pushes:  # kombu has only logged its error.
            raise LookupError("a message has no queue")
        return self.pushes


def in_batches(tasks: Sequence[Task]) -> Iterator[list[Task]]:
    """These tasks in their order, as many at a time as one call should take."""
    batch, size = [], 0
    for task in tasks:
        batch.append(task)
        size += task.payload_bytes
        if len(batch) == MOST_TASKS or size >= MOST_BYTES:
            yield batch
            batch, size = [], 0
    yield from [batch] if batch else []


def restore(channel: Any, tags: Sequence[object]) -> None:
    """Move each of these that is still in `unacked` to the head of its queue, the last one foremost."""
    prefix, plan = getattr(channel, "global_keyprefix", ""), _Plan(channel)
    keys = [channel.unacked_key, channel.unacked_index_key]
    arguments: list[object] = []
    with channel.conn_or_acquire() as client:
        # kombu puts its prefix before the keys of only some commands, and these two are not among them.
        for tag, entry in zip(tags, client.hmget(prefix + channel.unacked_key, tags)):
            if not entry:
                raise LookupError("a task is no longer held")
            for key, message in plan.of(entry):
                keys.append(key)
                arguments += tag, message
        client.eval(_SCRIPT, len(keys), *(prefix + key for key in keys), *arguments)
