"""The tasks that a release parked, or had yet to recover, are not lost in an upgrade."""

import pytest

from tests.released.installs import NEW
from tests.released.shapes import gone, values
from tests.support.stage import eventually

pytestmark = pytest.mark.released


def parked(install, stage):
    return install.json("parked", "list", f"--redis-url={stage.url}")


def test_tasks_that_the_release_parked_are_listed_whole_and_each_runs_once(stage, writer):
    gate = stage.folder / "gate"
    old = stage.aggregator(program=writer.program)
    pod = stage.tapped_pod(program=writer.program).ready()
    assert writer.runs(old.process) and writer.runs(pod.sidecar)
    sent = stage.send(str(gate), task="until") + stage.send(str(gate), task="until", priority=6)
    eventually(lambda: (pod.tally("running", "unacknowledged"), stage.in_broker()), ([2, 0], (0, 0)))
    pod.kill_worker()
    eventually(lambda: old.api("queues").get("parked"), 2)
    before = parked(writer, stage)
    assert sorted(each["task_id"] for each in before) == sorted(sent)
    stage.processes.kill(pod.sidecar)
    old.delete()

    new = stage.aggregator().ready()

    assert gone(values(before), values(parked(NEW, stage))) == []
    eventually(lambda: new.api("queues").get("parked"), 2)
    assert stage.headroom("parked", "requeue", "--all").stdout == "requeued 2\n"
    assert stage.queued_ids() + stage.queued_ids("celery\x06\x166") == sent
    gate.touch()
    stage.finish_elsewhere()
    assert (parked(NEW, stage), new.api("queues")["skipped"]) == ([], {})


def test_a_death_that_the_release_recorded_is_recovered_and_each_task_runs_once(stage, writer):
    gate = stage.folder / "gate"
    pod = stage.tapped_pod(env={"APP_LATE_TASK": "1"}, program=writer.program).ready()
    [early] = stage.send(str(gate), task="until")
    held = stage.send(str(gate), task="late_until") + stage.send(0, 2)
    eventually(lambda: (pod.tally("running", "reserved"), stage.in_broker()), ([2, 2], (0, 3)))
    pod.kill_worker()
    eventually(lambda: "died with 4 tasks" in pod.log("sidecar"), True)
    stage.processes.kill(pod.sidecar)
    assert (stage.in_broker(), parked(writer, stage)) == ((0, 3), [])

    new = stage.aggregator()

    eventually(lambda: sorted(stage.queued_ids()), sorted(held))
    eventually(lambda: new.api("queues").get("parked"), 1)
    [task] = parked(NEW, stage)
    assert [task[field] for field in ("task_id", "name", "queue", "pod")] == [
        early,
        "until",
        "celery",
        pod.name,
    ]
    assert stage.headroom("parked", "requeue", early).stdout == "requeued 1\n"
    gate.touch()
    stage.finish_elsewhere()
    assert new.api("queues")["skipped"] == {}
