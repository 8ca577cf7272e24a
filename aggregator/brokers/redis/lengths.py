"""The lengths of many Redis lists at once."""

from collections.abc import Sequence
from typing import Any

from redis.exceptions import NoPermissionError

from aggregator.runtime.store import StateStore
from heartbeat.store import batches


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
            if "WRONGTYPE" not in str(length):
                raise length
            store.malformed.note("queue", f"the key {key!r} is not a list")
            lengths[key] = 0
    return lengths
