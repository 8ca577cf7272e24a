"""Advice for pools whose histories are made up, minute by minute."""

import ast
from dataclasses import replace

import pytest

from aggregator.advice.adviser import _without_advice
from aggregator.advice.advising import EVIDENCE, advise
from aggregator.advice.concurrency import concurrency
from aggregator.advice.evidence import Evidence, Scaling
from aggregator.advice.item import MIB
from aggregator.advice.memory import memory
from aggregator.advice.replays import Replays, Variant
from aggregator.advice.split import _with_room, split
from aggregator.advice.target import target
from aggregator.planner.inputs import Goal
from aggregator.simulation.autoscaler import Behaviour
from aggregator.simulation.queues import Arrival
from tests.support.histories import MIXED, SETTINGS, STEADY, Name, history


def case(
    names, *, target=60, least=1, most=100, kind="celery", settings=SETTINGS, saturated=False, **options
):
    pool, queue = history(names, settings=settings, **options)
    behaviour = Behaviour(stabilization_seconds=30, min_replicas=least, max_replicas=most, scale_up_pods=most)
    scaling = Scaling({"q": target}, Goal(target), behaviour, has_target=True, is_saturated=saturated)
    evidence = Evidence(
        "pool", kind, settings, scaling, 30, (), pool, {"q": queue}, is_shared=False, oom_kills=0
    )
    return EVIDENCE.validate_json(EVIDENCE.dump_json(evidence))


def only(kind, evidence):
    """The advice of one kind. The other kinds' replays are not made, since each takes seconds."""
    if kind == "memory":
        return next(memory(evidence), None)
    assert not evidence.why_not_replayed
    replayed = {"split": split, "concurrency": concurrency, "target": target}[kind]
    return next(iter(replayed(evidence, Replays(evidence.replayed))), None)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_well_set_pool_has_nothing_to_change(seed):
    assert advise(case(STEADY, seed=seed)) == []


def test_thin_evidence_gets_no_replay():
    assert advise(case(MIXED, minutes=1, target=2, most=2, late=0.4)) == []


@pytest.mark.slow
def test_slow_tasks_that_hold_every_slot_are_moved_by_a_line_that_runs():
    name = 'report "x"\n'
    item = only("split", case({"mail": MIXED["mail"], name: MIXED["report"]}, target=2, most=2, late=0.4))
    assert ast.literal_eval(item.change[1].removeprefix("task_routes = ")) == {name: {"queue": "q-slow"}}
    assert (item.gain_in, item.after.p95_wait_seconds < 2 < item.before.p95_wait_seconds) == ("wait", True)
    lines = only("split", case(MIXED, target=2, most=2, late=0.4, kind="sidekiq")).change
    assert {'sidekiq_options queue: "q-slow"  # in "report"', "-q q-slow"} <= set(lines)


@pytest.mark.slow
def test_slow_tasks_whose_bursts_need_more_pods_than_their_mean_load_are_given_them():
    names = {"mail": MIXED["mail"], "report": Name(0.3, 9.9, is_bursty=True)}
    item = only("split", replace(case(names, target=2, most=2, late=0.4, minutes=5), start_seconds=3))
    assert item.settings["max_replicas"] == [1, 2]


@pytest.mark.slow
def test_slow_tasks_that_the_old_maximum_cannot_start_in_time_are_given_the_next_target():
    replays = Replays(evidence := case(MIXED, target=2, most=2, late=0.4))
    bursts = [Arrival(at, 10, "q-slow", "report") for at in range(0, 3000, 60) for _ in range(40)]
    slow, outcome = _with_room(Variant(bursts, 4, {"q-slow": 30}, 2, 2), evidence, replays)
    assert (slow.targets, slow.most_pods, outcome.share_of_target < 1) == ({"q-slow": 60}, 2, True)


@pytest.mark.slow
def test_tasks_that_wait_get_more_slots_once_and_none_where_throughput_has_saturated():
    waiting = {"fetch": Name(4, 5, cpu_share=0.01)}
    item = only("concurrency", case(waiting, pods=6))
    assert (item.gain > 0.6, "connections" in item.evidence[-1]) == (True, True)
    assert (
        only(
            "concurrency",
            case(waiting, pods=1, settings=replace(SETTINGS, slots=item.settings["concurrency"])),
        )
        is None
    )
    assert only("concurrency", case(waiting, pods=6, saturated=True)) is None


def test_more_slots_never_outgrow_the_memory_limit():
    waiting, limited = (
        {"fetch": Name(4, 5, 0.01, peak_mib=80)},
        replace(SETTINGS, memory_limit_bytes=1200 * MIB),
    )
    assert only("concurrency", case(waiting, pods=6, settings=limited)).settings == {"concurrency": 8}


def test_tasks_that_fight_for_a_core_get_fewer_slots():
    fighting = {"crunch": Name(0.8, 8, cpu_share=1 / 16, is_bursty=True)}
    item = only(
        "concurrency", case(fighting, pods=1, most=1, starved=15 / 16, settings=replace(SETTINGS, slots=16))
    )
    assert (item.settings, item.gain_in) == ({"concurrency": 1}, "time to finish")


@pytest.mark.slow
def test_tasks_that_would_not_fit_together_get_a_higher_limit_or_fewer_slots_and_then_nothing():
    large, limited = {"resize": Name(2, 5, peak_mib=300)}, replace(SETTINGS, memory_limit_bytes=1024 * MIB)
    found = {each.kind: each.settings for each in advise(case(large, settings=limited))}
    assert (found["concurrency"], found["memory"]["memory_limit_bytes"] > 1400 * MIB) == (
        {"concurrency": 2},
        True,
    )
    assert only("memory", case(large, settings=replace(SETTINGS, **found["memory"]))) is None


def test_a_request_is_raised_at_once_but_lowered_only_on_a_whole_day():
    low, high = (replace(SETTINGS, memory_request_bytes=each * MIB) for each in (128, 2048))
    rare = {"work": Name(1 / 60, 1)}
    assert next(memory(case(rare, settings=low))).settings["memory_request_bytes"] == 256 * MIB
    assert only("memory", case(rare, settings=high)) is None
    assert next(memory(case(rare, settings=high, minutes=1440))).settings["memory_request_bytes"] == 256 * MIB


def test_a_raised_request_is_no_saving_and_none_is_lowered_after_a_kill():
    low, high = (replace(SETTINGS, memory_request_bytes=each * MIB) for each in (128, 2048))
    rare = {"work": Name(1 / 60, 1)}
    assert next(memory(case(rare, settings=low))).gain_in == "evictions"
    assert not list(memory(replace(case(rare, settings=high, minutes=1440), oom_kills=3)))


def test_large_tasks_that_are_each_rare_are_not_taken_to_run_all_at_once():
    names = {name: Name(1 / 60, 0.5, peak_mib=200) for name in "abcd"} | {"usual": Name(2, 1)}
    assert not list(memory(case(names, settings=replace(SETTINGS, memory_limit_bytes=1024 * MIB))))


def test_a_batch_costs_as_much_in_a_day_however_late_in_the_history_it_came():
    def pod_hours(at):
        batch = [Arrival(at + number / 10, 10, *next(iter(evidence.names))) for number in range(100)]
        return replays.outcome(replays.present._replace(tasks=batch, least_pods=0)).pod_hours_a_day

    replays = Replays(evidence := case({"work": Name(1 / 20, 10)}, minutes=125))
    assert pod_hours(6000) == pytest.approx(pod_hours(600), rel=0.3)


@pytest.mark.slow
def test_a_pool_with_no_limit_is_given_none_and_no_more_slots_than_its_request_has_room_for():
    waiting = {"fetch": Name(4, 5, 0.01, peak_mib=200)}
    found = advise(case(waiting, pods=6, settings=replace(SETTINGS, memory_request_bytes=128 * MIB)))
    assert [each.settings for each in found] == [{"memory_request_bytes": 256 * MIB}]


@pytest.mark.slow
def test_a_pool_that_has_been_killed_gets_a_higher_limit_and_no_more_slots():
    evidence = case(
        {"fetch": Name(4, 5, 0.01)}, pods=6, settings=replace(SETTINGS, memory_limit_bytes=1000 * MIB)
    )
    assert [each.kind for each in advise(replace(evidence, oom_kills=1))] == ["memory"]


def test_a_child_that_loads_a_model_is_not_replaced_for_that():
    [item] = memory(case({"work": Name(2, 1, leak_mib=0.5)}, mib=(4100, 5400)))
    assert item.settings["worker_max_memory_per_child"] > 1100 * 1024


@pytest.mark.slow
def test_a_split_keeps_the_order_and_the_weights_of_sidekiqs_queues():
    evidence = case(MIXED, target=2, most=2, late=0.4, kind="sidekiq")
    scaling = replace(evidence.scaling, targets={"q": 2, "bulk": 2, "urgent": 2})
    order, queues = (("urgent", 4), ("q", 2), ("bulk", 1)), {**evidence.queues, "urgent": [], "bulk": []}
    item = only("split", replace(evidence, scaling=scaling, order=order, queues=queues))
    assert "-q urgent,4 -q q,2 -q bulk,1" in item.change


@pytest.mark.slow
def test_a_splits_lines_give_each_pools_trigger_just_its_own_queues():
    item = only("split", case(MIXED, target=2, most=2, late=0.4))
    flags = [line.removeprefix("-Q ") for line in item.change if line.startswith("-Q ")]
    assert flags == ["q", "q-slow"]
    assert [line for line in item.change if line.startswith("queue:")] == ['queue: "q"', 'queue: "q-slow"']


def test_a_busy_pools_newest_part_is_replayed_while_its_memory_rests_on_all_of_its_history():
    evidence = case({"work": Name(100, 0.01)}, minutes=40)
    assert (evidence.replayed.tasks, evidence.tasks, evidence.why_not_replayed) == (150_000, 240_000, None)


def test_a_leak_gets_celerys_setting_unless_children_are_replaced_already():
    leaking = {"work": Name(2, 1, leak_mib=0.5)}
    assert "work leaks" in only("memory", case(leaking, mib=(200, 500))).summary
    assert only("memory", case(leaking, mib=(200, 500), settings=replace(SETTINGS, recycles=True))) is None


@pytest.mark.parametrize(
    ("names", "options", "key"),
    [
        (STEADY, {"least": 10, "pods": 10}, "min_replicas"),
        (STEADY, {"most": 2, "late": 0.9}, "max_replicas"),
        ({"work": Name(1, 10)}, {"target": 1}, "target_wait_seconds"),
    ],
)
@pytest.mark.slow
def test_a_bound_or_a_target_that_costs_is_changed_once(names, options, key):
    new = only("target", case(names, **options)).settings[key]
    setting = {"min_replicas": "least", "max_replicas": "most", "target_wait_seconds": "target"}[key]
    assert only("target", case(names, **{setting: new})) is None


@pytest.mark.slow
def test_a_pools_advice_includes_that_on_a_split_and_on_its_bounds():
    assert "split" in {each.kind for each in advise(case(MIXED, target=2, most=2, late=0.4))}
    assert "target" in {each.kind for each in advise(case(STEADY, least=10, pods=10))}


def test_advice_stands_while_the_load_does_and_no_longer():
    first = _without_advice(case(MIXED, minutes=60))
    assert first.is_like(_without_advice(case(MIXED, minutes=120, seed=1)))
    assert not first.is_like(_without_advice(case(MIXED | {"mail": Name(8, 0.1)}, minutes=60)))
    assert not first.is_like(_without_advice(case(MIXED, minutes=60, target=30)))


@pytest.mark.parametrize("starved", [0, 0.9])
@pytest.mark.slow
def test_tasks_that_take_no_time_have_nothing_to_gain(starved):
    assert advise(case({"work": Name(2, 0.001)}, pods=1, starved=starved)) == []
