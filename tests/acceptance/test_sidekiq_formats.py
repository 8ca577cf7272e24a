"""An aggregator on what Sidekiq 7 and 8 wrote to Redis. It needs no Ruby."""

import json
import time
from datetime import UTC, datetime

import pytest

from tests.support.forking import headroom
from tests.support.stage import ROOT, eventually

MINUTE_KEYS = {
    "7.3.10": ("j|%Y%m%d|%-H:%-M", "Work-%d-%H:%-M"),
    "8.1.7": ("j|%y%m%d|%-H:%M", "h|Work-%-d-%-H:%-M"),
}


def stored(version):
    return json.loads((ROOT / f"tests/stored/sidekiq-{version}.json").read_text())


def restore(redis, keys, prefix=""):
    for key, (kind, value) in keys.items():
        {
            "hash": lambda key, value: (redis.hset(key, mapping=value), redis.expire(key, 60)),
            "set": lambda key, value: redis.sadd(key, *value),
            "list": lambda key, value: redis.rpush(key, *value),
            "zset": lambda key, value: redis.zadd(key, dict(value)),
            "string": lambda key, value: redis.set(key, bytes.fromhex(value)),
        }[kind](prefix + key, value)


@pytest.mark.parametrize(("version", "threads"), [("7.3.10", 3), ("8.1.7", 2)])
def test_each_versions_heartbeat_jobs_and_metrics_are_read(stage, version, threads):
    data, options = stored(version), '--transport-options={"global_keyprefix": "app:"}'
    aggregator = stage.aggregator("--kind=sidekiq", "--watch=default=10", options).ready()
    restore(stage.redis, data["keys"], "app:")
    stage.redis.sadd("app:processes", "crashed:1:0")

    # Only Sidekiq 8 tells how its threads are split between its two capsules.
    eventually(lambda: aggregator.queue("slots", "queued", "scheduled", name="default"), [threads, 3, 1])
    [oldest] = aggregator.queue("oldest_wait_seconds", name="default")
    assert 0 <= oldest < time.time() - data["at"] + 60
    then, now = datetime.fromtimestamp(data["at"], UTC), datetime.now(UTC)
    for form in MINUTE_KEYS[version]:
        restore(stage.redis, {now.strftime(form): data["metrics"][then.strftime(form)]}, "app:")

    def figures():
        return {
            each["name"]: [each[key] for key in ("running", "succeeded")]
            for each in aggregator.api("tasks")["tasks"]
        }

    eventually(lambda: [figures().get(name) for name in ("MailJob", "Work")], [[2, 0], [0, 4]])
    eventually(lambda: stage.parked("name"), [["MailJob"]] * 2, seconds=60)
    assert aggregator.queue("slots", name="default") == [0]


def jobs(queue, count, at):
    return {
        json.dumps({"class": "Work", "queue": queue, "jid": f"{at}-{each}"}): at + each / 1000
        for each in range(count)
    }


def test_a_deep_schedule_hides_no_due_job_and_garbage_is_skipped(stage):
    now = time.time()
    stage.redis.zadd(
        "schedule", jobs("a", 3000, now - 100) | jobs("b", 1, now - 50) | jobs("b", 500, now + 9000)
    )
    stage.redis.zadd(
        "retry",
        jobs("b", 1, now - 1) | {"garbage": 0, json.dumps({"args": ["x" * 100_000], "queue": "b"}): 1},
    )
    stage.redis.lpush("queue:a", "garbage")
    aggregator = stage.aggregator("--kind=sidekiq")
    eventually(lambda: [aggregator.value(queue=name) for name in "ab"], [300100, 300])
    assert aggregator.queue("scheduled", name="b") == [500]


def test_jobs_that_fall_due_before_many_later_ones_are_soon_counted_on_their_own_queues(stage):
    now = time.time()
    stage.redis.zadd("retry", jobs("a", 100_000, now + 9000))
    aggregator = stage.aggregator("--kind=sidekiq", "--watch=a=5,b=5").ready()
    stage.redis.zadd("retry", jobs("a", 5000, now - 100))
    stage.redis.zadd("retry", jobs("b", 1, now - 50))
    # Sooner than a round of the later ones, which takes 50 samples.
    eventually(lambda: [aggregator.queue("queued", name=name) for name in "ab"], [[5000], [1]], seconds=30)
    assert aggregator.active(queue="b") is True


def test_what_sidekiq_cannot_have_is_refused_by_name():
    for flag, cause in (
        ("--order=a=active", "Sidekiq's queue weights"),
        ("--broker-url=amqp://a", "no other broker"),
    ):
        assert cause in headroom("aggregator", "--kind=sidekiq", "--redis-url=redis://a", flag).stderr
    assert "gem install sidekiq" in headroom("demo", "--kind=sidekiq", PATH="").stderr


def test_large_jobs_keep_their_age_and_queue_and_keys_of_a_wrong_type_fail_nothing(stage):
    now = time.time()
    jobs = [
        {"class": "Work", "args": ["x" * 4000], "jid": str(each), "enqueued_at": now - 600 * (not each)}
        for each in range(300)
    ]
    stage.redis.lpush("queue:a", *map(json.dumps, jobs))
    stage.redis.zadd("retry", {json.dumps({"queue": "b", "args": [{"body": "x" * 70_000, "queue": "c"}]}): 1})
    for key in ("schedule", "queues", "processes", "stat:processed"):
        stage.redis.hset(key, "wrong", "type")
    aggregator = stage.aggregator("--kind=sidekiq")
    eventually(lambda: [aggregator.value(queue=name) for name in "abc"], [30000, 100, 0])
    eventually(lambda: aggregator.queue("oldest_wait_seconds", name="a")[0] >= 600, True)


@pytest.mark.slow
def test_a_job_that_was_pushed_back_just_before_the_kill_is_not_parked_too(stage):
    keys = stored("8.1.7")["keys"]
    aggregator = stage.aggregator("--kind=sidekiq", "--watch=default=10").ready()
    restore(stage.redis, keys)
    back, lost = (json.loads(each) for each in stage.redis.hvals(*stage.redis.keys("*:work")))
    stage.redis.rpush(f"queue:{back['queue']}", back["payload"])
    eventually(lambda: stage.parked("task_id"), [[json.loads(lost["payload"])["jid"]]], seconds=60)
    assert aggregator.queue("slots", name="default") == [0]


def test_a_large_job_that_waited_starts_once_under_its_own_class(stage):
    keys = stored("8.1.7")["keys"]
    [work] = [key for key in keys if key.endswith(":work")]
    thread, running = next(iter(keys.pop(work)[1].items()))
    running = json.loads(running)
    job = {"wrapped": "Large", "args": [{"jid": "no", "class": "No", "x": "x" * 70_000}], "class": "Wrapper"}
    text = json.dumps(job | {"queue": "default", "jid": "1", "enqueued_at": 1000 * (time.time() - 100)})
    stage.redis.lpush("queue:default", text)
    aggregator = stage.aggregator("--kind=sidekiq", "--watch=default=10").ready()
    eventually(lambda: aggregator.queue("oldest_wait_seconds", name="default")[0] >= 100, True)
    # Only now, since nothing renews this heartbeat.
    restore(stage.redis, {key: each for key, each in keys.items() if not key.startswith("queue:")})
    eventually(lambda: aggregator.queue("slots", name="default"), [2])

    now = {"queue": "default", "payload": stage.redis.rpop("queue:default").decode(), "run_at": time.time()}
    stage.redis.hset(work, thread, json.dumps(running | now))

    eventually(
        lambda: {each["name"]: each["started"] for each in aggregator.api("tasks")["tasks"]}, {"Large": 1}
    )
