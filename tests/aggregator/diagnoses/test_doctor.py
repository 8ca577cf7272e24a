"""Each diagnosis is given for its cause, and none for a healthy fleet."""

import re
from dataclasses import replace
from functools import partial

import pytest

from aggregator.diagnoses.celery import of_celery
from aggregator.diagnoses.diagnosis import warning
from aggregator.diagnoses.doctor import diagnose
from aggregator.diagnoses.prefetch import of_prefetch
from aggregator.diagnoses.safety import of_safety
from aggregator.model.account import Account, Incident
from aggregator.model.ordering import OrderingReport, OrderMode
from aggregator.model.pod import PastDrain, Pool
from aggregator.model.queue import Durations, Tasks
from aggregator.model.trigger import Registration, parse_trigger
from aggregator.planner.inputs import Capacity
from aggregator.planner.planner import Planner
from aggregator.web.dashboard.risks import verdict
from heartbeat.kinds import SIDEKIQ
from heartbeat.models import Outcome, State
from heartbeat.readings import Ack, Task
from tests.support.records import NOW, seen_at, seen_pod, snapshot, worker

ORDERED = {"q": OrderingReport(OrderMode.ACTIVE, "flag", ("tap",))}
SCALED = [Registration(parse_trigger({"queue": "q"}), "it", NOW)]
OF_CELERY = partial(of_celery, key_prefix="p", visibility_timeout=3600)


def found(fleet):
    return [f"{each.severity} {each.kind}" for each in diagnose(fleet, OF_CELERY)]


def pool(**fields):
    return {"pool": Pool(queues=("q",), **fields)}


@pytest.mark.parametrize(
    ("fleet", "expected"),
    [
        (snapshot(), []),
        (replace(snapshot(), queues={}), ["warning nothing-seen"]),
        (snapshot(worker(running=4), worker(running=4), tasks=Tasks(queued=90, reserved=30)), []),
        (snapshot(tasks=Tasks(scheduled=5)), []),
        (snapshot(tasks=Tasks(queued=5), registrations=SCALED), ["fault no-worker"]),
        (snapshot(tasks=Tasks(queued=5)), ["warning no-worker"]),
        (
            snapshot(worker(state=State.DRAINING), tasks=Tasks(queued=5), pools=pool()),
            ["fault no-worker", "warning takes-nothing"],
        ),
        (snapshot(tasks=Tasks(queued=5), pools=pool(), pods=[seen_pod()]), []),
        (snapshot(worker(state=State.STUCK)), ["fault stuck"]),
        (snapshot(worker(node="w@h"), worker(node="w@h")), ["fault duplicate-node"]),
        (snapshot(worker(node="w@h"), worker(node="w@h", state=State.DRAINING)), ["warning takes-nothing"]),
        (snapshot(*(worker(running=None) for _ in range(500))), ["warning assumed"]),
        (snapshot(worker(running=None, age=1)), []),
        (
            snapshot(
                worker(running=None), registrations=[Registration(parse_trigger({"queue": "q"}), "it", NOW)]
            ),
            ["fault no-metric", "warning assumed"],
        ),
        (snapshot(worker(running=4), worker(), tasks=Tasks(reserved=9)), ["warning prefetch-strands"]),
        (snapshot(worker(), tasks=Tasks(stranded=9)), ["warning stranded"]),
        (snapshot(worker(prefetch=16), orderings=ORDERED), ["warning prefetch-eats-ordering"]),
        (snapshot(worker(prefetch=4), orderings=ORDERED), []),
        (snapshot(pools=pool(grace_seconds=30, longest_seconds=20)), []),
        (snapshot(worker(), pools=pool(grace_seconds=30, longest_seconds=25)), ["warning grace-period"]),
        (snapshot(worker(), pools=pool(grace_seconds=30, longest_seconds=31)), ["fault grace-period"]),
        (snapshot(pools=pool(grace_seconds=30, longest_seconds=31)), []),  # Its workload has been deleted.
        (snapshot(worker(ack=Ack.EARLY), pools=pool(longest_seconds=4000)), []),
        (snapshot(worker(ack=Ack.LATE), pools=pool(longest_seconds=4000)), ["fault visibility-timeout"]),
        (
            snapshot(pools=pool(drains=(PastDrain("1", "a", NOW, 1, Outcome(cut_off=2)),))),
            ["warning cut-off"],
        ),
        (snapshot(parked=2), ["warning parked"]),
        (snapshot(parked=None, failed_reads=["cannot count the parked tasks"]), ["warning unread"]),
        (snapshot(tasks=Tasks(queued=5), warming_up=True), ["warning warming-up"]),
    ],
)
def test_a_fleet_gets_just_its_diagnoses(fleet, expected):
    assert found(fleet) == expected


@pytest.mark.parametrize(("ack", "waiting"), [(Ack.EARLY, 16), (Ack.LATE, 12)])
def test_prefetch_that_escapes_ordering_is_counted_as_status_counts_it(ack, waiting):
    fleet = snapshot(worker(prefetch=16, ack=ack), orderings=ORDERED)
    [diagnosis] = diagnose(fleet, OF_CELERY)
    assert f"up to {waiting} tasks" in diagnosis.problem


@pytest.mark.parametrize(
    ("facts", "remedy"),
    [
        ({"celery_version": "5.6.0", "transport": "redis"}, "set worker_disable_prefetch"),
        (
            {"celery_version": "5.6.0", "transport": "amqp", "ack": Ack.LATE},
            "set worker_prefetch_multiplier to 1",
        ),
        ({"celery_version": "5.5.3"}, "task_acks_late"),
        ({"tallies": {}}, "--prefetch to fit"),
    ],
)
def test_the_cost_of_prefetch_is_told_with_the_best_setting_for_that_worker(facts, remedy):
    trigger, planner = parse_trigger({"queue": "q", "targetWaitSeconds": "1"}), Planner()
    for now in range(100):
        plan = planner.step(
            trigger.goal, seen_at(now, arrived=5, started=5, running=50, capacity=Capacity(18, 0, 4, True))
        )
    fields = {"registrations": [Registration(trigger, "it", NOW)], "plans": {trigger.plan_id: plan}}
    [found] = of_prefetch(snapshot(worker(prefetch=16, **facts), **fields))
    pods, without = map(int, re.findall(r"\d+", found.problem))
    assert (found.kind, pods, remedy in found.fix) == ("prefetch-cost", plan.replicas, True)
    assert 50 / 4 < without < pods


@pytest.mark.parametrize(("ago", "is_named"), [(None, True), (100, False), (200, True)])
def test_a_keda_that_has_never_called_or_has_stopped_is_named(ago, is_named):
    asked = [replace(SCALED[0], asked_at=NOW - ago)] if ago else []
    fleet = replace(snapshot(worker(), registrations=asked), listening_since=NOW - 600)
    assert ("warning not-scaled" in found(fleet)) is is_named


def test_a_kinds_own_words_leave_the_users_names_alone():
    lost = Incident(1, NOW, "tasks", "slots", "it was killed", lost=2, task_id="task", name="Tasks")
    [found] = of_safety(snapshot(kind=SIDEKIQ, account=Account({"it": lost})))
    assert found.subject == "pool tasks"
    assert found.problem.startswith("has lost 2 jobs") and "on slots, Tasks task" in found.problem


@pytest.mark.parametrize(("age", "expected"), [(20, []), (31, ["warning long-task"])])
def test_a_task_is_far_too_long_by_its_own_name_though_an_older_one_runs_beside_it(age, expected):
    tasks = Task("slow", "q", "running", 500), Task("quick", "q", "running", age)
    durations = {("q", "slow"): Durations(9, 400, 600), ("q", "quick"): Durations(9, 1, 2)}
    assert found(snapshot(worker(running=2, tallies={}, tasks=tasks), durations=durations)) == expected


@pytest.mark.parametrize(
    ("is_tapped", "ack", "advised"),
    [
        (False, Ack.EARLY, "; use the tap or acks_late"),
        (False, Ack.LATE, "; use the tap"),
        (True, Ack.MIXED, "; use acks_late"),
        (True, Ack.LATE, ""),
    ],
)
def test_a_loss_is_answered_only_with_the_safeguards_that_are_missing(is_tapped, ack, advised):
    account = Account({"1": Incident(1, NOW, "pool", "pod", "it was killed", lost=1, delayed=1)})
    fleet = snapshot(worker(ack=ack), pools=pool(is_tapped=is_tapped), account=account)

    fixes = {each.kind: each.fix for each in of_safety(fleet)}

    assert fixes["lost"].partition("with its cause")[2] == advised
    assert ("the tap" in fixes["delayed"]) is not is_tapped


def test_the_verdict_is_not_green_while_nothing_is_seen():
    nothing = warning("nothing-seen", "aggregator", "", "")
    assert [verdict(snapshot(), each)["state"] for each in ([], [nothing])] == ["safe", "unknown"]


def test_a_queue_with_no_worker_is_told_of_the_space_in_its_workers_command():
    state = snapshot(worker(heard=True, queues=("mail", " q")), tasks=Tasks(queued=5))
    [problem] = [each.problem for each in diagnose(state, OF_CELERY) if each.kind == "no-worker"]
    assert "while ' q' is consumed, with that space" in problem
