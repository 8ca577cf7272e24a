"""The incremental readers against a real Redis, checked against reading everything."""

import json
from collections import deque
from datetime import UTC, datetime
from itertools import count as ticks
from random import Random
from types import SimpleNamespace

import pytest

from aggregator.brokers.redis import held_tasks, list_follower, lists, task_list
from aggregator.brokers.redis.task_list import TaskList
from aggregator.brokers.samples import Horizon
from aggregator.fleet.activity import Done
from aggregator.model.fleet import Fleet
from aggregator.queues.records import QueueRecords, Sample
from tests.support.queued import Driver

NOW = 1_800_000_000.0


def message(number, *, scheduled=False, size=10):
    eta = datetime.fromtimestamp(NOW + 9000, UTC).isoformat() if scheduled else None
    return {"body": "A" * size, "headers": {"task": "t", "eta": eta}, "properties": {"delivery_tag": number}}


class Reader(Driver):
    def __init__(self, stage):
        super().__init__(stage)
        self.redis, self.now = stage.redis, NOW

    def sample(self, times=1, queues=("q",)):
        for _ in range(times):
            self.now += 1
            samples = self.run(
                self.broker.queues.sample(queues, Horizon(self.now, lambda _: 60, 150), Fleet())
            )
        return samples["q"]

    def settle(self):
        while (sample := self.sample()).estimated:
            pass
        return sample

    def hold(self, tags, score, **options):
        self.redis.hset(
            "unacked", mapping={tag: json.dumps([message(tag, **options), "", "q"]) for tag in tags}
        )
        self.redis.zadd("unacked_index", {tag: score(tag) for tag in tags})


@pytest.fixture
def reader(stage, monkeypatch):
    """Each page takes 5 ms of a sample's time, however busy the machine is."""
    clock = SimpleNamespace(monotonic=ticks(step=0.005).__next__)
    for module in (lists, list_follower, held_tasks):
        monkeypatch.setattr(module, "time", clock)
    return Reader(stage)


@pytest.mark.parametrize("seed", range(4))
def test_a_list_is_counted_right_through_pushes_pops_restores_and_purges(reader, seed):
    random, numbers, redis = Random(seed), iter(range(10**6)), reader.redis
    for _ in range(40):
        actions = random.choices(["push", "pop", "restore", "purge"], [5, 3, 2, 0.3], k=random.randint(1, 3))
        for action in actions:
            count = random.choice([1, 3, 250])
            new = [json.dumps(message(next(numbers), scheduled=random.random() < 0.5)) for _ in range(count)]
            {
                "push": lambda new=new: redis.lpush("q", *new),
                "restore": lambda new=new: redis.rpush("q", *new),
                "pop": lambda count=count: redis.rpop("q", count),
                "purge": lambda: redis.delete("q"),
            }[action]()
        reader.sample(5)
        sample = reader.settle()
        due = sum(json.loads(text)["headers"]["eta"] is None for text in redis.lrange("q", 0, -1))
        assert (sample.queued, sample.queued + sample.queued_scheduled) == (due, redis.llen("q"))


@pytest.mark.parametrize("seed", range(3))
def test_held_tasks_are_counted_right_whatever_the_workers_clocks(reader, seed):
    random, held = Random(seed), {}
    for turn in range(25):
        skew, scheduled = random.choice([0, 0, -5, -3000, 3000]), random.random() < 0.5
        tags = [f"{turn}-{number}" for number in range(random.choice([1, 20, 700]))]
        spread = random.choice([0, 1])
        reader.hold(
            tags, lambda _, at=reader.now + skew, by=spread: at + by * random.random(), scheduled=scheduled
        )
        held |= dict.fromkeys(tags, scheduled)
        for tag in random.sample(sorted(held), min(len(held), random.choice([0, 5, 300]))):
            del held[tag]
            reader.redis.hdel("unacked", tag)
            if random.random() < 0.9:  # A restore can leave the tag in the index.
                reader.redis.zrem("unacked_index", tag)
        reader.sample()
    reader.sample(60)
    sample = reader.settle()
    assert (sample.held_due, sample.held_scheduled) == (
        len(held) - sum(held.values()),
        sum(held.values()),
    )


def test_a_steady_sample_reads_no_message_twice_and_no_body_at_all(reader):
    reader.hold(
        [str(number) for number in range(20_000)], lambda tag: NOW - int(tag), scheduled=True, size=4000
    )
    reader.redis.lpush("q", *(json.dumps(message(number, size=4000)) for number in range(3000)))
    sent_before = reader.redis.info()["total_net_output_bytes"]
    assert reader.settle().held_scheduled == 20_000
    reader.sample(10)
    assert reader.redis.info()["total_net_output_bytes"] - sent_before < 23_000 * 400

    reader.redis.config_resetstat()
    reader.hold(["new"], lambda _: reader.now)
    sample = reader.sample()
    calls = {name: each["calls"] for name, each in reader.redis.info("commandstats").items()}
    assert (sample.held_due, sample.queued) == (1, 3000)
    assert (calls["cmdstat_hget"], calls.get("cmdstat_lrange")) == (1, None)
    assert sum(calls.values()) < 1600


def test_past_the_depth_limit_the_rest_is_estimated(reader, monkeypatch):
    monkeypatch.setattr(task_list, "MAX_DEPTH", 400)
    reader.redis.lpush(
        "q", *(json.dumps(message(number, scheduled=number % 4 > 0)) for number in range(2000))
    )
    sample = reader.sample(3)
    assert (sample.queued, sample.queued_scheduled, sample.estimated) == (500, 1500, True)


@pytest.mark.parametrize("taken", [2, 5])
def test_a_message_that_is_taken_as_it_is_being_read_leaves_no_doubt(reader, monkeypatch, taken):
    async def take_and_read(*arguments, read=TaskList._read):
        reader.redis.rpop("q", reader.redis.llen("q") - (5 - taken))
        return await read(*arguments)

    reader.sample()
    reader.redis.lpush(
        "q", *(json.dumps(message(number, scheduled=True, size=70_000)) for number in range(5))
    )
    monkeypatch.setattr(TaskList, "_read", take_and_read)
    assert reader.sample().doubt is None
    sample = reader.sample()
    assert (sample.queued_scheduled, sample.delivered, sample.dequeued_unknown) == (5 - taken, taken, 0)


@pytest.mark.parametrize("scheduled", [False, True])
def test_a_task_that_moves_between_the_readings_of_its_list_and_of_unacked_counts_once(
    reader, monkeypatch, scheduled
):
    moves, records, text = [], QueueRecords(), json.dumps(message("0", scheduled=scheduled))

    async def move_and_refresh(*arguments, refresh=held_tasks.HeldTasks.refresh):
        while moves:
            moves.pop()()
        await refresh(*arguments)

    def take():
        reader.redis.rpop("q")
        reader.hold(["0"], lambda _: reader.now, scheduled=scheduled)

    def hand_back():
        reader.redis.delete("unacked", "unacked_index")
        reader.redis.rpush("q", text)

    def count(*move):
        moves.extend(move)
        samples = {"q": reader.sample()}
        tasks = records.update(Sample(reader.now, reader.now, Fleet(), Done({}, deque(), {}), samples))[
            "q"
        ].tasks
        return tasks.due + tasks.scheduled

    monkeypatch.setattr(held_tasks.HeldTasks, "refresh", move_and_refresh)
    assert count() == 0
    reader.redis.lpush("q", text, json.dumps(message("1")))
    assert [count(), count(take), count()] == [2, 2, 2]
    count(hand_back)
    assert [count() for _ in range(10)] == [2] * 10
    assert sum(each["q"].arrivals[0] for each in records.sealed) == 2 - scheduled


def test_a_task_that_is_restored_to_the_place_of_one_that_was_taken_counts_as_queued(reader):
    reader.redis.lpush("q", *(json.dumps(message(str(number))) for number in range(10)))
    reader.sample(2)
    reader.redis.rpop("q", 4)
    reader.hold(list("0123"), lambda _: reader.now)
    reader.redis.rpush("q", *(json.dumps(message(tag)) for tag in "abcd"))
    assert [((each := reader.sample()).queued, each.held_due) for _ in range(2)] == [(10, 4), (10, 4)]


def test_deleting_the_newest_message_delivers_none_of_the_others(reader):
    reader.redis.lpush("q", *(json.dumps(message(str(number))) for number in range(300)))
    reader.sample(2)
    reader.redis.lpop("q")
    sample = reader.sample()
    assert (sample.queued, sample.published, sample.delivered, len(sample.dequeued)) == (299, 0, 0, 1)
    assert sample.queued_names == {"t": 299}


def test_a_list_that_is_refilled_behind_its_restored_oldest_message_is_read_again(reader):
    reader.redis.lpush("q", *(json.dumps(message(str(number), scheduled=True)) for number in range(300)))
    reader.sample(2)
    reader.redis.rpush("q", reader.redis.rpop("q", 300)[0])
    reader.redis.lpush("q", *(json.dumps(message(f"new-{number}")) for number in range(299)))
    sample = reader.sample()
    assert (sample.queued, sample.queued_scheduled) == (299, 1)


def test_garbage_is_counted_logged_once_and_skipped(reader, caplog):
    bad_eta = message(1) | {"headers": {"eta": "soon"}}
    garbage = [b"\xff\x00", "[]", "7", '{"body": "secret', "[" * 100_000, json.dumps(bad_eta)]
    reader.redis.lpush("q", *garbage, json.dumps(message(2)))
    reader.redis.hset("unacked", mapping={"text": "secret", "route": json.dumps([message(3), "", "\ud800"])})
    reader.redis.zadd("unacked_index", {"text": NOW, "route": NOW})
    reader.redis.set("not-a-list", "x")

    sample = reader.sample(6, queues=("q", "not-a-list"))

    assert (sample.queued, sample.held_due) == (1, 0)
    assert reader.malformed.counts["message"] == len(garbage) + 2
    assert len(caplog.records) == 2
    assert "secret" not in caplog.text


def test_past_the_depth_that_is_read_a_due_task_is_not_stranded_and_that_is_said(reader, monkeypatch):
    monkeypatch.setattr(task_list, "MAX_DEPTH", 400)
    reader.redis.lpush("q", *(json.dumps(message(number, scheduled=number > 0)) for number in range(900)))
    sample = reader.sample(3)
    assert (sample.queued, sample.warning, sample.doubt) == (1, task_list.TOO_DEEP, None)


@pytest.mark.parametrize("seed", range(2))
def test_large_messages_are_followed_by_their_digests(reader, seed):
    random, numbers = Random(seed), iter(range(10**6))
    reader.redis.lpush("q", json.dumps(message(next(numbers))))
    reader.sample()
    for _ in range(25):
        sizes = random.choices([10, 70_000, 300_000], k=random.randint(1, 4))
        new = [message(next(numbers), scheduled=random.random() < 0.5, size=size) for size in sizes]
        reader.redis.lpush("q", *map(json.dumps, new))
        reader.redis.rpop("q", random.randrange(reader.redis.llen("q") - len(new)))
        sample, scheduled = (
            reader.sample(),
            sum(b'"eta": "' in each for each in reader.redis.lrange("q", 0, -1)),
        )
        assert (sample.published, sample.queued_scheduled) == (len(new), scheduled)
        assert sample.queued == reader.redis.llen("q") - scheduled


def test_a_large_message_that_stays_is_neither_sent_nor_often_read_and_its_successor_is_found(reader):
    reader.redis.lpush("q", json.dumps(message(1, size=4_000_000)))
    reader.sample(40)
    reader.redis.config_resetstat()
    assert reader.sample(60).queued == 1
    assert reader.redis.info("commandstats").get("cmdstat_lindex", {"calls": 0})["calls"] <= 1
    assert reader.redis.info("stats")["total_net_input_bytes"] < 100_000

    reader.redis.lset("q", 0, json.dumps(message(2, scheduled=True)))
    assert reader.sample(240).queued_scheduled == 1
