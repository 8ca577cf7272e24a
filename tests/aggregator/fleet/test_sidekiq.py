"""What Sidekiq's edge makes of odd times, and which traffic has its processes described again."""

import json

import pytest

from aggregator.brokers.sidekiq.jobs import job_of
from aggregator.brokers.sidekiq.processes import Processes
from aggregator.fleet.sidekiq.workers import Traffic
from heartbeat.histogram import bucket_of
from tests.support.queued import Driver


@pytest.mark.parametrize("odd", [1e306, -1e306, "nan"])
@pytest.mark.parametrize("field", ["beat", "run_at", "enqueued_at"])
def test_no_time_that_a_process_or_a_job_gives_is_too_large_to_count(stage, field, odd):
    now = stage.redis.time()[0]
    times = {"beat": now, "run_at": now - 5, "enqueued_at": now - 6} | {field: odd}
    job = json.dumps({"class": "Mail", "enqueued_at": times["enqueued_at"]})
    info = json.dumps({"hostname": "a", "pid": 7, "concurrency": 2, "queues": ["q"]})
    stage.redis.sadd("processes", "a:7")
    stage.redis.hset("a:7", mapping={"info": info, "busy": 1, "beat": times["beat"]})
    stage.redis.hset("a:7:work", "t", json.dumps({"queue": "q", "payload": job, "run_at": times["run_at"]}))
    processes = Processes((driver := Driver(stage)).store, "")
    driver.run(processes.refresh(now))
    jobs = [each for process in processes.by_identity.values() for each in process.jobs]
    if field == "enqueued_at":
        assert ([bucket_of(each.waited_seconds) for each in jobs], job_of(job).enqueued_at) == ([0], None)
    else:
        assert (jobs, driver.store.malformed.counts.total()) == ([], 1)


def test_a_start_has_processes_described_again_only_beside_another_queues_backlog():
    def moved(backed_up, started):
        return Traffic(backed_up, {started: 2}).moved_since(Traffic(backed_up, {started: 1}))

    assert [moved({}, "a"), moved({"a": 0}, "a"), moved({"b": 0}, "a")] == [set(), set(), {"a"}]
    assert Traffic({"a": 2}, {}).moved_since(Traffic({"b": 1}, {})) == {"a", "b"}
