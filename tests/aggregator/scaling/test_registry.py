"""The triggers that two replicas share through a real Redis, on supplied time."""

from aggregator.model.snapshot import Snapshot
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


def test_an_edited_trigger_ceases_to_judge_at_once_and_is_dropped_once_keda_has_passed_it_over(stage):
    driver = Driver(stage)
    registry = Registry(driver.store)
    old, new = (parse_trigger({"queue": "q", "targetWaitSeconds": each}) for each in ("2", "300"))

    def after_asking(trigger, now):
        registry.register(trigger, "shop/worker", now)
        registrations = driver.run(registry.sync(now, {}))
        return Snapshot(now, {}, registrations=registrations).target_wait("q"), len(registrations)

    assert after_asking(old, 0) == (2, 1)
    assert after_asking(new, 10) == (300, 2)
    assert after_asking(new, 10 + KEDA_SECONDS) == (300, 1)
    assert after_asking(old, 300) == (2, 2)
    assert after_asking(new, 310) == (2, 2)  # A ScaledObject that has both is held to the shorter.
