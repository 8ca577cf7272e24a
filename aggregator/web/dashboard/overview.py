"""All that the page shows, but for the pods and the charts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from heapq import nlargest

from aggregator.diagnoses.diagnosis import Diagnosis
from aggregator.model.snapshot import Snapshot
from aggregator.recovery.parking import Parked
from aggregator.web.views import Json, queue_view

RECENT = 10
"""The drains and the parked tasks that fit beside each other on the page."""
_RISKS = (
    "visibility-timeout",
    "grace-period",
    "drain-deadline",
    "cut-off",
    "lost",
    "unaccounted",
    "delayed",
    "ran-twice",
    "vanished",
    "silent",
    "tap-off",
    "revoked",
    "eviction",
    "delivery-limit",
    "parked",
    "no-sidecar",
    "pod",
    "unread",
    "crashed",
)
"""The kinds of diagnosis under which a task may be, or has been, lost or repeated."""


def overview(snapshot: Snapshot, diagnoses: Sequence[Diagnosis]) -> Json:
    """The page's summary, queues, diagnoses and recent drains."""
    drains = ((name, drain) for name, pool in snapshot.pools.items() for drain in pool.drains)
    return {
        "now": snapshot.now,
        "warming_up": snapshot.warming_up,
        "queues": [queue_view(name, snapshot) for name in sorted(snapshot.queues)],
        "running": sum(each.running or 0 for each in snapshot.workers),
        "uncounted_workers": sum(each.running is None for each in snapshot.workers),
        "pods": Counter(pod.heartbeat.state for pool in snapshot.pools for pod in snapshot.pods_of(pool)),
        "diagnoses": [asdict(each) | {"is_risk": each.kind in _RISKS} for each in diagnoses],
        "drains": [
            asdict(drain)
            | {"pool": pool, "summary": str(drain.outcome), "unfinished": drain.outcome.unfinished}
            for pool, drain in nlargest(RECENT, drains, key=lambda each: each[1].began_at)
        ],
        "parked": snapshot.parked,
    }


def parked_view(task: Parked) -> Json:
    """One parked task, without its message."""
    return {name: getattr(task, name) for name in ("task_id", "name", "queue", "parked_at", "why", "pod")}
