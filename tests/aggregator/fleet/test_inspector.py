"""Inspections on a real Redis and supplied time, and the warm-up that waits for them."""

from aggregator.fleet.celery.inspector import Inspector
from aggregator.fleet.matching import Match
from aggregator.sampling.warm_up import WarmUp
from tests.support.queued import Driver
from tests.support.records import NOW, Edge


def test_an_inspection_that_never_comes_is_looked_for_ever_more_rarely_until_a_command_is_heard(stage):
    driver, edge = Driver(stage), Edge().hear("w")
    inspector = Inspector(driver.store, None, edge.roster)
    inspector.follow(Match("w/7", "w/7", ("w", 7), None, edge.roster.own.latest["w", 7]))

    def looks(seconds):
        stage.redis.config_resetstat()
        for second in seconds:
            driver.run(inspector.read_stored(NOW + second))
        return stage.redis.info("commandstats")["cmdstat_mget"]["calls"]

    assert looks(range(8)) == 8
    looks(range(8, 600))
    assert looks(range(600, 900)) == 5
    inspector.outdate(["w"], NOW + 900)
    assert looks(range(900, 908)) == 8


def warm_up_seconds(awaited_at):
    warm_up = WarmUp(0, None)
    for second in range(100):
        warm_up.update(second, has_read_broker=True, awaited_workers=awaited_at(second))
        if warm_up.is_over:
            break
    return second


def test_the_warm_up_lasts_while_workers_have_their_turns_and_not_for_those_that_get_none():
    assert warm_up_seconds(lambda second: 0) == 3
    assert warm_up_seconds(lambda second: 5000 - 250 * second) == 20
    assert warm_up_seconds(lambda second: 5000) == 9
    assert warm_up_seconds(lambda second: 1 + second % 2) == 60
