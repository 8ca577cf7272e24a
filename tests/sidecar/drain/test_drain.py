"""A drain's timeline, on supplied time. Each begins at 100 s, with 30 s of grace unless it says otherwise."""

import pytest

from heartbeat.models import Outcome
from sidecar.drain.drain import Drain
from tests.support.fake_kind import FakeKind, FakeWorker


def drain_of(*workers, grace_seconds=30):
    drain = Drain(FakeKind(), began_at=100, grace_seconds=grace_seconds)
    assert all(map(drain.admit, workers))
    return drain


@pytest.mark.parametrize(("grace_seconds", "gives_up_at"), [(30, 127), (4, 102)])
def test_running_tasks_are_left_alone_until_the_deadline_is_near(grace_seconds, gives_up_at):
    drain = drain_of(worker := FakeWorker(running=2), grace_seconds=grace_seconds)
    assert not drain.releases_hook
    drain.advance(gives_up_at - 0.01)
    assert (worker.asked, drain.releases_hook) == ({"quiet"}, True)
    drain.advance(gives_up_at)
    assert worker.asked == {"quiet", "stop"}


def test_there_is_no_outcome_while_tasks_can_still_finish_and_one_before_the_kill():
    drain = drain_of(FakeWorker("a", running=2), FakeWorker("b", running=1))
    assert (drain.report(128.9).tasks_left, drain.report(128.9).outcome) == (3, None)
    assert drain.report(129).outcome == Outcome(cut_off=3)


@pytest.mark.parametrize(("exits_at", "outcome"), [(110, Outcome()), (129.5, Outcome(cut_off=2))])
def test_a_worker_that_goes_in_the_last_second_is_not_taken_to_have_finished(exits_at, outcome):
    drain = drain_of(worker := FakeWorker(running=2))
    drain.advance(exits_at - 0.2)
    worker.alive = False
    drain.advance(exits_at)
    report = drain.report(200)
    assert (report.outcome, report.seconds) == (outcome, pytest.approx(exits_at - 100.2))


def test_a_supervisors_restart_is_drained_but_not_a_new_container_or_a_pod_that_has_stayed():
    later = [
        FakeWorker("restarted", started_at=110),
        FakeWorker("in a new container", started_at=110, container_started_at=109),
        FakeWorker("long after the deadline", started_at=136),
    ]
    drain = drain_of()
    assert list(map(drain.admit, later)) == [True, False, False]
    drain.final = True
    assert all(map(drain.admit, later))


def test_a_worker_that_is_started_by_hand_is_drained_while_another_still_runs():
    drain = drain_of(FakeWorker(running=1))
    drain.advance(110)
    assert drain.admit(FakeWorker("by kubectl exec", started_at=109, container_started_at=109))


def test_the_sidecar_stays_for_a_possible_restart_and_to_the_deadline_after_a_real_one():
    first, second = FakeWorker("first"), FakeWorker("second", started_at=101)
    first.may_be_restarted = True
    drain = drain_of(first)
    drain.advance(100)
    assert not drain.may_exit(500)
    first.alive = second.alive = False
    assert [drain.may_exit(at) for at in (102, 102.1)] == [False, True]
    drain.admit(second)
    assert [drain.may_exit(at) for at in (130, 130.1)] == [False, True]


def test_a_drain_that_cannot_stop_a_worker_says_so():
    drain = drain_of(worker := FakeWorker())
    assert not drain.is_powerless
    worker.can_be_stopped = False
    assert drain.is_powerless
