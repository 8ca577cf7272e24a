"""What is remembered about a pool."""

from aggregator.fleet.pools import PoolChanges, remember
from heartbeat.models import DrainReport, Outcome, State
from tests.support.records import NOW, Edge, report, seen_pod, worker


class Remembering(Edge):
    pools = {}  # noqa: RUF012

    def at(self, now, *pods):
        fleet = self.beat(*pods).fleet(now)
        self.pools = remember(
            self.pools, fleet, PoolChanges(self.reshaped(), self.roster.activity.take().longest_seconds), now
        )
        return self.pools["pool"]


def test_a_pool_remembers_its_shape_start_time_and_drains_at_zero_pods():
    edge = Remembering()
    edge.at(NOW, seen_pod(name="a", age=1))
    edge.at(NOW + 41, seen_pod(report(concurrency=6), name="a", age=42, at=NOW + 41))
    for outcome in (Outcome(cut_off=2), Outcome(cut_off=1)):
        drain = DrainReport("1", 29, 1, 0, outcome)
        edge.at(NOW + 100, seen_pod(name="a", state=State.STOPPED, drain=drain, at=NOW + 100))
    pool = edge.at(NOW + 86400)
    assert (pool.queues, pool.slots_per_pod, pool.start_seconds) == (("q",), 6, 42)
    assert [drain.outcome for drain in pool.drains] == [Outcome(cut_off=1)]
    assert pool.recommended_grace_seconds == 44


def test_a_task_that_nothing_times_counts_for_as_long_as_it_was_seen_to_run_once_it_has_ended():
    edge, pods = (
        Remembering(),
        [worker(running=running, idle=idle, pod={"name": "a"}).pod() for running, idle in ((1, 50), (0, 1))],
    )
    assert [edge.at(NOW, each).longest_seconds for each in pods] == [0, 50]
