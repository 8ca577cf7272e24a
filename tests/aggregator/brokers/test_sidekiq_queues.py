"""Sidekiq's lists and dead processes, against a real Redis and with no Ruby."""

import json

import pytest

from aggregator.brokers.samples import Horizon
from aggregator.brokers.sidekiq import job_list
from aggregator.brokers.sidekiq.processes import Processes
from aggregator.brokers.sidekiq.queues import SidekiqQueues
from aggregator.model.fleet import Fleet
from tests.support.queued import Driver


class Reader(Driver):
    def __init__(self, stage):
        super().__init__(stage)
        self.redis, self.now = stage.redis, stage.redis.time()[0]
        self.processes = Processes(self.store, "")
        self.queues = SidekiqQueues(self.store, "", self.processes)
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
