"""Shortest job first, with real aggregators, producers and workers."""

import json
from pathlib import Path
from random import Random

import pytest

from headroom.local.lane import Lane
from headroom.local.processes import HEADROOM, wait_until
from headroom.simulation.jobs import MEDIAN_SECONDS, Job, draw, sped_up
from tests.support.ordered_queue import by_payload
from tests.support.stage import eventually, throughout

pytestmark = pytest.mark.optional

NAMES = {"APP_TASK_NAMES": "short long"}


def seeded(stage, *flags):
    (stage.folder / "seeds.json").write_text('{"short": 0.1, "long": 5}')
    return stage.aggregator("--seed-durations=seeds.json", *flags)


def report(aggregator, *fields):
    [ordering] = aggregator.queue("ordering")
    return [(ordering or {}).get(field) for field in fields]


def has_loaded_the_ranker(aggregator):
    return "lightgbm" in Path(f"/proc/{aggregator.process.pid}/maps").read_text()


def ordering_keys(stage):
    return [key for word in ("order", "first-seen", "durations") for key in stage.redis.keys(f"*{word}*")]


def test_fifo_touches_nothing_and_the_command_wins_over_the_flag(stage):
    long, short = stage.send(0, task="long"), stage.send(0, task="short")
    untouched = seeded(stage).ready()
    throughout(1.5, stage.queued_ids, long + short)
    assert (ordering_keys(stage), has_loaded_the_ranker(untouched)) == ([], False)
    stage.processes.kill(untouched.process)

    aggregator = seeded(stage, "--order=celery=shadow", "--order=other=fifo")
    eventually(lambda: report(aggregator, "mode", "set_by"), ["shadow", "--order"])
    eventually(lambda: has_loaded_the_ranker(aggregator), True)
    throughout(1, stage.queued_ids, long + short)

    assert stage.headroom("order", "celery", "Active").stdout == "celery is active\n"
    eventually(stage.queued_ids, short + long)

    stage.headroom("order", "celery", "fifo")
    eventually(lambda: report(aggregator, "mode", "set_by"), ["fifo", "headroom order"])
    last = stage.send(0, task="short")
    throughout(1, stage.queued_ids, short + long + last)

    stage.headroom("order", "celery", "default")
    eventually(lambda: report(aggregator, "mode"), ["shadow"])


def test_with_no_source_of_durations_it_says_so_and_keeps_the_order(stage):
    sent = stage.send(0, task="long") + stage.send(0, task="short")
    aggregator = stage.aggregator("--order=celery=active", "--no-ranker").ready()
    eventually(lambda: report(aggregator, "mode"), ["active"])
    status = stage.processes.start("status", [*HEADROOM, "status", f"--url=127.0.0.1:{aggregator.http_port}"])
    assert status.wait() == 0
    assert "queue celery: no durations are known" in stage.processes.log("status")
    assert stage.queued_ids() == sent


@pytest.mark.every_celery
@pytest.mark.parametrize("source", ["tap", "events"])
def test_durations_are_learned_and_the_next_lease_holder_orders_by_them(stage, source):
    first = stage.aggregator("--order=celery=shadow", "--no-ranker").ready()
    stage.send(0.3, 6, task="long")
    stage.send(0.01, 6, task="short")
    eventually(lambda: stage.redis.zcard("headroom:first-seen:celery"), 12)
    pod = (stage.tapped_pod if source == "tap" else stage.pod)("-c 1 --prefetch-multiplier 1 -E", env=NAMES)
    stage.assert_each_ran_once()
    eventually(lambda: (report(first, "gain")[0] or {}).get("tasks"), 12)
    sources, gain, warnings = report(first, "sources", "gain", "warnings")
    assert (sources, warnings) == ([source], [])
    assert len(json.loads(stage.redis.hget("headroom:durations", "long"))) == 6
    pod.delete()
    stage.processes.kill(first.process)

    long, short = stage.send(0, task="long"), stage.send(0, task="short")
    second = stage.aggregator("--order=celery=active", "--no-ranker")
    eventually(stage.queued_ids, short + long)
    eventually(lambda: report(second, "mode", "gain"), ["active", gain])


def test_shadow_reports_the_gain_that_it_would_have_made(stage):
    aggregator = seeded(stage, "--order=celery=shadow", "--no-ranker").ready()
    sent = stage.send(0.5, 6, task="long") + stage.send(0.01, 12, task="short")
    eventually(lambda: stage.redis.zcard("headroom:first-seen:celery"), 18)
    Lane("celery", stage.processes, stage.ledger).start_worker(["short", "long"])
    eventually(lambda: (report(aggregator, "gain")[0] or {}).get("tasks"), 18)
    [gain] = report(aggregator, "gain")
    assert gain["ordered_mean_seconds"] < gain["fifo_mean_seconds"] - 0.5
    assert [each.task_id for each in stage.ledger.entries("finished")] == sent


def test_nothing_is_lost_while_ordering_aggregators_are_killed_under_load(stage):
    random, flags = Random(0), ["--order=celery=active", "--no-ranker"]
    pod = stage.tapped_pod("-c 2", env=NAMES).ready()
    for _ in range(3):
        aggregator = seeded(stage, *flags)
        stage.redis.delete("headroom:reordered:celery")
        while not stage.redis.exists("headroom:reordered:celery"):
            assert len(stage.ledger.sent) < 2000
            stage.send(0.2, 2, task="long")
            stage.send(0, 2, task="short", priority=random.choice([0, 5]))
            stage.wait_for("started", len(stage.ledger.sent) - 60)
        stage.processes.kill(aggregator.process)
        stage.redis.delete("headroom:lease")
    aggregator = seeded(stage, *flags)
    pod.delete()
    stage.bare_worker("-P threads -c 30 --without-mingle", **NAMES)
    stage.assert_each_ran_once()


def test_the_ranker_learns_payloads_and_its_model_survives_a_restart(stage):
    first = stage.aggregator("--order=celery=active").ready()
    lane = Lane("celery", stage.processes, stage.ledger)
    worker = lane.start_worker(MEDIAN_SECONDS, slots=6)
    lane.send(sped_up(draw(by_payload, Random(0), 500), 10))
    lane.finish()
    wait_until(lambda: report(first, "scorer") == ["ranker"], "the ranker to win")
    stage.processes.kill(worker)
    stage.processes.kill(first.process)
    assert json.loads(stage.redis.get("headroom:ranker"))["trees"].startswith("tree\n")
    stage.redis.delete("headroom:completions", "headroom:lease")

    lane.send([Job("index", 0, 4000), Job("index", 0, 40)])
    large, small = stage.queued_ids()
    stage.aggregator("--order=celery=active")
    eventually(stage.queued_ids, [small, large])


def test_the_demo_shows_fifo_against_active(stage):
    assert stage.processes.start("demo", [*HEADROOM, "demo", "--ordering"]).wait(150) == 0
    output = stage.processes.log("demo")
    fifo, active = (float(word) for word in output.split("Mean completion time:")[1].split()[1:5:3])
    assert active < fifo
    assert output.endswith("Ledger: sent 240, finished 240, lost 0, duplicated 0\n")
