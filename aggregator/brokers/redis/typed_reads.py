"""Reads of the broker's keys that a key of the wrong type does not fail."""

from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

from redis.exceptions import NoPermissionError, ResponseError

from aggregator.runtime.store import StateStore, is_wrong_type
from heartbeat.store import batches

T = TypeVar("T")


async def unless_wrong_type(store: StateStore, key: str, reading: Awaitable[T], otherwise: T) -> T:
    """The result of reading a key, or `otherwise` if the key has another type, which is noted."""
    try:
        return await reading
    except ResponseError as error:
        if not is_wrong_type(error):
            raise
        store.malformed.note("key", f"{key!r} has another type than its framework writes")
        return otherwise


async def list_lengths(store: StateStore, keys: Sequence[str]) -> dict[str, int | None]:
    """Each list's length, or None where the ACL denies it. One bad key does not fail the others."""
    lengths: dict[str, Any] = {}
    for batch in batches(keys):
        pipeline = store.redis.pipeline(transaction=False)
        for key in batch:
            pipeline.llen(key)
        lengths.update(zip(batch, await pipeline.execute(raise_on_error=False), strict=True))
    for key, length in lengths.items():
        if isinstance(length, NoPermissionError):
            lengths[key] = None
        elif isinstance(length, Exception):
            if not is_wrong_type(length):
                raise length
            store.malformed.note("queue", f"the key {key!r} is not a list")
            lengths[key] = 0
    return lengths
