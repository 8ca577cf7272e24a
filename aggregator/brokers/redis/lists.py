"""Follows many Redis lists in a few round trips. Most are empty, and cost next to nothing."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from redis.exceptions import NoPermissionError

from aggregator.brokers.redis.list_follower import READING_SECONDS, ListFollower, ListScripts
from aggregator.brokers.redis.typed_reads import list_lengths
from aggregator.brokers.sightings import BEFORE_WE_LOOKED
from aggregator.runtime.store import StateStore
from heartbeat.store import batches

F = TypeVar("F", bound=ListFollower)

_LISTS_AT_ONCE = 25
"""Lists to locate in one round trip, and to take in before the event loop gets a turn."""


class Lists(Generic[F]):
    """A follower for each list that has ever held a message."""

    def __init__(self, store: StateStore, scripts: ListScripts, new_follower: Callable[[str], F]) -> None:
        self._store, self._scripts, self._new_follower = store, scripts, new_follower
        self.followers: dict[str, F] = {}
        self.denied: set[str] = set()
        """The lists that the broker's ACL keeps from us."""
        self._seen: Collection[str] = ()
        self._refreshed_at = BEFORE_WE_LOOKED

    async def refresh(self, keys: Sequence[str], now: float) -> list[F]:
        """Bring these lists' followers up to date. Returns the followers that are no longer wanted."""
        lengths = await self._lengths(keys, known=self.followers)
        self.denied = {key for key, length in lengths.items() if length is None}
        seen, ends_at = set(keys) - self.denied, time.monotonic() + READING_SECONDS
        dropped = [self.followers.pop(key) for key in self.followers.keys() - seen]
        for key in lengths.keys() - self.followers.keys():
            if lengths[key]:
                self.followers[key] = self._new_follower(key)
        moving = [
            (key, each)
            for key, each in self.followers.items()
            if lengths[key] or each.length or each.popped or each.pushed
        ]
        for batch in batches(moving, _LISTS_AT_ONCE):
            pipeline, asked = self._store.redis.pipeline(transaction=False), []
            for key, follower in batch:
                if arguments := follower.question(lengths[key] or 0, now):
                    asked.append(key)
                    pipeline.evalsha(self._scripts.locate.sha, 2, *follower.keys, *arguments)
            answers = dict(zip(asked, await pipeline.execute(raise_on_error=False), strict=True))
            for key, follower in batch:
                last_at = self._refreshed_at if key in self._seen else BEFORE_WE_LOOKED
                await follower.refresh(
                    lengths[key] or 0, answers.get(key), now=now, last_at=last_at, ends_at=ends_at
                )
        self._seen, self._refreshed_at = seen, now
        return dropped

    async def have_grown(self, keys: Iterable[str]) -> bool:
        """Whether one of these lists is longer than at the last refresh."""
        seen = [key for key in keys if key in self._seen]
        filled = {key: each.length for key in seen if (each := self.followers.get(key)) and each.length}
        lengths = await self._lengths(seen, known=filled)
        return any((length or 0) > filled.get(key, 0) for key, length in lengths.items())

    async def shrinkage(self, keys: Iterable[str]) -> dict[str, int]:
        """How much shorter each of these lists is than at the last refresh."""
        before = {key: each.length for key in keys if (each := self.followers.get(key)) and each.length}
        lengths = await list_lengths(self._store, list(before))
        return {key: max(0, before[key] - (length or 0)) for key, length in lengths.items()}

    async def _lengths(self, keys: Sequence[str], *, known: Collection[str]) -> dict[str, int | None]:
        """The lengths of the known lists, and of any others unless one command shows them all to be empty."""
        wanted = [key for key in keys if key in known]
        for batch in batches([key for key in keys if key not in known], 1000):
            with suppress(NoPermissionError):
                if not await self._store.redis.exists(*batch):
                    continue
            wanted += batch
        return await list_lengths(self._store, wanted)
