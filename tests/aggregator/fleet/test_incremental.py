"""What is kept from one snapshot to the next gives the same as reading everything afresh."""

import json
from random import Random

import pytest
from msgspec.structs import replace

from aggregator.fleet.celery.heartbeats import CeleryHeartbeats, Event
from aggregator.fleet.celery.workers import worker_of
from aggregator.fleet.matching import match_workers
from aggregator.fleet.pods import Pods
from aggregator.model.worker import Inspection
from aggregator.runtime.malformed import MalformedInput
from heartbeat.ageing import aged, has_only_aged
from heartbeat.encoding import in_full
from heartbeat.models import State
from heartbeat.readings import Source, Tally, Task, merge
from heartbeat.store import HeartbeatStore
from tests.support.queued import Driver
from tests.support.records import NOW, report, seen_pod
from tests.support.stage import eventually, throughout


def any_report(random, name):
    running, source = random.randrange(3), random.choice([Source.TAP, Source.PROCESS_TABLE])
    tapped = {
        "celery_version": "5.7.0",
        "tallies": {"q": Tally(running=running, reserved=random.randrange(2))},
        "tasks": (Task("work", "q", "running", random.random()),) * running,
    }
    state = random.choice([State.READY, State.READY, State.STARTING])
    node = f"w@{random.choice([name, name, 'namesake'])}"
    one = report(
        state=state, source=source, node=node, running=running, **tapped if source is Source.TAP else {}
    )
    return replace(one, idle_seconds=random.choice([None, random.random()]))


def rounded(pods):
    plain = json.dumps(sorted((each.id, in_full(each)) for each in pods))
    return json.loads(plain, parse_float=lambda text: pytest.approx(float(text), abs=0.2))


@pytest.mark.parametrize("seed", range(3))
def test_pods_that_were_followed_are_those_that_a_new_replica_reads(stage, seed):
    random, driver, sent = Random(seed), Driver(stage), {}
    store, followed = HeartbeatStore(driver.store.redis, driver.store.keys), Pods(driver.store)

    async def step():
        for name in random.sample("abcdef", 3):
            beat, at = sent.get(name, (None, None))
            if not beat or random.random() < 0.3:
                beat, at = seen_pod(any_report(random, name), name=name).heartbeat, None
                sent[name] = beat, await store.now()
            await store.beat(beat, driver.store.redis.pipeline(), as_at=at)
        return await followed.refresh(now := await store.now()), await Pods(driver.store).refresh(now)

    for _ in range(60):
        kept, fresh = driver.run(step())
        assert rounded(kept) == json.loads(json.dumps(sorted((each.id, in_full(each)) for each in fresh)))
    assert stage.redis.hlen("headroom:unchanged") == len(kept) == 6


@pytest.mark.parametrize("seed", range(20))
def test_workers_made_from_the_last_ones_are_those_made_afresh(seed):
    random, pods, before, inspections = Random(seed), {}, {}, {}
    heartbeats = CeleryHeartbeats(MalformedInput())
    for now in range(int(NOW), int(NOW) + 60):
        for name in random.sample("abcde", 2):
            pods[name] = seen_pod(any_report(random, name), name=name, at=now)
        for name in random.sample([*"abcdefg", "namesake"], 3):
            kind = random.choices(["heartbeat", "online", "offline"], [10, 1, 1])[0]
            heartbeats.hear(
                Event(f"worker-{kind}", f"w@{name}", random.randrange(3), 7, now % 5, sw_ver="5.7.0"), now
            )
            inspections[f"w@{name}"] = random.choice([None, None, Inspection(7, now, queues=("r",))])
        matches = match_workers(list(pods.values()), heartbeats.all(), now)
        heartbeats.keep_only(each.own_heartbeat for each in matches if each.own_heartbeat)
        kept = [worker_of(each, inspections.get(each.node), now, before.get(each.key)) for each in matches]
        assert kept == [worker_of(each, inspections.get(each.node), now) for each in matches]
        for each in kept:
            reported = [each.report.reading] if each.report else []
            assert each.reading == merge(each.self_reported, each.self_reported_running, *reported)
        before = {each.key: each for each in kept}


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
