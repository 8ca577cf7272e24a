"""Real workers that serve several queues, each with its own figures and its own target."""

import csv
import json
import time

import pytest

from tests.support.forking import headroom
from tests.support.stage import LATE, eventually, throughout
from tests.support.traffic import Traffic


@pytest.mark.every_broker
@pytest.mark.parametrize("is_tapped", [True, False], ids=["tapped", "untapped"])
@pytest.mark.parametrize("queues", ["idle", "busy,idle"])
@pytest.mark.slow
def test_tiny_tasks_beside_a_busy_queue_are_not_planned_at_its_durations(stage, is_tapped, queues):
    (stage.fitted_pod if is_tapped else stage.pod)("-c 4 -Q busy,idle").ready()
    aggregator, trigger = stage.aggregator().ready(), {"queue": queues, "targetWaitSeconds": "10"}
    stage.enter_context(Traffic(stage.ledger, 1, 3, queue="busy"))
    eventually(lambda: aggregator.value(**trigger) in (1, 2) and stage.count("finished") > 10, True)
    if is_tapped:
        assert aggregator.queue("running", name="idle") == [0]
    stage.send(0.01, 200, queue="idle")
    throughout(12, lambda: aggregator.value(**trigger) in (1, 2, 3), True)


def test_a_tapped_worker_tells_the_priority_of_its_queues(stage):
    stage.configure(broker_transport_options={"queue_order_strategy": "sorted"})
    assert stage.fitted_pod("-Q b,a").values("queue_order") == [[[["a", 0], ["b", 0]]]]


@pytest.mark.slow
def test_each_queue_is_judged_by_its_own_target_and_its_pool_is_exported_and_replayed(stage):
    stage.fitted_pod("-c 1 -Q mail,reports")
    aggregator = stage.aggregator().ready()
    trigger = {"pool": "pod", "targetWaitSeconds": "1", "queueTargets": "reports=300"}
    eventually(lambda: aggregator.value(**trigger), 0)
    stage.send(0.05, 100, queue="reports")
    stage.wait_for("finished", 100)
    stage.send(2, 3, queue="mail")

    def verdicts():
        [pool] = aggregator.api("report")["pools"]
        return pool["met"], [(each["queue"], each["tasks"], each["met"]) for each in pool["by_queue"]]

    eventually(verdicts, (False, [("mail", 3, False), ("reports", 100, True)]))
    assert [aggregator.queue("target_wait_seconds", name=name) for name in ("mail", "reports")] == [
        [1],
        [300],
    ]
    url = f"--url=localhost:{aggregator.http_port}"
    assert ["queue", "reports", "300", "s", "100"] in [
        line.split()[:5] for line in headroom("report", url).stdout.splitlines()
    ]

    exported = headroom("trace", url, "--pool=pod")
    queues = [row["queue"] for row in csv.DictReader(exported.stdout.splitlines())]
    assert sorted(queues) == ["mail"] * 3 + ["reports"] * 100
    assert "--queue-targets mail=1,reports=300 --slots-per-pod" in exported.stderr
    assert headroom("trace", url, "--queue=mail", "--queue=reports").stdout == exported.stdout
    (path := stage.folder / "pool.csv").write_text(exported.stdout)
    flags = f"--trace={path}", "--queue-targets=mail=1,reports=300", "--policy=headroom", "--json"
    assert json.loads(headroom("simulate", *flags).stdout)[0]["queues"].keys() == {"mail", "reports"}


@pytest.mark.slow
def test_with_late_acks_and_no_tap_slow_tasks_stay_with_their_queue_and_are_marked_as_estimates(stage):
    stage.pod("-c 4 -Q mail,reports --prefetch-multiplier 1", config=LATE).ready()
    aggregator = stage.aggregator().ready()
    eventually(lambda: aggregator.value(pool="pod", targetWaitSeconds="300"), 0)
    eventually(lambda: aggregator.workers("ack"), [[{"value": "late", "source": "celery"}]])
    stage.send(600, 2, queue="reports")
    eventually(lambda: aggregator.queue("running", "running_estimated", name="reports"), [2, True])
    for _ in range(40):
        stage.send(0.1, queue="mail")
        time.sleep(0.25)
    stage.wait_for("finished", 40)

    def counts():
        [pool] = aggregator.api("report")["pools"]
        return {each["queue"]: each["tasks"] for each in pool["by_queue"]}

    eventually(counts, {"mail": pytest.approx(40, abs=5), "reports": pytest.approx(2, abs=3)})
    eventually(lambda: aggregator.queue("running", name="reports"), [2])

    def rows(command, *start):
        lines = headroom(command, f"--url=localhost:{aggregator.http_port}").stdout.splitlines()
        return [row for row in map(str.split, lines) if tuple(row[: len(start)]) == start]

    assert [row[4][0] for row in rows("report", "queue")] == ["~", "~"]
    assert [cell[0] for row in rows("report", "pod", "reports") for cell in row[-2:]] == ["~", "~"]
    assert [row[3][0] for row in rows("status", "reports")] == ["~"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fitted_pod", "pod", "bare_worker"])
def test_a_worker_that_replaces_its_children_after_every_task_is_not_throttled(stage, kind):
    getattr(stage, kind)("-c 2 --max-tasks-per-child 1")
    aggregator = stage.aggregator().ready()
    stage.send(1, 200)
    eventually(lambda: stage.count("finished") > 5, True)
    throughout(15, lambda: aggregator.queue("throttled"), [False])


@pytest.mark.slow
def test_after_a_split_a_backlog_orders_pods_for_its_new_pool_alone(stage):
    for pool, queue in (("old", "mail"), ("new", "reports")):
        stage.tapped_pod(f"-c 2 -Q {queue}", sidecar=["--prefetch=fit", f"--pool={pool}"]).ready()
    aggregator, given = stage.aggregator().ready(), {"targetWaitSeconds": "10", "taskSeconds": "600"}
    stale, new = given | {"pool": "old", "queue": "mail,reports"}, given | {"pool": "new", "queue": "reports"}
    stage.send(600, 12, queue="reports")
    eventually(lambda: (aggregator.value(**stale), aggregator.value(**new) in (4, 5, 6, 7)), (0, True))
    assert "names queue reports" in aggregator.diagnoses()["other-queue"]


@pytest.mark.every_broker
@pytest.mark.slow
def test_a_queue_that_is_renamed_at_zero_wakes_its_pool_and_neither_its_misses_nor_its_tasks_vanish(stage):
    pod, aggregator = stage.fitted_pod("-c 1 -Q mail,reports"), stage.aggregator().ready()
    trigger = {"pool": "pod", "queueTargets": "mail=1,reports=300"}
    eventually(lambda: aggregator.value(**trigger), 0)
    stage.send(0.01, 100, queue="reports")
    stage.wait_for("finished", 100)
    stage.send(2, 3, queue="mail")

    def verdicts():
        return [
            (pool["met"], {each["queue"]: each["tasks"] for each in pool["by_queue"] if each["met"] is False})
            for pool in aggregator.api("report")["pools"]
        ]

    eventually(verdicts, [(False, {"mail": 3})])
    pod.delete()
    eventually(lambda: aggregator.api("queues")["pools"][0]["pods"], {})
    assert "--prefetch-multiplier 0" in headroom("trace", f"--url=localhost:{aggregator.http_port}").stderr

    trigger["queueTargets"] = "email=300,reports=300"
    stage.send(0.01, queue="email")
    eventually(lambda: aggregator.queue("queued", name="email") * bool(aggregator.value(**trigger)), [1])
    stage.fitted_pod("-c 1 -Q email,reports")
    stage.wait_for("finished", 104)
    eventually(lambda: [each["name"] for each in aggregator.api("queues")["queues"]], ["email", "reports"])
    assert verdicts() == [(False, {"mail": 3})]
    stage.send(0.01, 2, queue="mail")
    eventually(lambda: "has 2 waiting and no worker" in aggregator.diagnoses().get("no-worker", ""), True)
    assert {each["pool"] for each in aggregator.api("report")["costs"] if each["part"] != "headroom"} == {
        "pod"
    }
