"""Pods keep the released sidecar and tap until they are replaced, long after the aggregator is upgraded."""

import pytest

from tests.support.stage import eventually

pytestmark = pytest.mark.released


def modules(folder):
    found = (path for path in folder.rglob("*.py") if path != folder / "__init__.py")
    return {path.relative_to(folder): path.read_text() for path in found}


@pytest.mark.parametrize(("kind", "source"), [("pod", "celery"), ("tapped_pod", "tap")])
def test_a_released_pod_is_counted_and_its_drain_is_recorded(stage, release, kind, source):
    gate = stage.folder / "gate"
    aggregator = stage.aggregator()
    pod = getattr(stage, kind)("-c 2", program=release.program).ready()
    assert release.runs(pod.sidecar)
    stage.send(str(gate), 5, task="until")

    eventually(lambda: aggregator.queue("slots", "running", "waiting"), [2, 2, 3])
    eventually(lambda: (aggregator.value(), aggregator.active()), (250, True))
    assert aggregator.workers("pod", "state") == [[pod.name, "ready"]]
    # With no tap, the sidecar has this only from what the aggregator leaves for it.
    eventually(lambda: pod.facts("ack"), [[("early", source)]])

    hook = pod.start_hook()
    eventually(lambda: aggregator.workers("state"), [["draining"]])
    gate.touch()
    eventually(lambda: [each["pod"] for each in aggregator.pool()["drains"]], [pod.name])
    hook.wait(45)
    assert not any(aggregator.pool()["outcome"].values())
    stage.finish_elsewhere()
    assert aggregator.api("queues")["skipped"] == {}


def test_the_tasks_of_a_worker_killed_under_the_released_tap_are_recovered(stage, release):
    gate = stage.folder / "gate"
    aggregator = stage.aggregator()
    pod = stage.tapped_pod(env={"APP_LATE_TASK": "1"}, program=release.program).ready()
    assert modules(pod.run_dir / "tap") == modules(release.source / "sidecar/tap") != {}
    [early] = stage.send(str(gate), task="until")
    held = stage.send(str(gate), task="late_until") + stage.send(0, 2)
    eventually(lambda: (pod.tally("running", "reserved"), stage.in_broker()), ([2, 2], (0, 3)))

    pod.kill_worker()

    eventually(lambda: sorted(stage.queued_ids()), sorted(held))
    eventually(lambda: aggregator.api("queues").get("parked"), 1)
    assert stage.headroom("parked", "requeue", early).stdout == "requeued 1\n"
    gate.touch()
    stage.finish_elsewhere()
    assert aggregator.api("queues")["skipped"] == {}
