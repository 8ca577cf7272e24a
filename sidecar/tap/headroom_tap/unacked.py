"""The worker's tasks in Redis's `unacked` hash. They stay there through a lost connection, as does this.

kombu would put a task back through its exchange, in five round trips. Here it goes to the list that it came
from, and only while its entry is still the one that this worker made, so a step can safely be tried twice.
"""

from __future__ import annotations

import threading
import time
from typing import Any, Iterator
from weakref import WeakSet

from kombu.utils.json import dumps

from . import clock
from .channel import Listener
from .task import BROKER, LENT, Task

MOST_TASKS, MOST_BYTES = 100, 128 * 1024
"""To put back in one call, which then takes Redis about a millisecond."""
MOST_AHEAD = 10_000
"""How many of other workers' returned tasks may lie ahead of a lent one, for it still to be found."""
ACK_SECONDS = 1.0
"""Celery acknowledges or rejects a task within this long of its end, or never."""

_IS_OURS = """
local function is_ours(tag, earliest, latest)
  local at = tonumber(redis.call('ZSCORE', KEYS[2], tag) or -1)
  return at >= tonumber(earliest) and at <= tonumber(latest) and redis.call('HEXISTS', KEYS[1], tag) == 1
end
"""
_PUT_BACK = f"""{_IS_OURS}
local moved = {{}}
for n = 1, #KEYS - 2 do
  local tag, earliest, latest, message = unpack(ARGV, 4 * n - 3, 4 * n)
  moved[n] = is_ours(tag, earliest, latest) and 1 or 0
  if moved[n] == 1 then
    redis.call('RPUSH', KEYS[n + 2], message)
    redis.call('HDEL', KEYS[1], tag)
    redis.call('ZREM', KEYS[2], tag)
  end
end
return moved
"""
"""KEYS are `unacked`, its index, and a list for each four of ARGV."""
_TAKE_BACK = f"""{_IS_OURS}
local tag, earliest, latest, message, route, depth = unpack(ARGV)
if is_ours(tag, earliest, latest) then return 1 end
if not string.find(redis.call('LINDEX', KEYS[3], -1) or '', '"redelivered"', 1, true) then return -1 end
if not redis.call('LPOS', KEYS[3], message, 'RANK', -1, 'MAXLEN', depth) then return 0 end
redis.call('LREM', KEYS[3], -1, message)
redis.call('ZADD', KEYS[2], earliest, tag)
redis.call('HSET', KEYS[1], tag, '[' .. message .. ', ' .. string.sub(route, 2))
return 1
"""
"""Returns 1 if the task is ours, 0 if it has gone, and -1 if so has every task that was put on its list."""
_TRIAL = "redis.call('ZSCORE', KEYS[2], '') redis.call('HEXISTS', KEYS[1], '')"
_RECORD = """
redis.call('ZREM', KEYS[2], ARGV[1])
redis.call('ZADD', KEYS[2], ARGV[2], ARGV[1])
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
"""
"""A full Redis lets a script go on that begins by removing. The entry only replaces what BRPOP has freed."""


class Unacked:
    """Moves this worker's tasks between `unacked` and their queues."""

    def __init__(self, listener: Listener) -> None:
        self.held: dict[object, Task] = {}
        self._listener = listener
        self._lock = threading.Lock()
        """Held while a task is on its way to or from its queue."""
        self._lent: WeakSet[Task] = WeakSet()
        """The lent tasks that may still be in their queues. Celery forgets some when it reconnects."""
        self._orphans: set[Task] = set()
        """The held tasks that kombu no longer looks after."""
        self._unsent_acks: set[Task] = set()

    def attach(self, channel: Any) -> None:
        """Take kombu's new channel."""
        self._channel, self._client = channel, channel._create_client()
        # kombu puts its prefix before the keys of only some commands, and EVAL is not among them.
        self._prefix = channel.global_keyprefix
        self._keys = self._prefix + channel.unacked_key, self._prefix + channel.unacked_index_key

    def may_run_scripts(self) -> bool:
        """Whether the worker's ACL allows our scripts. Without them, tasks go back only by kombu's means."""
        try:
            self._client.eval(_TRIAL, 2, *self._keys)
        except self._channel.ResponseError:
            return False
        except self._channel.connection_errors:  # The worker is about to reconnect, and ask again.
            pass
        return True

    def add(self, task: Task, message: Any) -> None:
        """Note a task that has just been recorded."""
        task.raw, task.recorded = message._raw, (task.received_at, time.time())
        self.held[task.delivery_tag] = task

    def record(self, message: Any, queue: str) -> None:
        """Record a message that a full Redis has refused to record for kombu."""
        entry = dumps([message._raw, "", queue])
        self._client.eval(_RECORD, 2, *self._keys, message.delivery_tag, time.time(), entry)
        self._channel.qos._flush()
        self._channel.qos._quick_append(message.delivery_tag, message)

    def let_go(self, tag: object, *, is_queued_again: bool) -> None:
        """Forget a task that is no longer in `unacked`."""
        if task := self.held.pop(tag, None):
            self._orphans.discard(task)
            self._listener.let_go(task, is_queued_again)

    def adopt(self) -> None:
        """Take over the tasks of a lost channel. kombu would restore even those that still run, or none."""
        for tag, task in list(self.held.items()):
            self._channel.qos._quick_ack(tag)
            self._orphans.add(task)

    def settle_later(self, tag: object, *, requeue: bool) -> None:
        """Have `tidy` acknowledge or requeue a task, since kombu could not."""
        if task := self.held.get(tag):
            self._channel.qos._quick_ack(tag)
            if requeue:
                task.is_finished, task.owner = False, BROKER
                self._orphans.add(task)
            else:
                self._unsent_acks.add(task)

    def tidy(self, *, is_last: bool, may_lend: bool) -> None:
        """Send the acknowledgements that are owed, and put back the tasks that Celery may have forgotten."""
        if not (self._orphans or self._unsent_acks):
            return
        long_ago, orphans = clock.now() - ACK_SECONDS * (not is_last), list(self._orphans)
        ended = {each for each in orphans if 0 < each.ended_at <= long_ago}
        self._unsent_acks.update(each for each in ended if each.is_finished)
        for task in list(self._unsent_acks):
            if self.held.get(task.delivery_tag) is task:
                self._client.zrem(self._channel.unacked_index_key, task.delivery_tag)
                self._client.hdel(self._channel.unacked_key, task.delivery_tag)
                self.let_go(task.delivery_tag, is_queued_again=False)
            self._unsent_acks.discard(task)
        orphans.sort(key=lambda each: each.delivered_at)
        self.lend(orphans if may_lend and not is_last else [])
        self.hand_back([each for each in orphans if is_last or each.owner == BROKER or each in ended])

    def hand_back(self, tasks: list[Task]) -> None:
        """Put held tasks at the head of their queues, the first one foremost."""
        with self._lock:
            for batch in self._in_batches(tasks):
                try:
                    self._put_back(batch)
                except self._channel.ResponseError:  # An ACL may deny the script, and allow kombu's way.
                    if any(task.is_in_doubt for task in batch):
                        raise
                    for task in batch:
                        self._channel.qos.restore_by_tag(task.delivery_tag, self._client)
                for task in batch:
                    self.let_go(task.delivery_tag, is_queued_again=True)

    def lend(self, tasks: list[Task]) -> None:
        """Put back those of these tasks that have no owner, and remember to look for them there."""
        with self._lock:
            for batch in self._in_batches([each for each in tasks if each.owner in (None, LENT)]):
                batch = [task for task in batch if task.claim(LENT) == LENT]
                try:
                    moved = self._put_back(batch)
                except self._channel.ResponseError:
                    for task in (each for each in batch if not each.is_in_doubt):
                        task.release()
                    raise
                for task, has_moved in zip(batch, moved):
                    task.may_be_lent = False
                    self.let_go(task.delivery_tag, is_queued_again=True)
                    if has_moved or task.is_in_doubt:
                        self._lent.add(task)
                    else:  # Its entry has gone, so the worker's copy may be the only one.
                        task.release()

    def take_back(self, task: Task) -> bool:
        """Move a lent task from its queue to `unacked` again. Returns whether it was still there."""
        with self._lock:
            if task.owner != LENT:
                return task.owner != BROKER
            task.owner, tag = BROKER, task.delivery_tag
            if self.held.setdefault(tag, task) is not task:  # This worker has fetched it anew.
                return False
            try:
                is_ours = self._fetch(task)
            except (*self._channel.connection_errors, self._channel.ResponseError):
                self._orphans.add(task)  # It is in one place or the other. `tidy` makes that the queue.
                return False
            if is_ours:
                task.release()
            else:
                self.let_go(tag, is_queued_again=True)
            return is_ours

    def _fetch(self, task: Task) -> bool:
        if task in self._lent:
            self._lent.discard(task)
            task.received_at = time.time()
            task.delivered_at = clock.now()
            task.is_redelivered = True
            task.recorded = task.received_at, task.received_at
            self._listener.hold_again(task)
        elif not task.received_at:
            return False
        key = self._list_of(task)
        route = dumps(["", task.queue])
        depth = len(self._lent) + MOST_AHEAD
        arguments = task.delivery_tag, *task.recorded, _redelivered(task.raw), route, depth
        found = int(self._client.eval(_TAKE_BACK, 3, *self._keys, key, *arguments))
        if found < 0:
            self._lent = WeakSet(each for each in self._lent if self._list_of(each) != key)
        elif found:  # So that kombu counts it, and restores it at exit. For that it needs only the tag.
            task.is_in_doubt = False
            self._channel.qos._flush()
            self._channel.qos._quick_append(task.delivery_tag, None)
        return found > 0

    def _put_back(self, batch: list[Task]) -> list[int]:
        """Returns whether each task was still ours. After a failure they are orphans, for `tidy` to retry."""
        keys, arguments = [*self._keys, *map(self._list_of, batch)], []
        for task in batch:
            # First, or kombu would restore it again at exit, from under the worker that has it by then.
            self._channel.qos._quick_ack(task.delivery_tag)
            arguments += [task.delivery_tag, *task.recorded, _redelivered(task.raw)]
        try:
            return list(self._client.eval(_PUT_BACK, len(keys), *keys, *arguments))
        except Exception as error:
            for task in batch:
                task.is_in_doubt |= not isinstance(error, self._channel.ResponseError)
                self._orphans.add(task)
            raise

    def _in_batches(self, tasks: list[Task]) -> Iterator[list[Task]]:
        """Those of the tasks that are held, newest first, as many at a time as one call should take."""
        batch, size = [], 0
        for task in reversed(tasks):
            if self.held.get(task.delivery_tag) is task:
                batch.append(task)
                size += task.payload_bytes
            if len(batch) == MOST_TASKS or size >= MOST_BYTES:
                yield batch
                batch, size = [], 0
        yield from [batch] if batch else []

    def _list_of(self, task: Task) -> str:
        priority = self._channel._get_message_priority(task.raw, reverse=False)
        return f"{self._prefix}{self._channel._q_for_pri(task.queue, priority)}"


def _redelivered(raw: Any) -> str:
    """A message's text, marked as kombu marks one that it restores."""
    info = {**raw["properties"]["delivery_info"], "redelivered": True}
    headers = {**(raw.get("headers") or {}), "redelivered": True}
    return str(dumps({**raw, "headers": headers, "properties": {**raw["properties"], "delivery_info": info}}))
