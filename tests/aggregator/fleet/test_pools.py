"""What is remembered about a pool."""

from aggregator.fleet.pools import PoolTracker
from heartbeat.models import DrainReport, Outcome, State
from tests.support.records import NOW, seen_pod, worker


def test_a_pool_remembers_its_shape_start_time_and_drains_at_zero_pods():
    tracker, one = PoolTracker(), worker(concurrency=6)
    name = one.pod.heartbeat.pod.name
    pools = tracker.update({}, [seen_pod(name=name, age=1)], [], NOW)
    pools = tracker.update(pools, [seen_pod(one.report, name=name, age=42)], [one], NOW + 41)
    for outcome in (Outcome(cut_off=2), Outcome(cut_off=1)):
        leaving = seen_pod(name=name, state=State.STOPPED, drain=DrainReport("1", 29, 1, 0, outcome))
        pools = tracker.update(pools, [leaving], [], NOW + 100)
    [pool] = tracker.update(pools, [], [], NOW + 86400).values()

    assert (pool.queues, pool.slots_per_pod, pool.start_seconds) == (("q",), 6, 42)
    assert [drain.outcome for drain in pool.drains] == [Outcome(cut_off=1)]
    assert pool.recommended_grace_seconds == 44
