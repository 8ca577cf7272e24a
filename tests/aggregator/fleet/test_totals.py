"""The running totals equal a fresh count, through any order of arrivals, losses and restarts."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import astuple, replace

from aggregator.fleet.reports import detail_of
from aggregator.fleet.roster import FORGET_SECONDS
from aggregator.model.grouping import grouped
from heartbeat.models import State
from heartbeat.readings import Source, Tally
from tests.support.records import NOW, Edge, edge_of, report, seen_pod, worker

NAMES = "abcdef"


def any_pod(random, name, now, pid, born_at):
    running, is_tapped = random.choice([0, 1, 4, 4, 4]), name in "abc"
    tallies = {
        queue: Tally(running=running, reserved=random.choice([0, 0, 2, 30]), started=now // 9)
        for queue in random.sample("qr", random.randint(1, 2))
    }
    one = report(
        state=random.choice([State.READY] * 4 + [State.STARTING, State.DRAINING]),
        source=Source.TAP if is_tapped else Source.PROCESS_TABLE,
        node=f"w@{name}",
        pid=pid,
        age=now - born_at,
        running=running,
        queues=random.choice([("q",), ("q", "r")]),
        tallies=tallies if is_tapped else None,
    )
    reports = [replace(one, id=f"{pid}-{born_at}")] * (random.random() < 0.9)
    return seen_pod(*reports, name=name, pool="tapped" if is_tapped else "plain", at=now)


def history(seed):
    """The edge and its fleet after each second, with the latest heartbeat of each pod."""
    random, edge, latest, runs = Random(seed), Edge(), {}, dict.fromkeys(NAMES + "gh", (7, 0))
    quiet_until = dict.fromkeys(runs, 0)
    for now in range(int(NOW), int(NOW) + 150):
        for name in random.sample(sorted(runs), 5):
            chance, (pid, born_at) = random.random(), runs[name]
            if now < quiet_until[name]:
                continue
            if chance < 0.04:
                quiet_until[name] = now + random.choice([4, 15, 70])
            elif chance < 0.08:
                runs[name] = random.choice([pid, pid + 1]), now
                edge.hear(f"w@{name}", now, "online", pid=runs[name][0])
            elif chance < 0.1:
                edge.hear(f"w@{name}", now, "offline", pid=pid, processed=1)
            elif chance < 0.5:
                edge.hear(f"w@{name}", now, pid=pid, active=random.randrange(5), processed=now)
            elif chance < 0.6 and name in latest and latest[name].id in edge.roster.totals.pods:
                edge.roster.renew(latest[name].id, now)
                latest[name] = replace(latest[name], at=now)
            elif name in NAMES:
                latest[name] = any_pod(random, name, now, pid, born_at)
                edge.beat(latest[name])
        yield now, edge.fleet(now), latest


def summed(pairs):
    """The workers, running tasks and counts of each setup and fullness."""
    totals = Counter()
    for key, size, running, counts in pairs:
        totals[key, "workers"] += size
        totals[key, "running"] += running or 0
        for each in counts:
            totals.update(
                {(key, each.queue, place): value for place, value in enumerate(astuple(each)[1:-1])}
            )
    return +totals


@pytest.mark.parametrize("seed", range(12))
def test_the_totals_are_those_of_the_pods_counted_afresh(seed):
    for _, fleet, _ in history(seed):
        workers = [worker for pod in fleet.pods.values() for worker in pod.workers]
        fresh = summed(((each.setup, each.is_full), 1, each.running, each.counts) for each in workers)
        assert (
            summed(
                ((each.setup, each.is_full), each.size, each.running, each.counts.values())
                for each in fleet.groups
            )
            == fresh
        )
        assert sorted(map(id, fleet.workers)) == sorted(map(id, workers))
        shapes = grouped((pod.shape, pod.id) for pod in fleet.pods.values())
        assert {shape: set(ids) for shape, ids in fleet.shapes.items()} == {
            shape: set(ids) for shape, ids in shapes.items()
        }


@pytest.mark.parametrize("seed", range(12))
def test_the_pods_that_were_followed_are_those_that_a_new_replica_would_read(seed):
    def outline(fleet, now):
        pods = (pod for pod in fleet.pods.values() if now - pod.at < FORGET_SECONDS)
        return {
            pod.id: (
                pod.shape.is_silent,
                [
                    (each.node_pid, each.setup.state, each.setup.queues, each.running, each.counts)
                    for each in pod.workers
                ],
            )
            for pod in pods
        }

    for now, fleet, latest in history(seed):
        fresh = Edge()
        for heard in sorted(fleet.heard.values(), key=lambda each: each.heard_at):
            fresh.roster.hear(heard, heard.heard_at)
        for pod in sorted(latest.values(), key=lambda each: each.at):
            fresh.roster.take(pod, now)
        assert outline(fresh.fleet(now), now) == outline(fleet, now)
        assert all(now - pod.at <= FORGET_SECONDS + 1 for pod in fleet.pods.values())
        assert (
            max(Counter(each.node_pid for each in fleet.workers if each.setup.is_heard).values(), default=1)
            == 1
        )


def test_the_counts_of_a_fleet_that_has_been_frozen_do_not_change_with_the_totals():
    fleets = [(fleet, repr(fleet)) for _, fleet, _ in history(0)]
    assert [repr(each) for each, _ in fleets] == [text for _, text in fleets]


def test_an_old_fleet_shares_the_latest_detail_only_while_the_pod_has_the_same_workers():
    def busy(running, now, pid=7):
        tallies = {"q": Tally(running=running, started=running)}
        said = report(source=Source.TAP, node="w@pod", pid=pid, running=running, tallies=tallies)
        return seen_pod(said, name="pod", at=now)

    def detail(fleet):
        [(_, reading, said)] = detail_of(*fleet.pods.values())
        return said.pid, reading.tallies.value["q"].running

    edge = Edge()
    old = edge.beat(busy(1, NOW)).fleet(NOW)
    edge.beat(busy(2, NOW + 2))
    assert detail(old) == (7, 2)
    new = edge.beat(busy(3, NOW + 4, pid=8)).fleet(NOW + 4)
    assert (detail(old), detail(new)) == ((7, 2), (8, 3))


def test_a_pod_that_has_not_changed_is_not_reduced_again():
    edge = edge_of(one := worker(source=Source.TAP, tallies={}, heard=True))
    before = edge.fleet()
    edge.hear(one.node, NOW + 2, active=3, processed=9).roster.renew(one.pod().id, NOW + 2)
    assert edge.fleet(NOW + 2).groups[0] is before.groups[0]


def test_a_heartbeat_that_has_only_aged_leaves_the_totals_as_they_are():
    edge = edge_of(one := worker(source=Source.TAP, running=1, tallies={"q": Tally(running=1, started=5)}))
    before = edge.fleet()
    after = edge.beat(one.pod(NOW + 2)).fleet(NOW + 2)
    assert (after.groups[0] is before.groups[0], after.pods[one.pod().id].at) == (True, NOW + 2)


def test_the_first_starts_of_a_worker_that_has_long_been_idle_are_counted():
    idle = worker(source=Source.TAP, tallies={})
    busy = report(source=Source.TAP, node=idle.node, running=4, tallies={"q": Tally(running=4, started=4)})
    edge = edge_of(idle).beat(seen_pod(busy, at=NOW + 2, **idle.about))
    assert edge.roster.activity.take().starts == {("q",): 4}


def test_a_pod_is_forgotten_though_no_sample_got_far_enough_to_find_it_silent_in_time():
    edge = edge_of(worker())
    for seconds in (11, 70):
        edge.roster.expire(NOW + seconds)
    assert [len(edge.fleet(NOW + seconds).pods) for seconds in (80, 140)] == [1, 0]
