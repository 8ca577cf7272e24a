"""With no tap, a worker's end is clean only on evidence, and what it loses is counted."""

import json
import platform
import re
import signal
import sys
import time

import pytest

from headroom.local.http import get
from tests.support.forking import headroom
from tests.support.stage import LATE, eventually, in_shell, throughout


def outcome_of(pod):
    return {
        name: count for name, count in (pod.drain("outcome")[0] or {}).items() if type(count) is int and count
    }


def running(stage, pod, count, ack="early"):
    stage.wait_for("started", count)
    eventually(lambda: pod.values("running", "ack"), [[count, ack]])


@pytest.mark.parametrize("how", ["sigint", "pipe", "exec", "from-the-start"])
@pytest.mark.slow
def test_whatever_a_task_does_to_its_child_a_drain_that_cuts_it_off_says_so(stage, how):
    aggregator = stage.aggregator()
    pod = stage.pod(grace=4, env={"APP_CHILD_HANDLES_SIGINT": "1" * (how == "from-the-start")}).ready()
    stage.send(how, task="meddle")
    stage.wait_for("started", 1)
    eventually(lambda: pod.values("ack"), [["early"]])

    pod.delete()

    assert "1 cut off" in pod.log("sidecar") and "every running task" not in pod.log("sidecar")
    eventually(lambda: aggregator.incidents("lost", "cause"), [[1, "its pod's grace period ran out"]])
    assert stage.ledger.balance().lost == aggregator.lost()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_a_shutdown_hook_that_ends_the_children_is_no_clean_drain(stage, number):
    aggregator = stage.aggregator()
    pod = stage.pod(env={"APP_KILLS_CHILDREN": str(number.value)}, grace=120).ready()
    stage.send(600)
    running(stage, pod, 1)

    assert pod.start_drain().wait(100) == 0

    assert (outcome_of(pod), stage.ledger.balance().lost) == ({"cut_off": 1}, 1)
    eventually(aggregator.lost, 1)


@pytest.mark.slow
def test_a_killed_worker_is_told_of_everywhere_and_what_it_held_is_stranded(stage):
    stage.configure(task_annotations={"until": {"rate_limit": "1/m"}}, worker_prefetch_multiplier=2)
    aggregator, pod = stage.aggregator(), stage.pod("-c 4").ready()
    stage.send(600, 12)
    running(stage, pod, 4)
    eventually(stage.in_broker, (0, 8))
    stage.pod("-c 4").ready()

    stage.processes.kill(pod.worker)

    eventually(lambda: (aggregator.lost(), aggregator.queue("reserved", "stranded")), (4, [0, 8]))
    assert stage.ledger.balance().lost == 4 + 8
    url = f"--url=127.0.0.1:{aggregator.http_port}"
    doctor, status = headroom("doctor", url), headroom("status", url).stdout
    assert (doctor.returncode, "has lost about 4 tasks" in doctor.stdout) == (1, True)
    assert f"{pod.name}: about 4 lost: its worker was killed" in status
    assert 'headroom_lost_tasks{pool="pod"} 4.0' in get(aggregator.http_port, "/metrics")[1]
    page = json.loads(get(aggregator.http_port, "/view")[1])
    assert page["verdict"]["state"] == "lost"
    stage.processes.kill(aggregator.process)
    eventually(stage.aggregator().lost, 4)


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent", "solo"])
def test_a_worker_that_is_killed_early_in_a_drain_does_not_pass_for_finished(stage, pool):
    pod = stage.pod(f"-P {pool} -c 2", wrap=in_shell, grace=120).ready()
    stage.send(600)
    stage.wait_for("started", 1)
    drain = pod.start_drain()
    eventually(lambda: "sending SIG" in pod.log("sidecar"), True)

    pod.children()[0].kill()

    assert drain.wait(30) == 0
    assert outcome_of(pod).keys() <= {"cut_off", "unknown"} and outcome_of(pod)


@pytest.mark.slow
def test_a_solo_worker_whose_task_waits_in_asyncio_is_busy_and_its_kill_is_not_clean(stage):
    pod = stage.pod("-P solo", grace=3).ready()
    eventually(lambda: pod.values("running"), [[0]])
    stage.send(600, task="in_asyncio")
    stage.wait_for("started", 1)
    time.sleep(2.5)
    assert pod.values("running") == [[1]]

    pod.delete()

    assert "1 delayed" in pod.log("sidecar")


@pytest.mark.slow
def test_a_child_that_is_killed_alone_is_a_loss_and_one_that_is_recycled_is_none(stage):
    aggregator, pod = stage.aggregator(), stage.pod("-c 1 --max-tasks-per-child 1").ready()
    stage.send(2.2, 2)
    stage.send(600)
    stage.wait_for("started", 3)
    throughout(4.5, lambda: aggregator.lost() or 0, 0)

    pod.children()[0].kill()

    eventually(aggregator.lost, stage.ledger.balance().lost)


@pytest.mark.parametrize(
    "handicap",
    [
        "follow = Process.follow_exit; Process.follow_exit = lambda process: "
        "follow(replace(process, status=replace(process.status, sleeps=0)))",
        pytest.param(
            "Process.follow_exit = lambda process: Exit(process.pid, trusts_proc=False)",
            marks=pytest.mark.skipif(
                [int(each) for each in re.findall(r"\d+", platform.release())[:2]] < [6, 15],
                reason="before Linux 6.15 only /proc tells a status",
            ),
        ),
    ],
    ids=["met-before-it-ever-slept", "its-status-is-hidden"],
)
@pytest.mark.slow
def test_a_killed_child_that_is_reaped_late_is_a_loss_in_a_worker_that_recycles(stage, handicap):
    script = (
        "import sys; from dataclasses import replace; from headroom import cli; "
        "from sidecar.proc.exits import Exit; from sidecar.proc.processes import Process; "
        f"{handicap}; sys.exit(cli.main())"
    )
    pod = stage.pod("-c 1 --max-tasks-per-child 1", program=[sys.executable, "-c", script]).ready()
    stage.send(0)
    stage.send(600)
    stage.wait_for("started", 2)
    eventually(lambda: pod.values("running", "recycles"), [[1, True]])
    throughout(2.5, lambda: pod.values("running"), [[1]])

    pod.worker.send_signal(signal.SIGSTOP)
    pod.children()[0].kill()
    time.sleep(5)  # As long as Celery may take by itself.
    pod.worker.send_signal(signal.SIGCONT)

    eventually(lambda: "1 cut off" in pod.log("sidecar"), True)


def test_a_task_that_exits_its_child_at_once_is_no_all_clear(stage):
    aggregator, pod = stage.aggregator(), stage.pod().ready()
    eventually(lambda: pod.values("running"), [[0]])
    stage.send(0, task="exit")
    eventually(lambda: aggregator.incidents("pod", "unknown"), [[pod.name, 1]])


@pytest.mark.slow
def test_an_idle_child_that_autoscale_removes_is_no_incident(stage):
    pod = stage.pod("--autoscale 3,1", env={"AUTOSCALE_KEEPALIVE": "8"}).ready()
    stage.send(2.5, 3)
    stage.wait_for("finished", 3)
    eventually(lambda: len(pod.children()), 1)
    throughout(4.5, lambda: "processes was ended" in pod.log("sidecar"), False)


def test_a_child_that_takes_a_task_and_is_killed_just_before_a_drain_makes_it_no_clean_one(stage):
    pod = stage.pod("-c 1", grace=120).ready()
    eventually(lambda: pod.values("running"), [[0]])
    pod.sidecar.send_signal(signal.SIGSTOP)  # All of this happens between two of its looks.
    stage.send(600)
    stage.wait_for("started", 1)
    pod.children()[0].kill()
    stage.send(0)
    stage.wait_for("finished", 1)
    pod.sidecar.terminate()
    pod.sidecar.send_signal(signal.SIGCONT)

    pod.sidecar.wait(100)

    assert stage.ledger.balance().lost == 1
    assert "the drain ended" in pod.log("sidecar") and "every running task" not in pod.log("sidecar")


def test_a_drain_is_not_clean_for_a_moment_when_a_child_is_killed_before_its_worker(stage):
    pod = stage.pod("-c 1", grace=4).ready()
    stage.send(600)
    stage.wait_for("started", 1)
    pod.sidecar.terminate()
    eventually(lambda: "reached its deadline" in pod.log("sidecar"), True)

    pod.children()[0].kill()

    pod.sidecar.wait(100)
    assert "every running task" not in pod.log("sidecar")


def test_a_child_that_replaces_a_killed_one_is_followed_without_waiting_for_a_heartbeat(stage):
    script = (
        "import sys; from headroom import cli; from sidecar import service; "
        "service.BEAT_SECONDS = service._AFTER_A_KILL_SECONDS = 3600; sys.exit(cli.main())"
    )
    stage.send(600, 2)
    pod = stage.pod("-c 1", program=[sys.executable, "-c", script]).ready()
    stage.wait_for("started", 1)

    pod.children()[0].kill()

    eventually(lambda: "one of its worker's processes was ended" in pod.log("sidecar"), True)
    stage.wait_for("started", 2)
    eventually(lambda: pod.values("running"), [[1]])


@pytest.mark.parametrize("pool", ["prefork", "threads"])
@pytest.mark.slow
def test_a_warm_shutdown_from_elsewhere_loses_nothing(stage, pool):
    aggregator, pod = stage.aggregator().ready(), stage.pod(f"-P {pool} -c 2").ready()
    stage.send(str(gate := stage.folder / "gate"), 2, task="until")
    eventually(lambda: (pod.values("running"), stage.in_broker()), ([[2]], (0, 0)))
    stage.send(0, 4, countdown=8)  # Not due: Celery itself can repeat a task that starts as it shuts down.
    eventually(stage.in_broker, (0, 4))

    pod.worker.terminate()
    gate.touch()

    eventually(lambda: "has gone" in pod.log("sidecar"), True)
    throughout(4, aggregator.lost, 0)
    stage.finish_elsewhere()


@pytest.mark.parametrize("returns", [False, True], ids=["for-good", "and-restarts"])
@pytest.mark.slow
def test_a_pod_that_is_killed_whole_is_counted_once(stage, returns):
    aggregator, pod = stage.aggregator().ready(), stage.pod().ready()
    stage.send(600, 2)
    running(stage, pod, 2)
    eventually(lambda: aggregator.queue("running"), [2])

    pod.vanish()
    if returns:
        pod.restart()

    eventually(lambda: aggregator.incidents("pod", "lost"), [[pod.name, 2]])


@pytest.mark.slow
def test_a_sidecar_that_dies_alone_is_no_loss_and_a_worker_that_then_dies_is_one(stage):
    aggregator, pod = stage.aggregator().ready(), stage.pod().ready()
    stage.send(600)
    running(stage, pod, 1)
    stage.processes.kill(pod.sidecar)
    throughout(24, aggregator.incidents, [])

    stage.processes.kill(pod.worker)

    eventually(aggregator.lost, 1)


def test_a_starmap_that_acks_early_in_a_late_ack_app_is_not_reported_as_requeued(stage):
    aggregator = stage.aggregator()
    pod = stage.pod(env={"APP_EVERY_TASK_IS_LATE": "1"}, grace=10)
    stage.ledger.app.send_task("celery.starmap", kwargs={"task": {"task": "work"}, "it": [[600]]})
    running(stage, pod, 1, "late")

    pod.delete()

    assert stage.in_broker() == (0, 0)
    eventually(
        lambda: [aggregator.pool().get("outcome", {}).get(each) for each in ("requeued", "cut_off")], [0, 1]
    )
    eventually(aggregator.lost, 1)


@pytest.mark.parametrize("hidden", ["wchan syscall fdinfo", "wchan syscall fdinfo status schedstat"])
def test_where_proc_has_little_detail_a_drain_that_cuts_a_task_off_is_not_clean(stage, hidden):
    script = (
        "import sys; from headroom import cli; from sidecar.proc import procfs; read = procfs._read; "
        f"hidden = {hidden.split()}; "
        "procfs._read = lambda pid, name: '' if name.split('/')[0] in hidden else read(pid, name); "
        "sys.exit(cli.main())"
    )
    pod = stage.pod(grace=4, program=[sys.executable, "-c", script])
    stage.send(600)
    stage.wait_for("started", 1)
    eventually(lambda: len(pod.status()["workers"]), 1)

    pod.delete()

    assert "the drain reached its deadline" in pod.log("sidecar")
    assert "every running task finished" not in pod.log("sidecar")


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_on_a_kernel_that_keeps_no_exit_status_an_orderly_drain_is_still_seen(stage, pool):
    script = (
        "import sys; from headroom import cli; from sidecar.proc.exits import Exit; "
        "Exit.status = lambda _: None; sys.exit(cli.main())"
    )
    pod = stage.pod(f"-P {pool} -c 2", wrap=in_shell, program=[sys.executable, "-c", script]).ready()
    stage.send(3)
    stage.wait_for("started", 1)
    pod.delete()
    assert "every running task finished" in pod.log("sidecar")
    stage.assert_each_ran_once()


def test_a_killed_late_ack_worker_delays_its_tasks_and_loses_none(stage):
    aggregator, pod = stage.aggregator(), stage.pod(config=LATE).ready()
    stage.send(600, 2)
    running(stage, pod, 2, "late")
    stage.processes.kill(pod.worker)
    eventually(lambda: aggregator.incidents("lost", "unknown", "delayed"), [[0, 0, 2]])
    assert ("delayed" in aggregator.diagnoses(), stage.in_broker()) == (True, (0, 2))


def test_an_id_that_runs_twice_is_flagged_from_task_events_and_a_retry_is_not(stage):
    aggregator = stage.aggregator().ready()
    stage.pod("-c 2 -E").ready()
    eventually(lambda: stage.redis.pubsub_numsub("/1.celeryev/task.succeeded")[0][1], 1)
    stage.send(0, task="twice", kwargs={"countdown": 0})
    for _ in range(2):
        stage.ledger.app.send_task("work", [0], task_id="again")
        time.sleep(0.5)
    eventually(lambda: aggregator.incidents("task_id", "repeated"), [["again", 1]])


def test_a_revocation_is_warned_of_and_so_is_a_redis_that_may_evict(stage):
    state, client = stage.another_redis()
    stage.redis.config_set("maxmemory-policy", "allkeys-lru")
    aggregator = stage.aggregator(f"--broker-url={stage.url}", url=state).ready()
    stage.pod(sidecar=[f"--redis-url={state}"]).ready()
    eventually(lambda: aggregator.diagnoses().get("eviction", "")[:11], "the broker:")
    assert "revoked" not in aggregator.diagnoses()

    stage.ledger.app.control.revoke(stage.send(0, countdown=600))
    stage.redis.config_set("maxmemory-policy", "volatile-lru")
    client.config_set("maxmemory-policy", "allkeys-lfu")

    eventually(lambda: "revoked" in aggregator.diagnoses(), True)
    eventually(lambda: aggregator.diagnoses()["eviction"][:16], "the state Redis:")
