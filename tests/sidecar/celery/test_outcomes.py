"""A Celery worker's state, and what becomes of the tasks that it does not finish."""

from unittest.mock import Mock

import pytest

from heartbeat.fates import if_killed
from heartbeat.models import Finding, Outcome, State
from heartbeat.readings import Ack, Source, reading_from
from sidecar.celery.outcomes import may_push_back
from sidecar.celery.shutdown import CeleryShutdown
from sidecar.celery.states import Evidence, worker_state

SAFE = {"pool_type": "prefork", "ack": Ack.LATE, "celery_version": "5.10.0rc1"}


@pytest.mark.parametrize(
    "change",
    [
        {"pool_type": "threads"},
        {"ack": Ack.MIXED},
        {"ack": None},
        {"celery_version": "5.4.0"},
        {"celery_version": None},
    ],
)
def test_a_cold_shutdown_needs_every_condition(change):
    assert may_push_back(reading_from(Source.CELERY, **SAFE))
    assert not may_push_back(reading_from(Source.CELERY, **SAFE | change))


@pytest.mark.parametrize(
    ("running", "ack", "outcome"),
    [
        (2, Ack.LATE, Outcome(delayed=2)),
        (2, Ack.EARLY, Outcome(cut_off=2)),
        (2, Ack.MIXED, Outcome(cut_off=2, estimated=True)),
        (None, None, Outcome(cut_off=1, estimated=True)),
        (0, None, Outcome()),
    ],
)
def test_an_outcome_that_is_not_certain_says_so(running, ack, outcome):
    assert if_killed(reading_from(Source.CELERY, running=running, ack=ack)) == outcome


def test_a_silent_worker_stays_ready_and_a_disconnected_one_is_stuck_only_while_it_is_heard():
    assert worker_state(Evidence(False, None, True, Finding()))[0] is State.READY
    assert worker_state(Evidence(False, False, True, Finding(stuck="x")))[0] is State.DISCONNECTED
    assert worker_state(Evidence(False, False, True, Finding(consuming=True, stuck="x")))[0] is State.STUCK


@pytest.mark.parametrize(
    ("pool", "has_started", "running", "unfinished"),
    [("solo", True, 0, 1), ("prefork", True, 0, 0), ("solo", False, None, 0), ("prefork", False, None, 0)],
)
def test_at_the_deadline_a_solo_worker_is_never_clean_and_one_that_still_imports_has_lost_nothing(
    pool, has_started, running, unfinished
):
    worker = Mock(
        journal=None, alive=True, reading=reading_from(Source.PROCESS_TABLE, pool_type=pool, running=running)
    )
    worker.has_consumed = worker.has_had_handlers = worker.handles_shutdown = has_started
    worker.outside.slots.busy = 0
    outcome = CeleryShutdown(worker, Mock()).outcome(ended_in_time=False)
    assert (outcome.unfinished, outcome.unknown) == (unfinished, unfinished)
