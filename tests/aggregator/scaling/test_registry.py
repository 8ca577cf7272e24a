"""The triggers that two replicas share through a real Redis, on supplied time."""

import pytest

from aggregator.model.pod import Pool
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import KEDA_SECONDS, WATCH, parse_trigger
from aggregator.scaling.registry import EXPIRY_SECONDS, Registry
from aggregator.web.views import queues_view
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
        return Snapshot(now, {}, registrations=registrations).coverage.target_wait("q"), len(registrations)

    assert after_asking(old, 0) == (2, 1)
    assert after_asking(new, 10) == (300, 2)
    assert after_asking(new, 10 + KEDA_SECONDS) == (300, 1)
    assert after_asking(old, 300) == (2, 2)
    assert after_asking(new, 310) == (2, 2)  # A ScaledObject that has both is held to the shorter.


@pytest.mark.parametrize("edit", [{"queue": "mail"}, {"queue": "mail,other"}, {"queue": ""}])
def test_a_trigger_whose_queues_are_edited_ceases_to_judge_those_that_it_had(stage, edit):
    driver = Driver(stage)
    registry, pools = Registry(driver.store), {"worker": Pool(0, ("mail",))}
    given = {"pool": "worker", "queue": "mail,reports", "targetWaitSeconds": "2"}

    def after_asking(metadata, now):
        registry.register(parse_trigger(metadata), "shop/worker", now)
        registrations = driver.run(registry.sync(now, pools))
        state = Snapshot(now, {}, pools=pools, registrations=registrations)
        assert [each["queues"] for each in queues_view(state)["triggers"]] == [parse_trigger(metadata).queue]
        return state.coverage.target_wait("reports"), len(registrations)

    assert after_asking(given, 0) == (2, 1)
    assert after_asking(given | edit, 10) == (None, 2)
    assert after_asking(given | edit, 10 + KEDA_SECONDS) == (None, 1)


def test_the_triggers_of_one_scaled_object_on_other_queues_all_judge_until_one_is_removed(stage):
    driver = Driver(stage)
    registry = Registry(driver.store)
    mail, reports = (parse_trigger({"queue": each, "targetWaitSeconds": "5"}) for each in ("mail", "reports"))
    judged = {}
    for now in range(0, 900, 30):
        for place, trigger in enumerate([mail, reports] if now < 600 else [mail]):
            registry.register(trigger, "shop/worker", now + place)
        state = Snapshot(now, {}, registrations=driver.run(registry.sync(now + 2, {})))
        judged[now] = state.coverage.target_wait("mail"), state.coverage.target_wait("reports")
    assert {each for now, each in judged.items() if now < 600} == {(5, 5)}
    assert judged[870] == (5, None)


def test_a_trigger_that_is_asked_about_after_a_like_one_is_listed_again_at_once(stage):
    driver = Driver(stage)
    registry, listed = Registry(driver.store), []
    for now, queue in enumerate(["mail", "mail,reports", "mail"], 100):
        registry.register(parse_trigger({"queue": queue}), "shop/worker", now)
        state = Snapshot(now, {}, registrations=driver.run(registry.sync(now, {})))
        listed.append(len(queues_view(state)["triggers"]))
    assert listed == [1, 1, 2]
