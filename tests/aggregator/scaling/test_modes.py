import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator.model.errors import UnavailableError, UnknowableError
from aggregator.model.fleet import Vanished
from aggregator.model.queue import Flow, Queue, Tasks
from aggregator.model.trigger import Mode, parse_trigger
from aggregator.planner.planner import Planner
from aggregator.scaling import modes
from aggregator.scaling.observations import Counters, observe
from heartbeat.models import State
from tests.support.records import NOW, snapshot, worker

RATE_MODES = [mode for mode in Mode if mode not in (Mode.LOAD, Mode.TARGET_WAIT)]
RATIO, TIME = "PublishedToDeliveredRatio", "ExpectedQueueConsumptionTime"


def answers(state, **metadata):
    trigger = parse_trigger({"queue": "q", **metadata})
    return modes.metric(trigger, state), modes.is_active(trigger, state)


def flowing(messages, published, delivered):
    return snapshot(worker(heard=True), tasks=Tasks(queued=messages), flow=Flow(0, published, delivered))


def test_only_ready_slots_are_capacity():
    others = [worker(state=state, running=1) for state in State if state is not State.READY]
    assert answers(snapshot(worker(running=2), *others, tasks=Tasks(queued=4))) == (150, True)
    assert answers(snapshot(worker(state=State.DRAINING, running=4))) == (0, False)
    assert answers(snapshot(worker(state=State.DISCONNECTED, running=4))) == (0, True)


def test_the_activation_threshold_holds_back_a_wake_but_never_cuts_a_task():
    assert answers(snapshot(tasks=Tasks(queued=3)), activationLoadValue="300") == (300, False)
    assert answers(snapshot(tasks=Tasks(queued=4)), activationLoadValue="300") == (400, True)
    assert answers(snapshot(worker(running=1)), activationLoadValue="300") == (25, True)


def test_losing_many_workers_is_doubt_and_losing_one_of_six_is_not():
    vanished = [Vanished(frozenset("q"), 4, NOW)]
    assert answers(snapshot(*(worker() for _ in range(5)), vanished=vanished)) == (0, False)
    with pytest.raises(UnavailableError, match="vanished"):
        answers(snapshot(vanished=vanished))


def test_while_warming_up_only_visible_work_is_answered():
    trigger = parse_trigger({"queue": "q"})
    assert modes.is_active(trigger, snapshot(tasks=Tasks(queued=1), warming_up=True))
    for question in (modes.is_active, modes.metric):
        with pytest.raises(UnavailableError):
            question(trigger, snapshot(warming_up=True))


@pytest.mark.parametrize(
    ("mode", "state", "expected"),
    [
        ("QueueLength", (3, 0, 0), (3, True)),
        ("QueueLength", (2, 9, 9), (2, False)),
        ("MessageRate", (0, 5, 1), (5, True)),
        ("MessageRate", (3, 0, 0), (0, True)),
        ("DeliverGetRate", (9, 9, 1), (1, False)),
        (RATIO, (0, 9, 3), (3, True)),
        (RATIO, (5, 0, 3), (0, False)),
        (RATIO, (5, 1, 0), (2, True)),
        (TIME, (100, 6, 4), (25.5, True)),
        (TIME, (1, 0, 4), (0, False)),
        (TIME, (1, 0, 0), (2, True)),
        (TIME, (0, 9, 1), (0, False)),
    ],
)
def test_rate_modes_follow_kedas_formulas(mode, state, expected):
    assert answers(flowing(*state), mode=mode, value="1", activationValue="2") == expected


def test_unacknowledged_tasks_can_be_left_out():
    state = snapshot(tasks=Tasks(queued=2, reserved=5, unacknowledged=7, scheduled=90, stranded=40))
    assert answers(state, mode="QueueLength")[0] == 9
    assert answers(state, mode="QueueLength", excludeUnacknowledged="True")[0] == 2


@pytest.mark.parametrize("mode", RATE_MODES)
@given(st.integers(0, 10**6), *[st.just(0) | st.floats(1e-6, 1e6)] * 2)
def test_no_value_is_out_of_range_and_an_idle_queue_is_never_active(mode, messages, published, delivered):
    assert 0 <= answers(flowing(messages, published, delivered), mode=mode, value="1")[0] < math.inf
    assert answers(flowing(0, 0, 0), mode=mode, value="1") == (0, False)


def test_a_rate_that_cannot_be_known_names_the_remedy():
    with pytest.raises(UnknowableError, match="--without-heartbeat"):
        answers(snapshot(worker()), mode="MessageRate", value="1")
    with pytest.raises(UnknowableError, match="taskSeconds"):
        answers(snapshot(worker()), targetWaitSeconds="5")


@pytest.mark.parametrize(("consumed", "load"), [(("q",), 100), (("q", "paused"), 5000)])
def test_a_queue_that_the_ready_workers_do_not_consume_holds_the_pool(consumed, load):
    state = snapshot(worker(queues=consumed, heard=True))
    state = replace(state, queues={**state.queues, "paused": Queue(Tasks(queued=200), known=True)})
    assert answers(state, queue="q,paused") == (load, True)
    trigger = parse_trigger({"queue": "q,paused", "targetWaitSeconds": "5", "taskSeconds": "3"})
    plan = Planner().step(trigger.goal, observe(state, trigger, trigger.goal, Planner(), Counters()))
    assert (plan.replicas == 1) is (load == 100)
