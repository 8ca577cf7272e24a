"""The triggers that two replicas share through a real Redis, on supplied time."""

from aggregator.model.trigger import KEDA_SECONDS, WATCH, parse_trigger
from aggregator.scaling.registry import EXPIRY_SECONDS, Registry
from tests.support.queued import Driver


def test_a_watch_gives_way_to_a_scaled_object_with_the_same_trigger_until_that_expires(stage):
    driver, trigger = Driver(stage), parse_trigger({"targetWaitSeconds": "5"})
    asked, other = Registry(driver.store), Registry(driver.store)

    def owners(now):
        for each in (asked, other):
            each.register(trigger, WATCH, now)
        return {one.scaled_object for each in (asked, other) for one in driver.run(each.sync(now, {}))}

    assert owners(0) == {WATCH}
    for now in range(1, 300, 30):
        asked.register(trigger, "shop/worker", now)
        assert owners(now + 1) == owners(now + 29) == {"shop/worker"}
    owners(300 + EXPIRY_SECONDS)
    assert owners(301 + EXPIRY_SECONDS) == {WATCH}


def test_scaled_objects_with_the_same_trigger_are_each_known_to_be_asked_about(stage):
    driver, trigger = Driver(stage), parse_trigger({"queue": "q"})
    asked, other = Registry(driver.store), Registry(driver.store)
    for now in range(0, 600, 30):
        asked.register(trigger, "shop/blue", now)
        asked.register(trigger, "shop/green", now + 1)
        driver.run(asked.sync(now + 2, {}))
    known = {each.scaled_object: each.asked_at for each in driver.run(other.sync(600, {}))}
    assert known.keys() == {"shop/blue", "shop/green"}
    assert min(known.values()) > 600 - KEDA_SECONDS
    asked.forget(trigger, "shop/blue")
    assert [each.scaled_object for each in driver.run(asked.sync(601, {}))] == ["shop/green"]
