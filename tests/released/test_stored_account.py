"""A release's wait history, incidents, revocations and schedules all open whole after an upgrade."""

import json
from copy import deepcopy

import pytest
from pydantic import TypeAdapter

from aggregator.planner.inputs import Goal, Observation, QueueObservation
from aggregator.planner.planner import WHOLE_TRIGGER
from aggregator.scaling.plans import StoredPlanner
from headroom.local.processes import wait_until
from tests.released.shapes import gone, values
from tests.support.stage import eventually

pytestmark = pytest.mark.released

LEARN_A_SCHEDULE = """
from pydantic import TypeAdapter
from aggregator.planner.inputs import Capacity, Goal, Observation
from aggregator.planner.planner import Planner
planner, pods = Planner(), Capacity(ready_pods=5, slots_per_pod=4)
for now in range(4 * 600 + 200):
    tasks = 20 * (100 <= now % 600 < 110)
    planner.step(Goal(30), Observation(now, arrived=tasks, started=tasks, running=tasks, capacity=pods))
print(TypeAdapter(Planner).dump_json(planner).decode())
"""
"""For the release's own interpreter."""


def test_the_wait_history_and_the_incidents_are_shown_as_they_were(stage, later_writer):
    old = stage.aggregator("--watch=celery=5", program=later_writer.program).ready()
    pod = stage.pod("-c 1 -E", program=later_writer.program).ready()

    def history(aggregator):
        return aggregator.api("history?queue=celery").get("history", [])

    stage.send(0.2, 10)
    stage.send(600)
    eventually(lambda: round(sum(sum(each["waits"].values()) for each in history(old))), 11)
    stage.processes.kill(pod.worker)
    incidents = wait_until(lambda: old.api("queues").get("incidents"), "the loss to be told")
    stage.processes.kill(pod.sidecar)
    periods = [
        {name: each[name] for name in ("start", "waits", "durations", "late")} for each in history(old)
    ]
    stage.processes.kill(old.process)

    new = stage.aggregator().ready()

    assert gone(values(periods), values(history(new)[: len(periods)])) == []
    assert gone(values(incidents[-1]), values(new.api("queues")["incidents"][-1])) == []
    assert new.api("queues")["skipped"] == {}


def test_a_task_that_was_revoked_before_the_upgrade_does_not_run_after_it(stage, later_writer):
    old = stage.aggregator(program=later_writer.program).ready()
    revoked, _ = stage.send(0, 2)
    stage.ledger.app.control.revoke(revoked)
    eventually(lambda: stage.redis.zcard("headroom:revoked"), 1)
    stage.processes.kill(old.process)

    stage.tapped_pod("-c 1").ready()

    stage.wait_for("finished", 1)
    eventually(stage.in_broker, (0, 0))
    assert stage.count("started") == 1


def test_a_learned_schedule_is_read_whole_and_its_next_run_is_still_expected(later_writer):
    stored = later_writer.evaluate(LEARN_A_SCHEDULE)
    assert len(stored["forecast"]["schedules"]["known"]) == 1

    adapter = TypeAdapter(StoredPlanner)
    planner = adapter.validate_json(json.dumps(stored))

    opened = adapter.dump_python(planner, mode="json")
    assert gone(values(stored), values(opened["learners"][WHOLE_TRIGGER] | opened["caps"] | opened)) == []
    for queues in (["q"], ["q", "another"]):
        seen = Observation(planner.plan.at + 5, dict.fromkeys(queues, QueueObservation()))
        [run] = deepcopy(planner).step(Goal(30), seen).coming
        assert run.at == pytest.approx(5 * 600 + 100, abs=10)
