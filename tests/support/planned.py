"""Looks at a pool, for the planner's tests on supplied time."""

from aggregator.planner.inputs import Capacity, Goal, Observation
from aggregator.planner.inputs import QueueObservation as Seen
from aggregator.planner.planner import Planner

PODS = Capacity(3, 0, 4, prefetching=False, start_seconds=30)


def stream(rate, seconds, **more):
    return Seen(arrived=rate, started=rate, running=rate * seconds, **more)


def plan_after(usual, then):
    """The plan after ten steady minutes, at one more look in which some counts have changed."""
    planner = Planner()
    for now in range(600):
        planner.step(Goal(5), Observation(now, usual, PODS))
    changed = {name: each._replace(**then.get(name, {})) for name, each in usual.items()}
    return planner.step(Goal(5), Observation(600, changed, PODS))
