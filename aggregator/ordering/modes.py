"""The mode of each queue's order, from --order and from `headroom order`."""

from typing import Any

from aggregator.model.ordering import OrderMode
from aggregator.runtime.store import StateStore
from heartbeat.settings import split_pairs, unquote

MAX_ORDERED_QUEUES = 100
"""The most queues that may have a mode, since each ordered queue is read ten times a second."""
REFUSAL = (
    "ordering needs Celery on a Redis broker: use RabbitMQ's priorities, Sidekiq's queue weights, "
    "or on SQS a queue of their own for the quick tasks"
)
_NOTICE_SECONDS = 60
"""The note that ordering is refused expires soon, in case the broker is changed."""


def parse_modes(text: Any) -> Any:
    """Read --order, which is like "celery=active,mail=shadow"."""
    if not isinstance(text, str):
        return text
    modes: dict[str, OrderMode] = {}
    for item in split_pairs(text):
        queue, _, word = map(unquote, item.rpartition("="))
        if not queue or word.lower() not in set(OrderMode):
            raise ValueError(
                "should be like celery=active,mail=shadow; the modes are fifo, shadow and active"
            )
        if modes.setdefault(queue, OrderMode(word.lower())) != word.lower():
            raise ValueError(f"gives {queue!r} two modes")
    if len(modes) > MAX_ORDERED_QUEUES:
        raise ValueError(f"should name at most {MAX_ORDERED_QUEUES} queues")
    return tuple(modes.items())


class Overrides:
    """The modes that an operator has set. They win over --order, and never expire."""

    def __init__(self, store: StateStore) -> None:
        self._redis = store.redis
        self._key = store.keys.orders
        self._unorderable = store.keys.unorderable

    async def note_refusal(self) -> None:
        """Leave a note that the broker cannot be ordered, for `headroom order`, which does not know it."""
        await self._redis.set(self._unorderable, 1, ex=_NOTICE_SECONDS)

    async def are_refused(self) -> bool:
        """Whether an aggregator has left that note lately."""
        return bool(await self._redis.exists(self._unorderable))

    async def read(self) -> dict[str, OrderMode]:
        """Each queue's mode. One that only a later release knows is taken as fifo."""
        known = {mode.encode(): mode for mode in OrderMode}
        return {
            queue.decode(errors="replace"): known.get(word, OrderMode.FIFO)
            async for queue, word in self._redis.hscan_iter(self._key, count=MAX_ORDERED_QUEUES)
        }

    async def set(self, queue: str, mode: OrderMode) -> None:
        """Set a queue's mode."""
        await self._redis.hset(self._key, queue, mode)

    async def clear(self, queue: str) -> None:
        """Leave a queue to --order again."""
        await self._redis.hdel(self._key, queue)
