"""What is remembered about a pool."""

from dataclasses import replace

from aggregator.fleet.pools import PoolChanges, remember
from heartbeat.models import DrainReport, Outcome, State
from heartbeat.readings import Source
from tests.support.records import NOW, Edge, report, seen_pod, worker


class Remembering(Edge):
    pools = {}  # noqa: RUF012

    def at(self, now, *pods):
        self.roster.know_pools(self.pools, self.roster.freeze())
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


def pod_in(namespace, at=NOW, **fields):
    one = report(queues=(namespace,), node=f"w@{namespace}")
    return seen_pod(one, name=namespace, namespace=namespace, at=at, **fields)


def test_two_namespaces_that_are_met_at_once_never_share_a_pool():
    edge = Remembering()
    first = edge.at(NOW, pod_in("b", runs_scheduler=True), pod_in("a"))
    assert (first.namespace, first.queues, first.runs_beat) == ("a", ("a",), False)
    edge.at(NOW + 1)
    assert {name: each.queues for name, each in edge.pools.items()} == {"pool": ("a",), "b/pool": ("b",)}


def test_a_pool_stays_apart_when_an_earlier_release_stores_the_first_without_its_namespace():
    edge = Remembering()
    edge.at(NOW, pod_in("z"))
    edge.at(NOW + 1, pod_in("b", NOW + 1))
    edge.pools = edge.pools | {"pool": replace(edge.pools["pool"], namespace="")}
    edge.at(NOW + 2, pod_in("b", NOW + 2))
    assert {name: each.namespace for name, each in edge.pools.items()} == {"pool": "z", "b/pool": "b"}


def test_pods_follow_the_lease_holders_choice_of_namespace():
    edge = Remembering()
    edge.at(NOW, pod_in("a"), pod_in("b"))
    edge.at(NOW + 1)
    edge.pools = edge.pools | {"pool": replace(edge.pools["pool"], namespace="b")}
    edge.at(NOW + 2)
    assert {each.namespace: each.pool for each in edge.roster.freeze().shapes} == {"a": "a/pool", "b": "pool"}


def test_a_pool_remembers_when_it_dropped_a_queue_until_it_has_that_again():
    edge = Remembering()

    def former(now, *queues):
        return edge.at(
            now, seen_pod(report(queues=queues, source=Source.TAP), name="a", at=now)
        ).former_queues

    assert former(NOW, "mail", "reports") == ()
    assert former(NOW + 1, "email", "reports") == former(NOW + 2, "email", "reports") == (("mail", NOW + 1),)
    assert former(NOW + 3, "mail", "reports") == (("email", NOW + 3),)
