"""Workers that cannot run a task yet or any more, and tasks that keep killing whatever runs them."""

import shlex
import signal
import time

import pytest

from heartbeat.in_flight import MAX_DEATHS
from tests.support.stage import LATE, QUIET, TappedPodInSight, celery, eventually, throughout

pytestmark = pytest.mark.optional
TAPPED_OR_NOT = pytest.mark.parametrize("is_tapped", [False, True], ids=["untapped", "tapped"])


def start(stage, is_tapped, flags, **options):
    if not is_tapped:
        return stage.pod(flags, **options)
    return stage.tapped_pod(flags, sidecar=["--prefetch=fit"], **options)


def codes(pod):
    return [pod.probe(name)[0] for name in ("startupz", "readyz", "livez")]


@pytest.mark.every_celery
@TAPPED_OR_NOT
def test_a_worker_whose_children_load_a_model_is_starting_and_never_stuck(stage, is_tapped):
    # A look that falls between two children shows a free slot until the next heartbeat, which is 2 s on.
    model, aggregator = stage.folder / "model", stage.aggregator("--stuck-seconds=5").ready()
    pod = start(
        *(stage, is_tapped, "-c 1 --max-tasks-per-child 1"),
        env={"APP_CHILD_LOADS_UNTIL": str(model)},
        config={"worker_proc_alive_timeout": 600},
    )
    stage.send(1, 8)
    eventually(lambda: "worker_process_init" in pod.probe("startupz")[1], True)
    throughout(6, lambda: codes(pod), [503, 503, 200])
    assert stage.broker.queued() == 8 or not is_tapped
    assert aggregator.workers("state") == [["starting"]]
    model.touch()
    stage.wait_for("started", 1)
    model.unlink()  # So the next child loads it too.
    pod.ready()
    eventually(lambda: aggregator.pool().get("start_seconds") is not None, True)
    assert aggregator.pool()["start_seconds"] > 6
    throughout(12, lambda: codes(pod), [200, 200, 200])
    model.touch()
    stage.wait_for("finished", 3)


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_worker_that_loads_a_model_as_it_says_that_it_is_ready_is_still_starting(stage, pool):
    model = stage.folder / "model"
    pod = stage.tapped_pod(f"-P {pool} -c 1", env={"APP_LOADS_UNTIL": str(model)})
    eventually(lambda: len(pod.status()["workers"]), 1)
    throughout(4, lambda: codes(pod), [503, 503, 200])
    model.touch()
    pod.ready()


@TAPPED_OR_NOT
def test_a_worker_whose_new_children_never_finish_starting_is_stuck(stage, is_tapped):
    (model := stage.folder / "model").touch()
    stage.aggregator("--stuck-seconds=2")
    config = {"worker_proc_alive_timeout": 3, "worker_prefetch_multiplier": 1}
    env = {"APP_CHILD_LOADS_UNTIL": str(model)}
    pod = start(stage, is_tapped, "-c 1 --max-tasks-per-child 1", env=env, config=config).ready()
    model.unlink()
    stage.send(0, 8)
    eventually(pod.state, "stuck", 90)


def test_a_worker_that_was_told_to_consume_nothing_is_named(stage):
    aggregator = stage.aggregator()
    stage.tapped_pod(config={"worker_enable_remote_control": True}).ready()
    stage.ledger.app.control.cancel_consumer("celery", reply=True, limit=1, timeout=30)
    eventually(lambda: "it consumes no queue" in aggregator.diagnoses().get("takes-nothing", ""), True)


@pytest.mark.every_broker
@pytest.mark.parametrize("whom", ["child", "worker"])
def test_a_task_that_keeps_killing_is_parked_by_name_and_runs_once_it_is_cured(stage, whom):
    loop = f"while true; do {shlex.join(celery(f'-c 1 {QUIET}'))}; done"
    config = LATE | {"task_reject_on_worker_lost": True}
    stage.aggregator("--requeue-parked=all").ready()
    stage.tapped_pod(command=["/bin/sh", "-c", loop], config=config).ready()
    [killer] = stage.send(whom, task="kill")

    why = f"{MAX_DEATHS} workers have died running it"
    eventually(lambda: stage.parked("task_id", "name", "why"), [[killer, "kill", why]], 150)

    deaths = stage.count("started")
    stage.send(0)
    stage.wait_for("finished", 1)
    throughout(3, lambda: (stage.count("started"), stage.broker.queued()), (deaths + 1, 0))
    (stage.folder / "cured").touch()
    assert stage.headroom("parked", "requeue", killer).returncode == 0
    stage.assert_each_ran_once()


def test_the_broker_keeps_a_killed_childs_task_until_its_copy_is_on_record(stage):
    stage.aggregator()
    pod = stage.tapped_pod("-c 1", config=LATE).ready()
    [task_id] = stage.send(600)
    eventually(lambda: pod.tally("running"), [1])
    pod.sidecar.send_signal(signal.SIGSTOP)
    pod.children()[0].kill()
    eventually(lambda: "WorkerLostError" in pod.log("worker"), True)
    throughout(1, stage.broker.held, 1)
    pod.sidecar.send_signal(signal.SIGCONT)
    eventually(lambda: (stage.parked("task_id"), stage.in_broker()), ([[task_id]], (0, 0)))


@pytest.mark.parametrize(("pool", "how"), [("prefork", "limit"), ("prefork", "revoke"), ("gevent", "limit")])
def test_a_drain_that_a_time_limit_or_a_revocation_cuts_short_says_so(stage, pool, how):
    pod = stage.tapped_pod(f"-P {pool} -c 2", config={"worker_enable_remote_control": True}).ready()
    [task_id] = stage.send(600, time_limit=5 if how == "limit" else None)
    stage.wait_for("started", 1)
    drain = pod.start_drain()
    eventually(pod.state, "draining")
    if how == "revoke":
        stage.ledger.app.control.revoke(task_id, terminate=True)
    assert (drain.wait(30), pod.log("drain")) == (0, "1 ended by a time limit or a revocation\n")


def test_a_clock_that_steps_back_changes_no_age_and_no_wait(stage):
    step = stage.folder / "step"
    env = stage.sitecustomize(
        f"import os, time; real = time.time\ntime.time = lambda: real() - 30 * os.path.exists({str(step)!r})"
    )
    stage.processes.forked = ("aggregator",)
    aggregator = stage.aggregator().ready()
    pod = stage.pod("-c 1", kind=TappedPodInSight, env=env, sidecar_env=env).ready()
    stage.send(str(stage.folder / "gate"), task="until"), stage.send(0, 3)
    eventually(lambda: pod.tally("running", "reserved"), [1, 3])
    began_at, [[before]] = time.monotonic(), [[each["age_seconds"]] for each in pod.status()["workers"]]

    step.touch()

    throughout(6, lambda: "duplicate-node" in aggregator.diagnoses(), False)
    [worker] = pod.status()["workers"]
    elapsed = pytest.approx(time.monotonic() - began_at, abs=3)
    assert (worker["age_seconds"] - before, pod.tally("oldest_seconds")[0] > 3) == (elapsed, True)
