"""Puts tasks back in their queues, as kombu itself would: at the head, and marked as redelivered."""

from aggregator.brokers.kombu_format import envelope_of
from aggregator.brokers.protocols import Delivery, Envelope
from aggregator.brokers.redis.bindings import Bindings
from aggregator.brokers.redis.layout import Layout
from aggregator.brokers.redis.messages import held_message, priority_of, redelivered
from aggregator.runtime.store import StateStore
from heartbeat.connection import load_script
from heartbeat.in_flight import KEEP_SECONDS

_RECORDING_SECONDS = 1.0
"""The most from the tap's note of a delivery to kombu's. A later one with that tag is another worker's."""


class RedisRecovery:
    """The Restorer and the Requeuer for Redis. A held task is touched only while it is the dead worker's."""

    def __init__(self, store: StateStore, layout: Layout, bindings: Bindings) -> None:
        self._store, self._layout, self._bindings = store, layout, bindings
        self._keys = layout.held_keys
        self._script = load_script(store.redis, __package__, "take_held.lua")

    async def held_message(self, delivery: Delivery) -> bytes | None:
        """The message of a held task. None once it has been acknowledged or restored."""
        entry = await self._script(self._keys, [*_identity(delivery), "read"])
        return held_message(entry) if entry else None

    async def restore(self, delivery: Delivery, message: bytes) -> bool:
        """Move a held task to the head of its list. Returns whether it was still held."""
        keys = [*self._keys, self._list_for(delivery.queue, message)]
        return bool(await self._script(keys, [*_identity(delivery), "restore", redelivered(message)]))

    async def discard(self, delivery: Delivery) -> None:
        """Acknowledge a held task, if it is still held."""
        await self._script(self._keys, [*_identity(delivery), "discard"])

    def envelope_of(self, message: bytes, queue: str) -> Envelope:
        """The task's id, whether the message is whole, and the list that it would go back to."""
        return envelope_of(message, self._list_for(queue, message))

    async def requeue(self, message: bytes, *, queue: str, ticket: str) -> None:
        """Queue a parked task, once for each ticket."""
        await push_once(self._store, redelivered(message), self._list_for(queue, message), ticket)

    def _list_for(self, queue: str, message: bytes) -> str:
        """The list of a message's priority. Under another `sep`, workers read only the first by our name."""
        is_in_doubt = queue in self._bindings.with_other_sep
        return self._layout.list_for(queue, 0 if is_in_doubt else priority_of(message))


def _identity(delivery: Delivery) -> tuple[str, float, float]:
    return delivery.tag, delivery.received_at, delivery.received_at + _RECORDING_SECONDS


async def push_once(store: StateStore, message: bytes | str, list_key: str, ticket: str) -> None:
    """Put a message at the head of a list, unless that has been done for this ticket before."""
    script = load_script(store.redis, __package__, "push_once.lua")
    await script([list_key, f"{store.keys.requeued}:{ticket}"], [message, KEEP_SECONDS])
