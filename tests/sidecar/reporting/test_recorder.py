"""The record of tasks in flight, on a real Redis whose answers can be lost."""

import asyncio
import json
import time
from itertools import count

import pytest
from redis import exceptions
from redis.asyncio import Connection

from heartbeat.in_flight import InFlightTask
from heartbeat.models import PodIdentity
from sidecar.reporting.publisher import Publisher
from sidecar.reporting.recorder import Recorder, Watched
from tests.support.queued import Driver
from tests.support.records import seen_pod

TASKS = "headroom:in-flight:ns/pod/uid/w"


class Journal:
    id, node, pid, alive, is_removed, cause = "w", "w@pod", 7, True, False, ""
    broker = "", ""

    def __init__(self, *running):
        self.running = list(running)

    def tasks(self, older_than=None):
        return {name: InFlightTask(name, "q", "work", 0, True, True) for name in self.running}

    def message_of(self, name):
        return name.encode()

    def remove(self):
        self.is_removed = True


class Scene(Driver):
    def __init__(self, stage):
        super().__init__(stage)
        self._redis = stage.redis
        self.restart()

    def restart(self):
        recorder = Recorder(
            self.store.keys, PodIdentity("ns", "pod", "uid", "host"), "pool", keeps_messages=True
        )
        self._publisher = Publisher(self.client, self.store.keys, recorder)

    def record(self, *journals, seconds_left=30):
        """Returns the tasks that are then on record."""
        for _ in range(5):
            watched = [Watched(each, seconds_left) for each in journals if not each.is_removed]
            self.run(self._publisher.publish(seen_pod().heartbeat, watched))
            if not self._publisher.is_behind:
                break
        return sorted(name.decode() for name in self._redis.hkeys(TASKS))

    def loses_an_answer(self, number, journal):
        """Records, and times out on that answer after Redis has acted. False if there were fewer."""
        read_response, answers = Connection.read_response, count()

        async def time_out_once(connection, *arguments, **options):
            answer = await read_response(connection, *arguments, **options)
            if next(answers) == number:
                await asyncio.sleep(0.01)
                await connection.disconnect()
                raise exceptions.TimeoutError("Timeout reading from socket")
            return answer

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Connection, "read_response", time_out_once)
            self.record(journal)
        return next(answers) > number


@pytest.mark.parametrize("still_running", [[], ["b"]])
def test_a_task_that_finishes_after_any_write_timed_out_is_not_left_on_record(stage, still_running):
    scene = Scene(stage)
    for number in count():
        stage.redis.flushdb()
        scene.restart()
        if not scene.loses_an_answer(number, journal := Journal("a", "b")):
            break
        journal.running = still_running
        assert scene.record(journal) == still_running
        assert stage.redis.hlen("headroom:manifests") == len(still_running)
    assert number > 10


def test_a_write_that_lands_late_or_a_record_that_redis_lost_is_put_right(stage):
    scene, journal = Scene(stage), Journal("a", "b", "c")
    scene.record(journal)
    late = stage.redis.hget(TASKS, "a")
    journal.running = ["b", "c"]
    scene.record(journal)
    stage.redis.hset(TASKS, "a", late)
    scene.record(journal)
    assert scene.record(journal) == ["b", "c"]
    stage.redis.hdel(TASKS, "b")
    scene.record(journal)
    journal.running = ["b"]
    assert scene.record(journal) == ["b"]


def test_a_dead_workers_journal_is_kept_through_an_outage_which_is_logged_once(stage, caplog):
    scene, journal = Scene(stage), Journal("a")
    journal.alive = False
    stage.redis.config_set("maxmemory", 1)
    assert (scene.record(journal), scene.record(journal), journal.is_removed) == ([], [], False)
    assert caplog.text.count("cannot keep the workers' tasks on record") == 1
    stage.redis.config_set("maxmemory", 0)
    assert (scene.record(journal), journal.is_removed, scene.record()) == (["a"], True, ["a"])


def test_the_deadline_is_on_rediss_clock_and_a_pod_back_in_service_has_no_record(stage, monkeypatch):
    scene = Scene(stage)
    monkeypatch.setattr(time, "time", lambda: 0.0)
    scene.record(Journal("a"), seconds_left=600)
    [header] = map(json.loads, stage.redis.hvals("headroom:manifests"))
    assert header["deadline"] - stage.redis.time()[0] == pytest.approx(600, abs=30)
    assert (scene.record(), stage.redis.exists("headroom:manifests")) == ([], 0)


def test_a_record_that_has_gone_back_in_time_to_as_many_tasks_is_put_right(stage):
    scene, journal = Scene(stage), Journal("a")
    scene.record(journal, seconds_left=None)
    snapshot = {key: stage.redis.dump(key) for key in stage.redis.keys("headroom:*")}
    journal.running = ["b"]
    scene.record(journal, seconds_left=None)
    for key, dump in snapshot.items():
        stage.redis.restore(key, 0, dump, replace=True)
    assert scene.record(journal, seconds_left=None) == ["b"]


def test_many_tasks_go_in_several_round_trips_and_a_death_is_told_only_with_the_last(stage):
    scene, journal = Scene(stage), Journal(*map(str, range(4500)))
    journal.alive = False
    assert (len(scene.record(journal, seconds_left=None)), journal.is_removed) == (4500, True)
    assert json.loads(*stage.redis.hvals("headroom:manifests"))["is_dead"]
