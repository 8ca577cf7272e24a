"""A heartbeat is checked as it is decoded, and is read only when it has changed."""

import json
from contextlib import suppress
from functools import reduce
from operator import getitem
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from aggregator.brokers.samples import QueueSample
from aggregator.diagnoses.doctor import diagnose
from aggregator.fleet.heartbeats import SidecarHeartbeats
from aggregator.fleet.pools import PoolChanges, remember
from aggregator.fleet.reports import decoded
from aggregator.fleet.strangers import Strangers
from aggregator.fleet.stuck import StuckDetector
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Registration, parse_trigger
from aggregator.planner.planner import Planner
from aggregator.queues.records import QueueRecords, Sample
from aggregator.recovery.losses import of_vanished_pod, told_by
from aggregator.scaling.observations import Counters, observe
from aggregator.web.metrics.fleet import add_fleet
from aggregator.web.views import queues_view, workers_view
from heartbeat.ageing import aged, has_only_aged
from heartbeat.exposition import Families
from heartbeat.models import DrainReport, Ending, Outcome, State, Stored
from heartbeat.readings import Ack, Source, Tally, Task
from heartbeat.store import HeartbeatStore
from tests.support.queued import Driver
from tests.support.records import NOW, Edge, report, seen_pod
from tests.support.stage import eventually, throughout
from tests.support.strategies import JSON

ROW = ["q", "work", 2, [[1, 0.5, "id", False]], {"succeeded": 1}, 0.5, {"100": 1}]
EXTREMES = [
    -1,
    0,
    1e-300,
    1e9,
    -1e9,
    1e18,
    10**7,
    2**53 - 1,
    2**70,
    "inf",
    "nan",
    "",
    "x" * 600,
    None,
    [],
    {},
    True,
]


def full_heartbeat():
    """One with a value in every field."""
    tasks = Task("work", "q", "running", 30, id="a"), Task("work", "q", "reserved", 3)
    tapped = report(
        source=Source.TAP,
        running=1,
        prefetch=8,
        ack=Ack.EARLY,
        rate_limited=("work",),
        tallies={"q": Tally(1, 1, 1, 1, 5, {"succeeded": 4}, 2, 1)},
        tasks=tasks,
        finished=(Task("work", "q", "succeeded", 1, 2, "b", 10, 0),),
        longest_seconds=40,
    )
    outcome = Outcome(1, 1, 1, True, 1, 1, "why", 1)
    pod = seen_pod(
        replace(tapped, idle_seconds=1, unlisted=(("q", "other", 2),), slots_starting=1),
        replace(report(pid=8, running=2), idle_seconds=9),
        drain=DrainReport("d", 1, 20, 1, outcome),
        endings=(Ending("e", "w", 9, "cause", outcome, 3),),
        activity=((1, 0, "ROWS"),),
        problems=("cause: fix",),
    )
    beat = json.loads(pod.stored.text)
    beat["activity"][0][2] = [ROW]
    return beat


def places_in(value, path=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, part in parts for found in [(*path, key), *places_in(part, (*path, key))]]


def text_with(changes):
    beat = json.loads(json.dumps(WHOLE))
    for path, value in sorted(changes, key=lambda each: -len(each[0])):
        reduce(getitem, path[:-1], beat)[path[-1]] = value
    with suppress(TypeError, LookupError):
        beat["activity"][0][2] = json.dumps(beat["activity"][0][2])
    return json.dumps(beat).encode()


def take_through_everything(text):
    """Take this heartbeat after a good one, as far as plans and pages. Returns whether it was read."""
    edge, records, pools, planner, counters = Edge(), QueueRecords(), {}, Planner(), Counters()
    registration = Registration(trigger := parse_trigger({"queue": "q", "targetWaitSeconds": "5"}), "it", NOW)
    for now, each in (NOW, text_with([])), (NOW + 2, text), (NOW + 7, text):
        try:
            edge.beat(pod := decoded(Stored("pod", now, now, each)))
        except ValueError:
            return False
        fleet, done, samples = (
            edge.fleet(now),
            edge.roster.activity.take(),
            {"q": QueueSample(queued=5, held={"work": 3})},
        )
        pools = remember(pools, fleet, PoolChanges(edge.reshaped(), done.longest_seconds), now)
        StuckDetector(patience_seconds=1).update(fleet, samples, {}, now)
        queues = records.update(Sample(now, now, fleet, done, samples))
        seen = Snapshot(now, queues, fleet, pools, [registration], durations=records.durations)
        if observation := observe(seen, trigger, trigger.goal, planner, counters):
            seen = seen.with_plans({trigger.plan_id: planner.step(trigger.goal, observation)})
    add_fleet(Families("it"), seen)
    incidents = [str(each) for _, each in (*told_by(pod), *of_vanished_pod(pod, seen))]
    json.dumps(
        [queues_view(seen), workers_view(seen), incidents, len(list(diagnose(seen, lambda _: ())))],
        allow_nan=False,
    )
    return True


WHOLE = full_heartbeat()


def test_a_whole_heartbeat_is_read_and_one_with_an_endless_task_is_not():
    endless = ("workers", 0, "reading", "longest_seconds", "value"), "inf"
    assert [take_through_everything(text_with(each)) for each in ([], [endless])] == [True, False]


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.sampled_from(places_in(WHOLE)), st.sampled_from(EXTREMES) | JSON), min_size=1, max_size=2
    )
)
def test_no_value_in_a_heartbeat_can_stop_the_aggregator(changes):
    assert take_through_everything(text_with(changes)) in (True, False)


@pytest.mark.parametrize("value", [-1e9, 1e9, 10**7, 2**53 - 1])
def test_every_number_may_be_at_its_bound(value):
    numbers = [path for path in places_in(WHOLE) if isinstance(reduce(getitem, path, WHOLE), int | float)]
    assert any([take_through_everything(text_with([(path, value)])) for path in numbers])  # noqa: C419


@pytest.mark.parametrize("seed", range(3))
def test_pods_that_were_followed_in_redis_are_those_that_a_new_replica_reads(stage, seed):
    random, driver, sent = Random(seed), Driver(stage), {}
    store, strangers = HeartbeatStore(driver.store.redis, driver.store.keys), Strangers(driver.store, None)
    followed = SidecarHeartbeats(driver.store, (kept := Edge()).roster, strangers)

    async def step():
        for name in random.sample("abcdef", 3):
            beat, at = sent.get(name, (None, None))
            if not beat or random.random() < 0.3:
                beat, at = seen_pod(report(running=random.randrange(9)), name=name).heartbeat, None
                sent[name] = beat, await store.now()
            await store.beat(beat, driver.store.redis.pipeline(), unchanged_since=at)
        await followed.read(now := await store.now())
        await SidecarHeartbeats(driver.store, (fresh := Edge()).roster, strangers).read(now)
        return [
            {pod.id: (pod.at, pod.detail.stored.text) for pod in each.fleet(now).pods.values()}
            for each in (kept, fresh)
        ]

    for _ in range(60):
        pods, afresh = driver.run(step())
        assert pods == afresh
    assert stage.redis.hlen("headroom:unchanged") == len(pods) == 6


def test_a_heartbeat_has_only_aged_unless_a_task_has_come_and_gone():
    old = seen_pod(replace(report(running=1), idle_seconds=3.0, cpu_millicores=5)).heartbeat
    [later] = aged(old, 2).workers
    changes = {}, {"cpu_millicores": 9}, {"idle_seconds": 0.1}, {"state": State.DRAINING}
    found = [has_only_aged(old, replace(old, workers=(replace(later, **each),)), 2) for each in changes]
    assert (later.idle_seconds, later.age_seconds, found) == (5, 102, [True, True, False, False])


def test_a_still_pod_sends_no_heartbeat_again_until_redis_has_lost_it(stage):
    aggregator, pod = stage.aggregator(), stage.tapped_pod().ready()
    stage.send(600)
    eventually(lambda: (pod.tally("running"), pod.status()["activity"]), ([1], []))
    eventually(lambda: stage.redis.hlen("headroom:unchanged"), 1)

    def age():
        [[tasks]] = aggregator.workers("tasks")
        return tasks["value"][0]["age_seconds"]

    def stays(seconds):
        text = stage.redis.hvals("headroom:heartbeats")
        pod_id = stage.redis.hkeys("headroom:heartbeats")[0]
        began_at = stage.redis.zscore("headroom:seen", pod_id)
        eventually(lambda: stage.redis.zscore("headroom:seen", pod_id) > began_at + seconds, True)
        return stage.redis.hvals("headroom:heartbeats") == text

    first = age()
    eventually(lambda: stays(5), True)
    assert age() > first + 3
    stage.redis.delete("headroom:heartbeats")
    eventually(lambda: stage.redis.hlen("headroom:heartbeats"), 1, seconds=5)
    throughout(2, lambda: aggregator.queue("running"), [1])
