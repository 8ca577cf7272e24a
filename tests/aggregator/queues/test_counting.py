import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator.brokers.samples import Imminent, QueueSample
from aggregator.queues.counting import count_tasks
from heartbeat.models import State
from heartbeat.readings import Ack, Tally
from tests.support.records import fleet_of, worker


def held(count, **fields):
    return QueueSample(held={"task": count}, **fields)


def reserved_and_stranded(sample, *workers):
    tasks = count_tasks({"q": sample}, fleet_of(*workers))["q"]
    return tasks.reserved, tasks.stranded


def test_only_a_full_worker_or_a_rate_limited_one_sits_on_due_tasks():
    assert reserved_and_stranded(held(5), worker(running=4)) == (5, 0)
    assert reserved_and_stranded(held(5), worker(running=3)) == (0, 5)
    assert reserved_and_stranded(held(5), worker(rate_limited=("task",))) == (5, 0)


def test_what_a_draining_worker_holds_is_not_demand():
    assert reserved_and_stranded(held(10), worker(running=4, ack=Ack.LATE, state=State.DRAINING)) == (0, 6)


def test_a_worker_with_tallies_claims_what_it_has_and_what_came_since_it_reported():
    tapped = worker(running=4, tallies={"q": Tally(running=4, reserved=3, unacknowledged=1)})
    assert reserved_and_stranded(held(10), tapped) == (3, 6)
    assert reserved_and_stranded(held(10, held_lately=2), tapped) == (5, 4)
    assert reserved_and_stranded(held(2), tapped) == (1, 0)


def test_tasks_past_the_visibility_timeout_call_for_a_worker_only_when_there_is_none():
    assert count_tasks({"q": held(5, held_expired=3)}, fleet_of())["q"].waiting == 3
    assert count_tasks({"q": held(5, held_expired=3)}, fleet_of(worker()))["q"].waiting == 0


def test_held_tasks_about_to_fall_due_keep_their_worker_but_do_not_climb_with_the_fleet():
    sample = QueueSample(held_scheduled=500, imminent=[Imminent("task", 500, True, 60)])
    assert {
        count_tasks({"q": sample}, fleet_of(*(worker() for _ in range(pods))))["q"].imminent
        for pods in (1, 50)
    } == {16}


@given(
    st.fixed_dictionaries({name: st.integers(0, 60) for name in "abc"}),
    st.lists(st.tuples(st.sets(st.sampled_from("abc"), min_size=1), st.integers(0, 4), st.sampled_from(Ack))),
)
def test_each_held_task_counts_exactly_once(counts, shapes):
    workers = [worker(queues=tuple(queues), running=running, ack=ack) for queues, running, ack in shapes]
    tasks = count_tasks({name: held(count) for name, count in counts.items()}, fleet_of(*workers))
    for name, count in counts.items():
        assert tasks[name].unacknowledged + tasks[name].stranded == pytest.approx(count)
        assert min(tasks[name].reserved, tasks[name].stranded) >= 0
    assert sum(each.reserved for each in tasks.values()) <= 16 * len(workers) + 1e-6
