"""The Redis that holds Headroom's state, and the hashes of JSON records that the replicas share in it."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError
from redis.asyncio import Redis

from aggregator.runtime.malformed import MalformedInput
from heartbeat.keys import Keys
from heartbeat.store import batches

T = TypeVar("T")
_RECORDS_AT_ONCE = 20
"""Records to encode in one turn of the event loop. More would keep a call from KEDA waiting."""


class StateStore(NamedTuple):
    """A client of the state Redis, our keys in it, and where to count what cannot be parsed."""

    redis: Redis
    keys: Keys
    malformed: MalformedInput


class Records(Generic[T]):
    """A small Redis hash of JSON records of one type."""

    def __init__(self, store: StateStore, key: str, kind: type[T], *, ttl_seconds: int) -> None:
        self._redis, _, self._malformed = store
        self._key = key
        self._adapter = TypeAdapter(kind)
        self._ttl_seconds = ttl_seconds
        self._parsed: dict[bytes, T | None] = {}

    async def read(self) -> dict[str, T]:
        """Every record that can be parsed, by its name."""
        texts = self._redis.hscan_iter(self._key, count=100)
        return self._records({name.decode(errors="replace"): text async for name, text in texts})

    async def write(self, changed: Mapping[str, T], *, removed: Collection[str] = ()) -> None:
        """Store some records and remove others. Storing any renews the whole hash's expiry."""
        pipeline = self._redis.pipeline(transaction=False)
        for batch in batches(list(changed.items()), _RECORDS_AT_ONCE):
            pipeline.hset(
                self._key, mapping={name: self._adapter.dump_json(record) for name, record in batch}
            )
            await asyncio.sleep(0)
        if removed:
            pipeline.hdel(self._key, *removed)
        if changed:
            pipeline.expire(self._key, self._ttl_seconds)
        await pipeline.execute()

    async def read_some(self, names: Sequence[str]) -> dict[str, T]:
        """Those of these records that exist, and can be parsed."""
        texts = [text for batch in batches(names) for text in await self._redis.hmget(self._key, list(batch))]
        return self._records(
            {name: text for name, text in zip(names, texts, strict=True) if isinstance(text, bytes)}
        )

    def _parse(self, text: bytes) -> T | None:
        try:
            return self._adapter.validate_json(text)
        except ValidationError:
            self._malformed.note("record", f"in the hash {self._key!r}")
            return None

    def _records(self, texts: Mapping[str, bytes]) -> dict[str, T]:
        """Parse these texts into records, without parsing again any that was in the last read."""
        self._parsed = {
            text: self._parsed[text] if text in self._parsed else self._parse(text) for text in texts.values()
        }
        return {name: record for name, text in texts.items() if (record := self._parsed[text]) is not None}


def is_wrong_type(error: Exception) -> bool:
    """Whether Redis refused a command because another program has given its key another type."""
    return "WRONGTYPE" in str(error)
