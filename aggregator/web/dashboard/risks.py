"""Whether any task is at risk: the verdict, and what drains and kills have left."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from heapq import nlargest

from aggregator.diagnoses.diagnosis import Diagnosis
from aggregator.model.snapshot import Snapshot
from aggregator.recovery.parking import Parked
from aggregator.web.views import Json

RECENT = 20
"""The incidents, drains and parked tasks that are listed."""
_MOST_DIAGNOSES = 100


def verdict(snapshot: Snapshot, diagnoses: Sequence[Diagnosis]) -> Json:
    """The one answer on every view, from what `doctor` says. A loss comes before any other risk."""
    risks = sorted((each for each in diagnoses if each.is_risk), key=lambda each: each.kind != "lost")
    state = (
        "unknown"
        if snapshot.warming_up or (not risks and any(each.kind == "nothing-seen" for each in diagnoses))
        else "safe"
        if not risks
        else "lost"
        if risks[0].kind == "lost"
        else "at risk"
    )
    counts = Counter(each.severity for each in diagnoses)
    return {
        "state": state,
        "first": asdict(risks[0]) if risks else None,
        "risks": len(risks),
        "counts": counts,
    }


def listed(diagnoses: Sequence[Diagnosis], most: int = _MOST_DIAGNOSES) -> list[Json]:
    """The first `most` diagnoses, as JSON for the page."""
    return [asdict(each) for each in diagnoses[:most]]


def risks_view(snapshot: Snapshot, parked: Sequence[Parked]) -> Json:
    """The recent incidents, parked tasks and drains."""
    fields = "task_id", "name", "queue", "parked_at", "why", "pod"
    return past_of(None, snapshot) | {
        "parked": snapshot.parked,
        "parked_tasks": [{name: getattr(task, name) for name in fields} for task in parked],
    }


def past_of(pod: str | None, snapshot: Snapshot) -> Json:
    """The recent incidents and drains of the pod with this name, or of all pods."""
    pools = snapshot.pools.items()
    account = snapshot.account
    reworded = snapshot.kind.reworded
    drains = ((name, each) for name, pool in pools for each in pool.drains if pod in (None, each.pod))
    incidents = [each for each in account.latest() if pod in (None, each.pod)] if account else []
    return {
        "name": pod,
        "incidents": account
        and [{"at": each.at, "pod": each.pod, "summary": str(each)} for each in incidents[:RECENT]],
        "drains": [
            asdict(drain)
            | {"pool": pool, "summary": reworded(str(drain.outcome)), "unfinished": drain.outcome.unfinished}
            for pool, drain in nlargest(RECENT, drains, key=lambda each: each[1].began_at)
        ],
    }
