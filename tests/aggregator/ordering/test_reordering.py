"""The window and its scripts, against a real Redis."""

import json
import threading
from collections import Counter
from datetime import UTC, datetime
from random import Random

import pytest

from aggregator.brokers.redis.window import OVERSIZED_BYTES, WINDOW_BYTES, WINDOW_MESSAGES
from aggregator.brokers.samples import Horizon
from aggregator.model.fleet import Fleet
from aggregator.ordering.learned import LearnedStore
from aggregator.ordering.modes import Overrides
from aggregator.ordering.predictor import Predictor
from aggregator.ordering.ranker import Ranker
from aggregator.ordering.waiting_tasks import WaitingTasks
from headroom.simulation.jobs import Job
from heartbeat.keys import Keys
from tests.support.queued import Driver, message
from tests.support.stage import ROOT

LATER = datetime(2100, 1, 1, tzinfo=UTC).isoformat()


@pytest.fixture
def driver(stage):
    return Driver(stage)


def contents(redis, key="q"):
    return redis.lrange(key, 0, -1)[::-1]


def names(redis, key="q"):
    return "".join(json.loads(text)["headers"]["task"] for text in contents(redis, key))


def shuffle(driver, windows, random):
    for window in windows:
        driver.run(window.rearrange(random.sample(window.messages, len(window.messages))))


def immovable(random):
    garbage = random.choice([b"\xff\x00", b"[]", b'{"delivery_tag": "x"', b""])
    return random.choice([message(size=OVERSIZED_BYTES), message(eta=LATER), garbage])


@pytest.mark.parametrize("seed", range(6))
def test_whatever_happens_after_a_look_a_reorder_only_exchanges_movable_messages(stage, driver, seed):
    random, redis, pinned, taken, changes = Random(seed), stage.redis, set(), [message()], 0

    def meddle():
        for action in random.choices("pncrdx", [6, 2, 4, 2, 1, 0.2], k=random.randint(0, 3)):
            if action == "p":
                redis.lpush(
                    "q", *(message(size=random.choice([1, 900])) for _ in range(random.choice([1, 90])))
                )
            elif action == "n":
                pinned.add(text := immovable(random))
                redis.lpush("q", text)
            elif action == "c":
                taken.extend(redis.rpop("q", random.choice([1, 40])) or ())
            elif action == "r":  # A restore, perhaps of one that is there already.
                redis.rpush("q", random.choice(taken + contents(redis)[:3]))
            elif action == "d":
                redis.lrem("q", 1, random.choice(contents(redis) or [b""]))
            else:
                redis.delete("q")

    for _ in range(60):
        meddle()
        windows = driver.windows()
        meddle()
        before = contents(redis)
        shuffle(driver, windows, random)
        after = contents(redis)
        assert Counter(after) == Counter(before)
        assert all(new == old for new, old in zip(after, before, strict=True) if old in pinned)
        changes += after != before
    assert changes > 10


def test_under_producers_consumers_and_restores_each_message_is_taken_once(stage, driver):
    redis, sent, taken = stage.redis, [message() for _ in range(3000)], []

    def produce(share):
        for text in share:
            redis.lpush("q", text)

    def consume(random):
        while len(taken) < len(sent) and (popped := redis.brpop("q", 2)):
            if random.random() < 0.1:
                redis.rpush("q", popped[1])
            else:
                taken.append(popped[1])

    redis.lpush("q", *sent[:1000])
    shuffle(driver, driver.windows(), random := Random(0))
    threads = [threading.Thread(target=produce, args=[sent[1000 + start :: 2]]) for start in range(2)]
    threads += [threading.Thread(target=consume, args=[Random(seed)]) for seed in range(2)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        shuffle(driver, driver.windows(), random)

    assert (Counter(taken), redis.llen("q")) == (Counter(sent), 0)


@pytest.mark.parametrize(("size", "expected"), [(10, WINDOW_MESSAGES), (20_000, WINDOW_BYTES // 20_000 + 1)])
def test_the_window_is_bounded_by_count_and_by_bytes(stage, driver, size, expected):
    stage.redis.lpush("q", *(before := [message(size=size) for _ in range(500)]))
    [window] = driver.windows()
    driver.run(window.rearrange(window.messages[::-1]))
    assert contents(stage.redis) == before[:expected][::-1] + before[expected:]


def test_a_message_is_read_once_however_often_it_moves(stage, driver):
    stage.redis.lpush("q", *(message() for _ in range(300)))
    shuffle(driver, driver.windows(), Random(0))
    stage.redis.rpop("q", 5)
    stage.redis.config_resetstat()
    [window] = driver.windows()
    assert stage.redis.info("commandstats")["cmdstat_lindex"]["calls"] == 1
    tags = [json.loads(text)["properties"]["delivery_tag"] for text in contents(stage.redis)]
    assert [each.tag for each in window.messages] == tags


def test_counts_and_rates_do_not_take_a_reorder_for_traffic(stage, driver):
    def sample():
        return driver.run(driver.broker.queues.sample(["q"], Horizon(1, lambda _: 60, 150), Fleet()))["q"]

    random = Random(0)
    stage.redis.lpush("q", *(message(eta=LATER if number % 5 == 0 else None) for number in range(50)))
    sample()
    for turn in range(1, 10):
        stage.redis.lpush("q", message(), message())
        shuffle(driver, driver.windows(), random)
        seen = sample()
        assert (seen.queued, seen.queued_scheduled, seen.published, seen.delivered) == (
            40 + 2 * turn,
            10,
            2,
            0,
        )


class Holder:
    """One lease holder's view of the queue. A task's name is a digit, and its duration."""

    def __init__(self, stage):
        self.driver = Driver(stage)
        self.line = WaitingTasks(
            self.driver.store, "q", Predictor({str(digit): digit for digit in (1, 5, 9)})
        )

    def order(self, now):
        windows = self.driver.windows(now)
        self.driver.run(self.line.follow(windows, now))
        self.driver.run(self.line.rearrange(windows, overdue_until=now - 60))


def test_each_priority_level_is_ordered_alone_and_an_unknown_name_goes_in_the_middle(stage):
    stage.redis.lpush("q", *map(message, "9?91"))
    stage.redis.lpush("q\x06\x163", *map(message, "51"))
    Holder(stage).order(100)
    assert (names(stage.redis), names(stage.redis, "q\x06\x163")) == ("1?99", "15")


def test_a_huge_first_message_stays_and_those_behind_it_are_ordered(stage):
    holder = Holder(stage)
    stage.redis.lpush("q", message("9", size=2**20))
    holder.order(100)
    stage.redis.lpush("q", *map(message, "951"))
    holder.order(101)
    assert names(stage.redis) == "9159"


def test_a_task_ages_from_its_first_sighting_across_a_change_of_lease_holder(stage):
    stage.redis.lpush("q", message("9"))
    Holder(stage).order(100)
    successor = Holder(stage)
    stage.redis.lpush("q", message("5"))
    successor.order(159)
    assert names(stage.redis) == "59"

    stage.redis.lpush("q", *map(message, "51"))
    successor.order(161)
    assert names(stage.redis) == "5915"

    stage.redis.rpop("q", 3)
    successor.order(162)
    assert stage.redis.zcard(f"{Keys('headroom').first_seen}:q") == 1


def test_what_version_1_stored_opens(stage, driver):
    stored = json.loads((ROOT / "tests/stored/ordering-1.json").read_text())
    for key, fields in stored["hashes"].items():
        stage.redis.hset(key, mapping=fields)
    stage.redis.rpush("headroom:completions", *stored["completions"])
    stage.redis.set("headroom:ranker", stored["ranker"])

    predictor, memory = Predictor({}), LearnedStore(driver.store)
    driver.run(memory.recall(predictor))
    predictor.ranker = Ranker(driver.run(memory.recall_model()))

    mail, small, large = predictor.expect([Job("mail", 0), Job("index", 0, 40), Job("index", 0, 4000)], 0)
    assert mail == 0.001 < small < large
    assert (len(predictor.history), predictor.durations.of("index").mean) == (2, 1.25)
    assert driver.run(Overrides(driver.store).read()) == {"celery": "active"}
