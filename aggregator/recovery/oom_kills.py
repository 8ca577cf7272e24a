"""Writes an incident for each OOM kill, with the tasks that were running and the likeliest one.

A tap sees the kill of one pool process. When the whole container is killed, only Kubernetes knows why.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection

from aggregator.model.account import Incident
from aggregator.model.pod import pool_in
from aggregator.model.snapshot import Snapshot
from aggregator.recovery.account_store import AccountStore
from aggregator.runtime.store import StateStore
from heartbeat.in_flight import OUT_OF_MEMORY, InFlightHeader, InFlightTask
from heartbeat.models import PodIdentity

ASK_SECONDS = 3.0
"""The pause between questions to Kubernetes about a dead worker."""
_PATIENCE_SECONDS = 60.0
"""Within this long of a death, the kubelet has told how the container ended."""
_MOST_DEATHS, _NAMES_LISTED = 100, 10

OomKillTime = Callable[[PodIdentity], Awaitable[float | None]]
"""Tells when a container of a pod was last killed for memory."""


class OomKills:
    """The lease holder's job of finding which deaths were for memory."""

    def __init__(self, store: StateStore, oom_kill_time: OomKillTime) -> None:
        self._incidents = AccountStore(store).incidents
        self._oom_kill_time = oom_kill_time
        self._deaths: dict[str, tuple[InFlightHeader, list[InFlightTask]]] = {}

    def note(self, worker: str, header: InFlightHeader, tasks: Collection[InFlightTask]) -> None:
        """Take in a dead worker's tasks, before they are settled."""
        if header.is_dead and len(self._deaths) < _MOST_DEATHS:
            self._deaths.setdefault(worker, (header, [each for each in tasks if each.is_running]))

    async def work(self, snapshot: Snapshot) -> None:
        """Write down the deaths that have turned out to be for memory."""
        for worker, (header, running) in list(self._deaths.items()):
            if abs(snapshot.now - header.at) > _PATIENCE_SECONDS:
                del self._deaths[worker]
            elif header.cause.startswith(OUT_OF_MEMORY) or await self._was_killed_whole(header):
                await self._incidents.write({f"oom/{worker}": incident_of(header, running, snapshot)})
                del self._deaths[worker]

    async def _was_killed_whole(self, header: InFlightHeader) -> bool:
        at = await self._oom_kill_time(header.pod)
        return at is not None and abs(header.at - at) < _PATIENCE_SECONDS / 2


def incident_of(header: InFlightHeader, running: list[InFlightTask], snapshot: Snapshot) -> Incident:
    """An OOM kill's incident. The likeliest task has the name whose runs have taken the most memory."""

    def suspicion(task: InFlightTask) -> tuple[bool, float]:
        """A name that has never been seen to finish comes first: that may be why."""
        known = snapshot.durations.get((task.queue, task.name))
        return known is None, (known.peak_bytes or 0) if known else 0

    names = ", ".join(name for name, _ in Counter(each.name for each in running).most_common(_NAMES_LISTED))
    cause = f"its container was killed while it ran {names or 'no task that is on record'}"
    likeliest = max(running, key=suspicion, default=None)
    if likeliest and len({each.name for each in running if suspicion(each) == suspicion(likeliest)}) > 1:
        likeliest, cause = None, f"{cause}, whose memory cannot be told apart"
    elif likeliest:
        cause += f"; the likeliest cause is {likeliest.name}"
    return Incident(
        version=1,
        at=header.at,
        pool=pool_in(header.pod.namespace, header.pool, snapshot.pools),
        pod=header.pod.name,
        cause=header.cause if header.cause.startswith(OUT_OF_MEMORY) else cause,
        task_id=likeliest.task_id or None if likeliest else None,
        name=likeliest.name if likeliest else None,
        queue=likeliest.queue if likeliest else None,
        oom_kills=1,
    )
