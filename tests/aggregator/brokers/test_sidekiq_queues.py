"""Sidekiq's lists and dead processes, against a real Redis and with no Ruby."""

import json
from itertools import count as ticks
from types import SimpleNamespace

import pytest

from aggregator.brokers.redis import list_follower
from aggregator.brokers.samples import Horizon
from aggregator.brokers.sidekiq import job_list
from aggregator.brokers.sidekiq.processes import Processes
from aggregator.brokers.sidekiq.queues import SidekiqQueues
from aggregator.fleet.sidekiq import crashes
from aggregator.fleet.sidekiq.crashes import Crashes, Suspect
from aggregator.model.fleet import Fleet
from heartbeat.models import DrainReport, State
from tests.support.queued import Driver
from tests.support.records import NOW, fleet_of, report, seen_pod


class Reader(Driver):
    def __init__(self, stage):
        super().__init__(stage)
        self.redis, self.now = stage.redis, stage.redis.time()[0]
        self.processes = Processes(self.store, "")
        self.queues = SidekiqQueues(self.store, "", self.processes)
        self.crashes = Crashes(self.store, self.processes, self.queues)
        self.redis.sadd("queues", "q")

    def job(self, jid, *, age=0):
        return json.dumps({"class": "Work", "queue": "q", "jid": str(jid), "enqueued_at": self.now - age})

    def beat(self, name, jobs=(), *, age=0):
        info = json.dumps({"hostname": name, "pid": 7, "concurrency": 5, "queues": ["q"]})
        self.redis.sadd("processes", name)
        self.redis.hset(name, mapping={"info": info, "busy": len(jobs), "beat": self.now - age})
        self.redis.expire(name, 60 - age)
        for thread, job in enumerate(jobs):
            work = {"queue": "q", "payload": job, "run_at": self.now - age}
            self.redis.hset(f"{name}:work", thread, json.dumps(work))

    def sample(self):
        self.now += 1
        self.run(self.processes.refresh(self.now))
        return self.run(self.queues.sample(["q"], Horizon(self.now, lambda _: 60, 150), Fleet()))["q"]

    def record(self, *, dead=()):
        """Returns the jids that are on record, by process."""
        self.run(self.processes.refresh(self.now))
        silent = [each for each in self.processes.by_identity.values() if each.is_silent(self.now)]
        suspects = [Suspect(each, None, each.identity in dead) for each in silent]
        self.run(self.crashes.update(suspects, (), self.now))
        keys = {each.identity: f"{self.store.keys.in_flight}:{each.identity}" for each in silent}
        return {name: set(jids) for name, key in keys.items() if (jids := self.redis.hkeys(key))}


@pytest.fixture
def reader(stage):
    return Reader(stage)


def test_what_came_to_a_deep_queue_over_many_samples_is_read_as_one_page(reader, monkeypatch):
    monkeypatch.setattr(job_list, "_READ_AHEAD", 50)
    reader.redis.lpush("queue:q", *map(reader.job, range(50)))
    reader.sample()
    for jid in range(50, 90):
        reader.redis.lpush("queue:q", reader.job(jid))
        reader.sample()
    reader.redis.rpop("queue:q", 50)
    reader.redis.config_resetstat()
    assert reader.sample().queued_names == {"Work": 40}
    assert reader.redis.info("commandstats")["cmdstat_evalsha"]["calls"] < 10


@pytest.mark.parametrize(("deleted", "pushed"), [(1, 0), (3, 1), (1, 1), (1, 3), (0, 30)])
def test_a_backlog_whose_newest_job_is_not_found_again_has_not_started(reader, monkeypatch, deleted, pushed):
    def started():
        return sum(row[2] for row in reader.queues.starts.rows)

    monkeypatch.setattr(list_follower, "_SEARCH_DEPTH", 20)
    reader.beat("a")
    reader.redis.lpush("queue:q", *(reader.job(jid, age=300) for jid in range(250)))
    since, length = reader.sample().queued_since, 250 - deleted + pushed
    for job in reader.redis.lrange("queue:q", 0, -1)[:deleted]:
        reader.redis.lrem("queue:q", 1, job)
    for jid in range(pushed):
        reader.redis.lpush("queue:q", reader.job(f"new-{jid}"))

    sample = reader.sample()
    assert (started(), sample.published, sample.queued_since) == (0, max(0, pushed - deleted), since)
    assert (sample.queued, sample.queued_names) == (length, {"Work": length})
    jids = {json.loads(job)["jid"] for job in reader.redis.rpop("queue:q", length)}
    assert (reader.sample().queued_names, started(), set(reader.queues.starts.left_at)) == ({}, length, jids)


def test_a_backlog_is_read_again_when_a_class_of_jobs_is_deleted_from_it(reader):
    reader.beat("a")
    jobs = [json.dumps({"jid": str(jid), "class": "AB"[300 <= jid < 600]}) for jid in range(601)]
    reader.redis.lpush("queue:q", *jobs)
    reader.sample()
    for job in (*jobs[1:300], jobs[-1]):
        reader.redis.lrem("queue:q", 1, job)
    assert reader.sample().queued_names == {"A": 1, "B": 300}


def test_jobs_that_end_alike_are_told_apart_when_one_takes_the_place_of_another(reader):
    reader.beat("a")
    for jid in "12":
        reader.redis.rpop("queue:q")
        reader.redis.lpush("queue:q", json.dumps({"jid": jid, "class": "Work", "args": ["x" * 2000]}))
        published = reader.sample().published
    assert (published, list(reader.queues.starts.left_at)) == (1, ["1"])


def test_a_job_that_is_back_in_its_queue_or_has_since_run_elsewhere_is_not_recorded(reader):
    back, moved, inherited, lost = map(reader.job, ["back", "moved", "inherited", "lost"])
    reader.beat("alive", [moved])
    reader.beat("silent", [back, moved, inherited, lost], age=20)
    reader.beat("earlier", [inherited], age=30)
    reader.redis.rpush("queue:q", back)
    assert reader.record() == {"silent": {b"inherited", b"lost"}}


def test_a_silent_fleet_is_recorded_over_several_samples_with_the_dead_and_the_oldest_first(
    reader, monkeypatch
):
    monkeypatch.setattr(crashes, "time", SimpleNamespace(monotonic=ticks(step=0.2).__next__))
    for age in range(20, 45, 5):
        reader.beat(str(age), [reader.job(age)], age=age)
    assert [set(reader.record(dead=["20"])) for _ in range(3)] == [
        {"20", "40"},
        {"20", "40", "35", "30"},
        {"20", "40", "35", "30", "25"},
    ]


@pytest.mark.parametrize(("state", "deadline"), [(State.DRAINING, NOW + 20), (State.READY, None)])
def test_a_silent_process_gets_no_deadline_from_another_containers_drain(reader, state, deadline):
    reader.beat("a", [reader.job(1)], age=30)
    reader.run(reader.processes.refresh(reader.now))
    seen = seen_pod(report(state=state), state=State.DRAINING, drain=DrainReport("d", 1, 20, 1, None))
    [pod] = fleet_of(pods=[seen]).pods.values()

    assert crashes._header(Suspect(reader.processes.by_identity["a"], pod, False)).deadline == deadline
