"""The figures for each task name, the history, and the commands that read it."""

import csv
import json
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from headroom.local.http import get
from tests.support.forking import headroom
from tests.support.stage import eventually, throughout

FORMULA = '=HYPERLINK("x");1'


def ask(aggregator, *arguments):
    return headroom(*arguments, f"--url=127.0.0.1:{aggregator.http_port}")


def started(aggregator):
    return (aggregator.queue("measured_wait")[0] or {}).get("tasks")


def by_name(aggregator, *fields):
    return {each["name"]: [each[field] for field in fields] for each in aggregator.api("tasks")["tasks"]}


def metrics(aggregator, prefix):
    families = text_string_to_metric_families(get(aggregator.http_port, "/metrics")[1])
    samples = (each for family in families for each in family.samples if each.name.startswith(prefix))
    return {(each.name.removeprefix(prefix), each.labels.get("le")): each.value for each in samples}


@pytest.mark.every_broker
@pytest.mark.every_celery
@pytest.mark.parametrize("source", ["tap", "events"])
def test_each_task_name_has_its_own_figures(stage, source):
    aggregator = stage.aggregator()
    (stage.tapped_pod if source == "tap" else stage.pod)("-c 4" + " -E" * (source == "events"))
    aggregator.ready()
    # Task events are listened to once a worker is known to need that.
    eventually(lambda: bool(stage.send(0, task="nothing") and by_name(aggregator)), True)
    stage.send(0.5, 8)
    stage.send(0, 3, task="fail")
    stage.send(str(stage.folder / "never"), task="until")

    def counts():
        found = by_name(aggregator, "started", "running", "succeeded", "retries", "failures")
        return {name: each for name, each in found.items() if name != "nothing"}

    eventually(counts, {"work": [8, 0, 8, 0, 0], "fail": [6, 0, 0, 3, 3], "until": [1, 1, 0, 0, 0]})
    duration, wait, rate, seconds = by_name(aggregator, "duration", "wait", "rate", "seconds")["work"]
    assert (duration["p50"], wait["p95"]) == (pytest.approx(0.5, abs=0.1), pytest.approx(0.5, abs=1.5))
    assert rate * seconds == pytest.approx(8, rel=0.1)
    assert sum(share for [share] in by_name(aggregator, "slot_share").values()) == pytest.approx(1, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["tap", "events"])
def test_the_slot_time_of_a_killed_task_stays_and_that_of_a_drained_one_counts_once(stage, source):
    aggregator = stage.aggregator("--watch=celery=5,other=5")
    start = stage.tapped_pod if source == "tap" else stage.pod
    flags, names = "-c 1" + " -E" * (source == "events"), {"APP_TASK_NAMES": "killed"}
    killed, drained = start(flags, env=names).ready(), start(f"{flags} -Q other").ready()
    aggregator.ready()
    eventually(lambda: bool(stage.send(0, task="nothing") and by_name(aggregator)), True)
    stage.send(600, task="killed")
    stage.send(10, queue="other")
    eventually(lambda: by_name(aggregator, "running").get("work"), [1])
    drained.delete()
    stage.processes.kill(killed.worker)
    ran = time.time() - min(each.at for each in stage.ledger.entries("started")[-2:])

    def figures():
        found = by_name(aggregator, "running", "slot_seconds")
        return found["killed"], found["work"]

    expected = [0, pytest.approx(ran, abs=4)], [0, pytest.approx(10, abs=2.5)]
    eventually(figures, expected)
    throughout(6, figures, expected)


@pytest.mark.slow
def test_both_replicas_agree_and_neither_a_takeover_nor_a_restart_loses_or_repeats_a_task(stage):
    first = stage.aggregator("--watch=celery=5").ready()
    second = stage.aggregator("--watch=celery=5")
    stage.tapped_pod("-c 2").ready()
    second.ready()
    stage.send(0.5, 60)
    stage.wait_for("started", 24)
    stage.processes.kill(first.process)
    eventually(lambda: (started(second), by_name(second, "succeeded")), (60, {"work": [60]}))
    [before], totals = second.queue("measured_wait"), metrics(second, "headroom_task_")
    assert totals["wait_seconds_count", None] == totals["wait_seconds_bucket", "30.0"] == 60
    assert 0 < totals["wait_seconds_bucket", "5.0"] < 40

    third = stage.aggregator("--watch=celery=5").ready()
    assert third.queue("measured_wait") == [before]
    stage.processes.kill(second.process)
    stage.processes.kill(third.process)
    last = stage.aggregator("--watch=celery=5").ready()
    assert (last.queue("measured_wait"), by_name(last, "started")) == ([before], {"work": [60]})
    eventually(lambda: metrics(last, "headroom_task_")["duration_seconds_count", None], 60)


@pytest.mark.slow
def test_a_backlog_keeps_its_age_through_a_restart_of_every_replica(stage):
    first = stage.aggregator("--watch=celery=5").ready()
    stage.send(0, 30)
    eventually(lambda: first.queue("oldest_wait_seconds")[0] > 12, True)
    stage.processes.kill(first.process)
    assert stage.aggregator("--watch=celery=5").ready().queue("oldest_wait_seconds")[0] > 12


@pytest.mark.slow
def test_a_backlog_that_trickles_past_its_target_is_a_miss_before_it_has_started(stage):
    aggregator = stage.aggregator("--watch=celery=5")
    stage.tapped_pod("-c 1").ready()
    aggregator.ready()
    stage.send(2, 200)

    def verdicts():
        return [(each["met"], each["late_tasks"] > 170) for each in aggregator.api("report")["pools"]]

    eventually(verdicts, [(False, True)])
    assert stage.count("started") < 30


@pytest.mark.slow
def test_a_missed_burst_is_reported_and_exported_for_simulate(stage):
    aggregator = stage.aggregator("--watch=celery=2")
    stage.tapped_pod("-c 2", env={"APP_TASK_NAMES": FORMULA}).ready()
    aggregator.ready()
    # A trace pairs names with durations minute by minute, so that is exact only for a burst within one.
    # A sample counts in the minute in which it began, so the first seconds may belong to the one before.
    eventually(lambda: 5 < time.time() % 60 < 40, True)
    stage.send(1, 16)
    stage.send(0.25, 16, task=FORMULA)
    eventually(lambda: by_name(aggregator, "succeeded"), {"work": [16], FORMULA: [16]})
    within = sum(wait <= 2 for wait in stage.ledger.waits()) / 32

    [pool] = json.loads(ask(aggregator, "report", "--json", "--pod-hour-price=100").stdout)["pools"]
    assert (pool["pool"], pool["tasks"], pool["met"], pool["peak_pods"]) == ("pod", 32, False, 1)
    assert pool["within_target"] == pytest.approx(within, abs=0.1)
    assert pool["cost"] == pytest.approx(100 * pool["pod_hours"]) and pool["pod_hours"] > 0
    assert pool["worst_periods"][0]["cause"] is not None
    assert all(word in ask(aggregator, "report").stdout for word in ("MISSED", "POD-HOURS", "WHY"))
    eventually(lambda: started(aggregator), 32)  # The snapshot follows the history by a sample.
    p95 = aggregator.queue("measured_wait")[0]["p95"]
    assert f"{p95:.1f} s 2 s" in " ".join(ask(aggregator, "status").stdout.split())

    export = ask(aggregator, "trace")
    assert all(words in export.stderr for words in ("is exact", "drawn from histograms"))
    rows = list(csv.DictReader(export.stdout.splitlines()))
    lengths = sorted((row["task"], round(4 * float(row["duration"])) / 4) for row in rows)
    assert lengths == [(f"'{FORMULA}", 0.25)] * 16 + [("work", 1)] * 16
    sent_at = min(stage.ledger.sent.values())
    assert sum(abs(float(row["timestamp"]) - sent_at) < 8 for row in rows) >= 26
    (trace := stage.folder / "week.csv").write_text(export.stdout)
    assert headroom("simulate", f"--trace={trace}", "--json").returncode == 0

    for arguments, words in (
        (["trace", "--queue=mail"], "set --queue to one of 'celery'"),
        (["report", "--hours=1000"], "--hours"),
        (["report", "--pod-hour-price=-1"], "--pod-hour-price"),
    ):
        refusal = ask(aggregator, *arguments)
        assert (refusal.returncode, words in refusal.stderr) == (2, True)
    assert get(aggregator.http_port, "/api/report?hours=nan")[0] == 400
