"""Recovery against a real Redis, at its limits and when it is interrupted."""

import json
import time
from dataclasses import replace
from itertools import count

import pytest
from redis import RedisError

from aggregator.recovery import parking
from aggregator.recovery.oom_kills import OomKills
from aggregator.recovery.proof import SILENCE_SECONDS
from aggregator.recovery.recoverer import Recoverer
from aggregator.recovery.settling import RecoverySettings
from headroom.local.processes import wait_until
from heartbeat.in_flight import MAX_DEATHS, InFlightHeader, InFlightTask
from heartbeat.in_flight_store import InFlight
from heartbeat.keys import Keys
from heartbeat.models import PodIdentity
from tests.support.queued import Driver
from tests.support.records import NOW, snapshot
from tests.support.stage import ROOT, throughout


def message(task_id):
    properties = {"delivery_tag": task_id, "delivery_info": {"exchange": "", "routing_key": "celery"}}
    return {"body": "c2VjcmV0", "headers": {"task": "work", "id": task_id}, "properties": properties}


class Scene(Driver):
    def __init__(self, stage, requeue_parked=""):
        super().__init__(stage)
        self.redis = stage.redis
        settings, oom_kills = RecoverySettings([requeue_parked], True), OomKills(self.store, None)
        self.recoverer = Recoverer(settings, self.store, self.broker, oom_kills)

    def die(self, worker, *, early=(), late=(), deadline=None, is_seen=True):
        """A worker dies running these tasks."""
        record, pipeline = InFlight(Keys("headroom"), worker), self.client.pipeline()
        for tag in late:
            self.redis.hset("unacked", tag, json.dumps([message(tag), "", "celery"]))
            self.redis.zadd("unacked_index", {tag: NOW})
        tasks = [InFlightTask(tag, "celery", "work", NOW, True, tag in early) for tag in (*early, *late)]
        record.add(
            pipeline, {task.tag: task for task in tasks}, {tag: json.dumps(message(tag)) for tag in early}
        )
        record.write_header(
            pipeline, InFlightHeader(1, PodIdentity("", worker, "", ""), worker, 7, is_seen, deadline, NOW)
        )
        self.run(pipeline.execute())

    def recover(self, after=0):
        self.run(self.recoverer.work(replace(snapshot(listening_since=0), now=NOW + after)))


@pytest.mark.parametrize("requeue", ["", "ALL"])
def test_interrupted_after_any_step_it_settles_each_task_once(stage, requeue):
    scene = Scene(stage, requeue_parked=requeue)
    pool = scene.client.connection_pool
    get_connection = pool.get_connection
    for steps in count():
        stage.redis.flushdb()
        scene.die("w", early=["e1", "e2"], late=["l1", "l2"])
        budget = iter(range(steps))

        def fail_in_time(budget=budget):
            if next(budget, None) is None:
                raise RedisError
            return get_connection()

        pool.get_connection = fail_in_time
        try:
            scene.recover()
            break
        except RedisError:
            pool.get_connection = get_connection
            scene.recover()
        finally:
            parked = [task_id for [task_id] in stage.parked("task_id")]
            assert sorted(stage.queued_ids() + parked) == ["e1", "e2", "l1", "l2"]
            assert (len(parked), stage.redis.exists("unacked")) == (0 if requeue else 2, 0)
    assert steps > 10


@pytest.mark.parametrize("limit", [("MAX_PARKED", 2), ("MAX_PARKED_BYTES", 400)])
def test_past_a_limit_tasks_wait_on_record_until_there_is_room(stage, monkeypatch, caplog, limit):
    monkeypatch.setattr(parking, *limit)
    scene = Scene(stage)
    scene.die("w", early=["a", "b", "c"], late=["late"])

    scene.recover(), scene.recover()

    assert (len(first := stage.parked("task_id")), stage.queued_ids()) == (2, ["late"])
    assert caplog.text.count("no room to park") == 1
    assert stage.headroom("parked", "drop", "--all").stdout == "dropped 2\n"
    scene.recover()
    assert sorted(first + stage.parked("task_id")) == [["a"], ["b"], ["c"]]
    assert stage.redis.exists("headroom:manifests") == 0


def test_a_task_that_keeps_killing_its_worker_is_parked_but_deadlines_do_not_count(stage):
    scene = Scene(stage, requeue_parked="all")
    for number, deadline in enumerate([NOW] * MAX_DEATHS + [None] * MAX_DEATHS):
        assert stage.redis.rpop("celery") or number == 0
        scene.die(f"w{number}", late=["poison"], deadline=deadline)
        scene.recover()

    assert stage.in_broker() == (0, 0)
    assert stage.parked("task_id", "why") == [["poison", f"{MAX_DEATHS} workers have died running it"]]


def test_garbage_on_record_is_skipped_and_the_rest_recovered(stage, caplog):
    scene = Scene(stage)
    scene.die("w", early=["good", "bad"])
    stage.redis.hset("headroom:in-flight-messages:w", "bad", "secret")
    stage.redis.hset("headroom:in-flight:w", "odd", b"\xff")
    stage.redis.sadd("headroom:to-requeue", "no-such-ticket")

    scene.recover()

    assert (stage.parked("task_id"), scene.malformed.counts) == ([["good"]], {"message": 1, "record": 1})
    assert (stage.redis.exists("headroom:to-requeue"), "secret" in caplog.text) == (0, False)


def test_records_of_version_1_open_and_a_later_version_is_left_alone(stage):
    for key, fields in json.loads((ROOT / "tests/stored/recovery-1.json").read_text()).items():
        stage.redis.hset(key, mapping=fields)
    stage.redis.hset("headroom:parked", "later", '{"version": 2}')
    Scene(stage).recover()

    listed = json.loads(stage.headroom("parked", "list", "--json").stdout)
    result = stage.headroom("parked", "requeue", "--all")

    assert [each["task_id"] for each in listed] == stage.queued_ids() == ["was-in-flight", "was-parked"]
    assert (listed[1]["parked_at"], listed[1]["why"]) == (1798000000.5, "its worker was killed")
    assert ("newer release" in result.stderr, stage.redis.hkeys("headroom:parked")) == (True, [b"later"])


def test_ids_are_taken_as_people_paste_them_and_a_wrong_one_stops_everything(stage):
    scene = Scene(stage)
    scene.die("w", early=["a1", "b2", "c3", "\x1b[31m[red]"])
    scene.recover()

    wrong, neither = stage.headroom("parked", "drop", "a1", "d4"), stage.headroom("parked", "drop")

    assert (wrong.returncode, "d4 is not parked" in wrong.stderr) == (1, True)
    assert (neither.returncode, "ids or --all" in neither.stderr, len(stage.parked())) == (2, True, 4)
    assert stage.headroom("parked", "Drop", " A1,'b2'\r\nc3").stdout == "dropped 3\n"
    listing = stage.headroom("parked", "list").stdout
    assert ("[red]" in listing, "\x1b" in listing) == (True, False)


def test_silence_proves_nothing_until_the_aggregator_has_listened_for_long_enough(stage):
    Scene(stage).die("w", early=["running"], deadline=NOW, is_seen=False)
    stage.redis.execute_command("ACL SETUSER deaf on >pw ~* &* +@all -subscribe")
    stage.aggregator(url=stage.url.replace("//", "//deaf:pw@")).ready()
    throughout(SILENCE_SECONDS + 1, stage.parked, [])
    allowed_at = time.time()
    stage.redis.execute_command("ACL SETUSER deaf +subscribe")
    [[parked_at]] = wait_until(lambda: stage.parked("parked_at"), "the task to be parked")
    assert parked_at - allowed_at >= SILENCE_SECONDS


@pytest.mark.parametrize(("noticed_after", "requeued"), [(21, ["early"]), (90, [])])
def test_kubernetes_word_restores_and_requeues_only_from_a_record_that_was_current(
    stage, noticed_after, requeued
):
    scene = Scene(stage, requeue_parked="all")
    scene.die("w", early=["early"], late=["late"], is_seen=False)
    scene.recover(19)
    assert stage.parked() == []
    scene.recover(noticed_after), scene.recover(600)
    assert (stage.parked("task_id"), stage.in_broker()) == ([["early"]], (0, 1))

    stage.redis.hset("headroom:gone", "w", '"kubernetes"')
    scene.recover(601)

    assert (sorted(stage.queued_ids()), len(stage.parked())) == ([*requeued, "late"], 1 - len(requeued))
    assert stage.redis.exists("headroom:silences", "headroom:gone", "headroom:running-manifests") == 0


def test_a_parked_task_stays_if_redis_loses_the_record_of_a_pod_that_is_still_silent(stage):
    scene = Scene(stage)
    scene.die("w", early=["early"], is_seen=False)
    scene.recover(21)
    stage.redis.delete("headroom:running-manifests")
    scene.recover(30), scene.recover(2 * 86400)
    assert (stage.parked("task_id"), stage.redis.exists("headroom:silences")) == ([["early"]], 0)
