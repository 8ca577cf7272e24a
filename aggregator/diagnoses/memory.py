"""Diagnoses of pools that are close to their memory limit, or have been killed at it."""

from collections.abc import Iterator

from aggregator.diagnoses.diagnosis import Diagnosis, fault, warning
from aggregator.model.grouping import grouped
from aggregator.model.snapshot import Snapshot
from aggregator.planner.inputs import counted

_KILL_SECONDS = 3600
"""How long an OOM kill is a fault. Its incident stays for a day."""
_FIX = "`headroom advise` has the limit, and the concurrency, that would fit"


def of_memory(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """A fault for each pool with a recent OOM kill, and a warning for each that is close to one."""
    incidents = snapshot.account.latest() if snapshot.account else ()
    recent = (each for each in incidents if snapshot.now - each.at < _KILL_SECONDS)
    # The incident that adds up those too many to list has no pool.
    kills = grouped((each.pool, each) for each in recent if each.oom_kills and each.pool)
    for pool, found in kills.items():
        likeliest = f", the last most likely for {found[0].name}" if found[0].name else ""
        problem = f"has had {counted(len(found), 'OOM kill')} in the last hour{likeliest}"
        yield fault("oom-killed", f"pool {pool}", problem, _FIX)
    fleet = snapshot.fleet
    near = {shape.pool for shape in fleet.shapes if shape.is_near_memory_limit and shape.is_present}
    for pool in sorted((snapshot.pools.keys() - kills.keys()).intersection(near)):
        share = fleet.share_of_memory_limit(pool)
        problem = f"a pod has used {share:.0%} of its memory limit in the last minute"
        yield warning("memory", f"pool {pool}", problem, _FIX)
