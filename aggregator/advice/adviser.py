"""Keeps each pool's advice, and works it out again when someone asks and the pool or its load has changed."""

import asyncio
import logging
import math
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal
from zlib import crc32

from aggregator.advice import advising
from aggregator.advice.evidence import HISTORY_SECONDS, Evidence, evidence_of
from aggregator.advice.item import MIB, Advice
from aggregator.advice.memory import fits, memory
from aggregator.history.store import History, pool_series, queue_series
from aggregator.model.snapshot import Snapshot
from aggregator.runtime.replica import Replica
from aggregator.runtime.store import Records
from aggregator.runtime.view_thread import in_view_thread
from heartbeat.outages import Outage
from heartbeat.waiting import is_set_within

log = logging.getLogger(__name__)

PAUSE_SECONDS = 0.2
"""The pause between two passes over the pools."""
_FRESH_SECONDS, _FRESH_FOR_COST = 5.0, 20
"""A pass is not repeated for this long, nor for this many times as long as it took to read the history."""
_SAME_LOAD = 1.25
"""A load whose figures are all within this factor of what they were has not changed."""
_SMALL_SHARE = 0.2
"""Task names with less of the work all count as having this much, so that a rare one changes no load."""
_REPLAY_SECONDS, _RETRY_SECONDS = 600, 3600
"""The longest that one pool's replays may take, and the pause after they have failed."""
_KEEP_SECONDS = 8 * 86400
_ONE_AT_A_TIME = asyncio.Lock()
"""Shared by all the apps, so that advice never takes more than one process."""


@dataclass(frozen=True, slots=True)
class PoolAdvice:
    """One pool's advice, and what it rests on. It is only a cache, which keeps the replicas in agreement."""

    version: Literal[1]
    settings_digest: int
    load: Mapping[str, float]
    history_seconds: float
    tasks: int
    mean_pods: float
    withheld: str | None
    advice: Sequence[Advice] = ()

    def is_like(self, other: "PoolAdvice") -> bool:
        """Whether both rest on the same settings, much the same load, and about as much history."""
        keys = self.load.keys() | other.load.keys()
        pairs = [(self.load.get(key, _SMALL_SHARE), other.load.get(key, _SMALL_SHARE)) for key in keys]
        return (
            (self.settings_digest, self.withheld) == (other.settings_digest, other.withheld)
            and all(max(pair) <= _SAME_LOAD * min(pair) for pair in pairs)
            and other.history_seconds <= 2 * self.history_seconds
        )


class Adviser:
    """One app's advice. Its job does nothing until someone asks."""

    def __init__(self, replica: Replica) -> None:
        self.outage = Outage(log, "work out advice")
        self._latest, store = replica.latest, replica.store
        self._history = History(store)
        self._records = Records(store, store.keys.advice, PoolAdvice, ttl_seconds=_KEEP_SECONDS)
        self._pools: dict[str, PoolAdvice] = {}
        self._wanted, self._done = asyncio.Event(), asyncio.Event()
        self._fresh_until = 0.0
        self._failures: dict[str, tuple[float, str]] = {}

    async def read(self, patience_seconds: float) -> dict[str, Any]:
        """The advice, with the largest gain first. It waits this long for any that is being worked out."""
        if time.monotonic() > self._fresh_until:
            self._done.clear()
            self._wanted.set()
        await is_set_within(self._done, patience_seconds)
        if self.outage.description and self._done.is_set():
            raise OSError(self.outage.description)
        items = [(each, pool) for pool in self._pools.values() for each in pool.advice]
        items.sort(key=lambda item: (item[0].gain_in != "OOM kills", -item[0].gain * item[1].mean_pods))
        return {
            "advice": [asdict(each) | _basis(pool) for each, pool in items],
            "pools": [
                {"pool": name, "items": len(each.advice), "withheld": each.withheld} | _basis(each)
                for name, each in sorted(self._pools.items())
            ],
            "complete": self._done.is_set(),
        }

    async def work(self) -> None:
        """Once someone has asked, bring each pool's advice up to date."""
        await self._wanted.wait()
        reading_seconds = 0.0
        try:
            stored, pools = await self._records.read(), {}
            snapshot = self._latest.current()
            for name in filter(snapshot.coverage.is_in_use, list(snapshot.pools)):
                began_at = time.monotonic()
                evidence = await self._evidence(name, snapshot)
                reading_seconds += time.monotonic() - began_at
                if evidence:
                    pools[name] = self._pools[name] = await self._advice(evidence, stored.get(name))
            self._pools = pools
            await self._records.write({}, removed=stored.keys() - snapshot.pools.keys())
        finally:
            self._fresh_until = time.monotonic() + max(_FRESH_SECONDS, _FRESH_FOR_COST * reading_seconds)
            self._wanted.clear()
            self._done.set()

    async def _evidence(self, pool: str, snapshot: Snapshot) -> Evidence | None:
        queues = {name: queue_series(name) for name in snapshot.pools[pool].queues}
        present = await self._history.open.read_some([pool_series(pool), *queues.values()])
        since, now = snapshot.now - HISTORY_SECONDS, snapshot.now
        own, *theirs = [
            await self._history.read(each, present.get(each), since=since, now=now)
            for each in (pool_series(pool), *queues.values())
        ]
        return await in_view_thread(evidence_of, pool, own, dict(zip(queues, theirs, strict=True)), snapshot)

    async def _advice(self, evidence: Evidence, stored: PoolAdvice | None) -> PoolAdvice:
        """A pool's advice. That on memory is cheap, and too urgent to be kept."""
        new = await in_view_thread(_without_advice, evidence)
        on_memory = await in_view_thread(list, memory(evidence))
        failed_at, failure = self._failures.get(evidence.pool, (-math.inf, ""))
        if new.withheld or time.monotonic() - failed_at < _RETRY_SECONDS:
            return replace(new, advice=on_memory, withheld=new.withheld or failure)
        if not (stored and stored.is_like(new)):
            try:
                stored = replace(new, advice=await _in_another_process(evidence))
            except OSError as error:
                self._failures[evidence.pool] = time.monotonic(), str(error)
                return replace(new, advice=on_memory, withheld=str(error))
            await self._records.write({evidence.pool: stored})
        return replace(
            stored, advice=[*on_memory, *(each for each in stored.advice if each.kind != "memory")]
        )


def _basis(pool: PoolAdvice) -> dict[str, float]:
    return {"history_seconds": pool.history_seconds, "tasks": pool.tasks}


def _without_advice(evidence: Evidence) -> PoolAdvice:
    whole, seconds = evidence.whole, evidence.whole.seconds or 1
    work = sum(each.seconds for each in evidence.names.values())
    load = {
        "tasks": evidence.tasks / seconds,
        "work": (work or whole.busy_seconds) / seconds,
        "memory": whole.usage.peak_bytes / MIB if whole.usage else 0,
        **{
            f"{key}": each.seconds / work
            for key, each in evidence.names.items()
            if each.seconds > _SMALL_SHARE * work
        },
    }
    scaling = replace(
        evidence.scaling, targets=evidence.scaling.targets if evidence.scaling.has_target else {}
    )
    troubles = evidence.oom_kills, evidence.has_missed, fits(evidence, evidence.settings.slots)
    digest = crc32(repr((evidence.settings, scaling, troubles)).encode())
    return PoolAdvice(
        1,
        digest,
        load,
        round(whole.seconds),
        evidence.tasks,
        whole.pod_seconds / seconds,
        evidence.why_not_replayed,
    )


async def _in_another_process(evidence: Evidence) -> list[Advice]:
    """A pool's advice. Raises OSError."""
    pipe = asyncio.subprocess.PIPE
    text = await in_view_thread(advising.EVIDENCE.dump_json, evidence)
    async with _ONE_AT_A_TIME:
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", advising.__name__, stdin=pipe, stdout=pipe
        )
        try:
            answer, _ = await asyncio.wait_for(process.communicate(text), _REPLAY_SECONDS)
        except TimeoutError:
            raise OSError("its replays took too long: give the aggregator more CPU") from None
        finally:
            with suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        raise OSError("its replays failed: see the aggregator's log")
    return advising.ADVICE.validate_json(answer)
