from dataclasses import replace

import pytest

from aggregator.model.pod import Pool
from aggregator.model.queue import Queue, Tasks
from aggregator.model.trigger import Registration, parse_trigger
from aggregator.planner.inputs import Capacity
from aggregator.planner.planner import Planner
from aggregator.scaling.observations import Counters, observe
from heartbeat.models import DrainReport, State
from tests.support.records import NOW, snapshot, worker

POOLS = {
    name: Pool(NOW, ("q",), slots_per_pod=8, starts=(("id", 40),)) for name in ("spot", "steady", "by-hand")
}


def trigger(**metadata):
    return parse_trigger({"targetWaitSeconds": "5", **metadata})


def seen_by(asker, *workers, **fields):
    registrations = [Registration(trigger(pool=name), name, NOW) for name in ("spot", "steady")]
    state = snapshot(*workers, pools=POOLS, **{"registrations": registrations} | fields)
    return observe(state, asker, asker.goal, Planner(), Counters())


def test_a_pool_is_told_its_own_pods_from_its_peers_and_from_those_that_nobody_plans():
    workers = [
        worker(pool="spot", heard=True, running=1),
        worker(pool="spot", heard=True, state=State.STARTING),
        worker(
            pool="spot",
            heard=True,
            state=State.DRAINING,
            running=2,
            pod={"drain": DrainReport("d", 1, 29, 2)},
        ),
        worker(pool="steady", heard=True, concurrency=6),
        worker(pool="by-hand", heard=True, concurrency=3),
    ]
    seen = seen_by(trigger(pool="spot"), *workers)
    assert seen.capacity == Capacity(1, 1, 4, True, 40, fixed_slots=3, peers=1, peer_slots=6)
    assert (seen.queues["q"].running, seen.queues["q"].running_draining) == (3, 2)
    assert seen_by(trigger(queue="q"), *workers).capacity == Capacity(3, 1, 4, True, 40)


def test_at_zero_pods_the_pools_memory_gives_their_size():
    seen = seen_by(trigger(pool="spot"), tasks=Tasks(queued=9))
    assert (seen.queues["q"].queued, seen.capacity.slots_per_pod) == (9, 8)


def test_the_planner_is_told_nothing_that_is_in_doubt():
    assert seen_by(trigger(queue="q"), warming_up=True) is None
    assert seen_by(trigger(pool="never-seen")) is None


@pytest.mark.parametrize(
    "trouble",
    [{"state": State.STUCK}, {"state": State.DISCONNECTED}, {"state": State.DRAINING}, {"queues": ()}],
)
def test_a_pod_that_stays_and_takes_no_tasks_does_not_fill_the_plan(trouble):
    asker = trigger(pool="spot", taskSeconds="10", arrivalRate="1", burstSlots="0")
    well = [worker(pool="spot", heard=True, running=4) for _ in range(3)]
    plans = [
        Planner().step(asker.goal, seen_by(asker, *workers, registrations=[]))
        for workers in (well, [*well, worker(pool="spot", heard=True, **trouble)])
    ]
    assert plans[1].replicas == plans[0].replicas + 1
    assert "1 more, in place of pods that take no tasks" in plans[1].reason


@pytest.mark.parametrize("other", ["by-hand", "steady"])
def test_another_pools_slots_count_for_nothing_on_a_queue_that_it_does_not_serve(other):
    asker = trigger(pool="both", taskSeconds="2")
    queues = {"q": Queue(Tasks(), known=True), "own": Queue(Tasks(queued=3000), known=True)}
    pools = POOLS | {"both": Pool(NOW, ("q", "own"), slots_per_pod=4)}

    def pods(*workers):
        registrations = [Registration(trigger(pool="steady"), "it", NOW)] * (
            other == "steady" and bool(workers)
        )
        registrations.append(Registration(asker, "asker", NOW))
        state = replace(snapshot(*workers, pools=pools, registrations=registrations), queues=queues)
        return Planner().step(asker.goal, observe(state, asker, asker.goal, Planner(), Counters())).replicas

    assert pods(*(worker(pool=other, heard=True) for _ in range(40))) == pods() == 25


def test_a_pool_is_not_planned_for_the_tasks_that_only_its_peer_can_run():
    asker = trigger(pool="spot", taskSeconds="10")
    busy = worker(pool="steady", heard=True, queues=("q", "theirs"), concurrency=60, running=45)
    registrations = [Registration(trigger(pool="steady"), "it", NOW)]
    state = snapshot(busy, worker(pool="spot", heard=True), pools=POOLS, registrations=registrations)
    queues = {"q": Queue(Tasks(), known=True), "theirs": Queue(Tasks(), known=True, running=45)}
    seen = observe(replace(state, queues=queues), asker, asker.goal, Planner(), Counters())
    assert (seen.capacity.peer_slots, Planner().step(asker.goal, seen).replicas) == (15, 0)


def test_an_unserved_queue_does_not_hold_back_those_that_are_planned_with_it():
    queues = {"q": Queue(Tasks(queued=1000), known=True), "retired": Queue(Tasks(queued=1500), known=True)}
    state = replace(snapshot(worker(heard=True, running=4)), queues=queues)
    asker = trigger(queue="q,retired", arrivalRate="1")
    [seen] = observe(state, asker, asker.goal, Planner(), Counters()).queues.values()
    assert (seen.queued, seen.is_throttled) == (1000, False)
