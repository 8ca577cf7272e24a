"""What a released aggregator has learned is still known after an upgrade, with no pod there to teach it."""

import json
import time
from types import SimpleNamespace

import pytest

from headroom.local.http import get
from headroom.local.processes import wait_until
from tests.released.shapes import gone, values
from tests.support.stage import Stage, eventually

pytestmark = pytest.mark.released

WAIT = {"mode": "TargetWait", "queue": "celery", "targetWaitSeconds": "5"}
SLOTS = 3
SHORT_LIVED_SECONDS = 600
"""Keys that last no longer are left behind, since a pool could be rebuilt from its pods' heartbeats."""


def plan(aggregator):
    return next((each["plan"] for each in aggregator.api("queues").get("triggers", [])), None) or {}


def ordering(aggregator, name="celery"):
    return aggregator.queue("ordering", name=name)[0] or {}


def timeline(aggregator):
    """Only the dashboard's own request shows it."""
    chart = json.loads(get(aggregator.http_port, "/view?queue=celery")[1])["timeline"]
    return [dict(zip(chart["columns"], row, strict=False)) for row in chart["rows"]]


def is_trained(aggregator):
    return "in use" in (ordering(aggregator).get("ranker") or "")


def serve_a_burst(stage, writer, old):
    """One pod starts, runs enough tasks to train the ranker, and is drained."""
    gate = stage.folder / "gate"
    env = {"APP_TASK_NAMES": "short long", "APP_IMPORT_GATE": str(gate)}
    pod = stage.pod(f"-c {SLOTS} -E --without-mingle", env=env, grace=77, program=writer.program)
    eventually(lambda: old.pool().get("pods"), {"starting": 1})
    gate.touch()
    eventually(lambda: plan(old).get("slots_per_pod"), SLOTS)
    stage.send(3, SLOTS, task="long")
    stage.wait_for("started", SLOTS)
    stage.send(0, 220, task="short")
    stage.assert_each_ran_once()
    wait_until(lambda: is_trained(old) and ordering(old)["gain"], "the ranker and the gain")
    wait_until(lambda: any(row["pods"] for row in timeline(old)), "the timeline to show the pod")
    pod.delete()
    eventually(lambda: (len(old.pool()["drains"]), old.queue("slots", "running")), (1, [0, 0]))


@pytest.fixture(scope="module")
def before(writer, tmp_path_factory):
    """What the release showed when it was stopped, and the keys that it left."""
    with Stage(tmp_path_factory.mktemp("history")) as stage:
        for queue, mode in (("celery", "active"), ("mail", "shadow")):
            writer.headroom("order", queue, mode, f"--redis-url={stage.url}")
        old = stage.aggregator(program=writer.program).ready()
        assert writer.runs(old.process)
        eventually(lambda: old.value(**WAIT), 0)
        serve_a_burst(stage, writer, old)
        saved = stage.redis.hgetall("headroom:planners")
        wait_until(lambda: stage.redis.hgetall("headroom:planners") != saved, "the planner to be saved")
        shown = SimpleNamespace(pool=old.pool(), plan=plan(old), ordering=ordering(old), rows=timeline(old))
        old.delete()
        lives = {key.decode(): stage.redis.ttl(key) for key in stage.redis.keys("headroom:*")}
        shown.keys = {
            key: (max(life, 0) * 1000, stage.redis.dump(key))
            for key, life in lives.items()
            if life == -1 or life > SHORT_LIVED_SECONDS
        }
    return shown


@pytest.fixture
def upgrade(stage, before):
    """Starts the new aggregator on a copy of those keys. It may skip none of them as malformed."""
    started = []

    def start(*flags, without=()):
        left_out = {f"headroom:{name}" for name in without}
        assert left_out <= before.keys.keys()
        for key in before.keys.keys() - left_out:
            stage.redis.restore(key, *before.keys[key])
        started.append(stage.aggregator(*flags).ready())
        return started[-1]

    yield start
    assert [each.api("queues")["skipped"] for each in started] == [{}]


def test_a_pool_keeps_its_shape_its_drains_and_its_timeline(upgrade, before):
    assert before.pool["start_seconds"] and before.pool["longest_seconds"]

    new = upgrade("--no-ranker")

    stored = {name: each for name, each in before.pool.items() if name not in ("pods", "unknown_outcomes")}
    assert gone(values(stored), values(new.pool())) == []
    assert new.pool()["outcome"]["unknown"] == before.pool.get("unknown_outcomes", 0)
    assert gone(values(before.rows), values(timeline(new)[: len(before.rows)])) == []


def test_a_trigger_keeps_its_plan_and_what_the_planner_had_learned(upgrade, before):
    assert before.plan["assumed"] == []
    upgraded_at = time.monotonic()

    new = upgrade("--no-ranker")

    def fresh_plan():
        elapsed, found = time.monotonic() - upgraded_at, plan(new)
        return found if found and found["age_seconds"] < elapsed / 2 else None

    after = wait_until(fresh_plan, "a plan of the new aggregator's own")
    assert (after["assumed"], after["slots_per_pod"]) == ([], SLOTS)
    for name in ("task_seconds", "start_seconds"):
        assert after[name] == pytest.approx(before.plan[name], rel=0.2), name


def test_queues_keep_their_modes_and_gain_and_are_ordered_by_the_durations_learned(stage, upgrade, before):
    long, short = stage.send(0, task="long"), stage.send(0, task="short")

    new = upgrade("--no-ranker", without=["completions", "ranker"])

    eventually(stage.queued_ids, short + long)
    # Only the new aggregator's own report can say this.
    eventually(lambda: "--no-ranker" in (ordering(new).get("ranker") or ""), True)
    assert [ordering(new, name)["mode"] for name in ("celery", "mail")] == ["active", "shadow"]
    assert gone(values(before.ordering["gain"]), values(ordering(new)["gain"])) == []


@pytest.mark.parametrize("other", ["ranker", "completions"], ids=["completions", "model"])
def test_the_ranker_is_ready_from_the_stored_completions_or_the_stored_model_alone(upgrade, other):
    new = upgrade(without=[other, "order-reports"])

    eventually(lambda: is_trained(new), True)
