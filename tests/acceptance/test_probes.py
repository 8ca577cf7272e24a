"""Probes tell the truth about real workers."""

import os
import signal
import sys
import time
from contextlib import nullcontext, suppress

import psutil
import pytest

from headroom.local.processes import free_port, wait_until
from heartbeat.errors import HeadroomError
from tests.support.stage import (
    NO_REMOTE_CONTROL,
    QUIET,
    TappedPodInSight,
    celery_version,
    eventually,
    throughout,
)

pytestmark = pytest.mark.every_broker


def codes(pod):
    return [pod.probe(name)[0] for name in ("startupz", "readyz", "livez")]


@pytest.mark.every_celery
@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent", "solo"])
def test_a_worker_is_ready_only_while_it_can_consume_and_always_live(stage, pool):
    gate = stage.folder / "gate"
    stage.broker.stop()
    pod = stage.pod(f"-P {pool} -c 2", env={"APP_IMPORT_GATE": str(gate)})

    eventually(lambda: "at the gate" in pod.log("worker") and codes(pod), [503, 503, 200])
    gate.touch()
    eventually(lambda: "Cannot connect" in pod.log("worker"), True)
    throughout(2.5, lambda: codes(pod), [503, 503, 200])
    assert "not consuming" in pod.probe("readyz")[1]
    assert not (pod.run_dir / "ready").exists()

    stage.broker.restart()
    eventually(lambda: codes(pod), [200, 200, 200])
    assert stage.broker.has_consumer()
    assert (pod.run_dir / "ready").exists()

    stage.broker.stop()
    eventually(lambda: codes(pod), [200, 503, 200])
    assert "lost its connection" in pod.probe("readyz")[1]
    assert not (pod.run_dir / "ready").exists()
    stage.broker.restart()
    stage.send(0)
    # Older releases do not always consume again after an outage, and then must not be called ready.
    with suppress(HeadroomError) if celery_version() < (5, 7) else nullcontext():
        wait_until(lambda: stage.count("finished"), "the worker to come back", seconds=25)
    eventually(lambda: pod.is_ready() == bool(stage.count("finished")), True)


@pytest.mark.redis_only("it freezes the server")
def test_probes_fork_nothing_and_call_no_broker(stage):
    stage.processes.forked = ()
    pod = stage.pod(f"-c 1 {QUIET}", config=NO_REMOTE_CONTROL).ready()
    stage.server.send_signal(signal.SIGSTOP)

    assert all(codes(pod) == [200, 200, 200] for _ in range(100))
    sidecar = psutil.Process(pod.sidecar.pid)
    assert not sidecar.children()
    assert sum(sidecar.cpu_times()[2:4]) < 0.05
    assert not any("grpc" in each.path for each in sidecar.memory_maps())


@pytest.mark.slow
def test_only_a_worker_that_ignores_waiting_work_fails_liveness(stage):
    aggregator = stage.aggregator("--stuck-seconds=4")
    limited = {"task_annotations": {"work": {"rate_limit": "1/h"}}}
    healthy = [
        stage.pod(f"-c 2 -Q {name} {flags}", config=config, sidecar=[f"--pool={name}"])
        for name, flags, config in [
            ("idle", "", {}),
            ("full", "", {}),
            ("limited", "", limited),
            ("solo", "-P solo", {}),
        ]
    ]
    deaf = stage.pod("-c 2 -Q deaf").ready()
    for queue in ("full", "limited", "solo"):
        stage.send(0 if queue == "limited" else 100, 15, queue=queue)
    eventually(lambda: deaf.facts("queues"), [[(["deaf"], "celery")]])
    [[node]] = deaf.values("node")
    assert stage.ledger.app.control.broadcast("go_deaf", {"queue": "deaf"}, [node], reply=True, timeout=20)
    eventually(lambda: stage.send(0, queue="deaf") and stage.broker.queued("deaf") > 2, True)
    eventually(lambda: [pod.state() for pod in healthy], ["ready"] * 4)

    eventually(lambda: codes(deaf), [200, 503, 503])
    assert "taken no waiting work" in deaf.probe("livez")[1] == (deaf.run_dir / "stuck").read_text() + "\n"
    throughout(6, lambda: [codes(pod) for pod in healthy], [[200, 200, 200]] * 4)
    assert aggregator.queue("slots", "running", name="solo") == [1, 1]
    assert aggregator.queue("slots", name="deaf") == [0]

    # Without an aggregator to stand by it, the verdict lapses.
    stage.processes.kill(aggregator.process)
    eventually(lambda: codes(deaf), [200, 200, 200])
    assert not (deaf.run_dir / "stuck").exists()


@pytest.mark.slow
def test_a_frozen_worker_is_stuck_but_only_one_of_a_pool_at_a_time(stage):
    stage.aggregator("--stuck-seconds=2")
    # RabbitMQ goes on delivering to a frozen worker until its heartbeats time out.
    pods = [stage.pod("-c 2 -Q celery", config={"broker_heartbeat": 4}) for _ in range(2)]
    for pod in pods:
        eventually(lambda pod=pod: pod.values("ack"), [["early"]])
        os.kill(pod.worker.pid, signal.SIGSTOP)
    stage.send(0, 10)

    eventually(lambda: sorted(pod.state() for pod in pods), ["ready", "stuck"])
    throughout(4, lambda: sorted(pod.state() for pod in pods), ["ready", "stuck"])


@pytest.mark.redis_only("it starts a second server")
def test_a_worker_that_fails_over_to_a_broker_on_another_port_is_ready_again(stage):
    stage.processes.start_redis(other_port := free_port())
    pod = stage.pod(config={"broker_url": f"{stage.url};redis://127.0.0.1:{other_port}/1"}).ready()
    stage.stop_redis()
    eventually(
        lambda: "lost its connection" in pod.log("sidecar") or "broker lost" in pod.log("worker"), True
    )
    throughout(3, lambda: pod.probe("livez")[0], 200)
    eventually(pod.state, "ready")


def start(stage, is_tapped, flags, **options):
    if not is_tapped:
        return stage.pod(flags, **options).ready()
    config = {"worker_enable_remote_control": True} | options.pop("config", {})
    return stage.tapped_pod(flags, kind=TappedPodInSight, config=config, **options).ready()


@pytest.mark.optional
@pytest.mark.parametrize("is_tapped", [False, True], ids=["untapped", "tapped"])
@pytest.mark.parametrize(
    ("pool", "hang"),
    [
        ("prefork", "main"),
        ("prefork", "children"),
        ("prefork", "loop"),
        ("threads", "main"),
        ("solo", "main"),
    ],
)
def test_a_worker_that_hangs_with_a_full_prefetch_is_stuck_and_no_capacity(stage, pool, hang, is_tapped):
    gate, pause = stage.folder / "gate", stage.folder / "pause"
    aggregator = stage.aggregator("--stuck-seconds=3")
    pod = start(stage, is_tapped, f"-P {pool} -c 2", env={"APP_PAUSES_WHILE": str(pause)})
    eventually(lambda: pod.values("ack"), [["early"]])
    stage.send(str(gate), 9, task="until")
    eventually(lambda: stage.count("started") and pod.values("running"), [[1 if pool == "solo" else 2]])

    if hang == "loop":
        pause.touch()
    for process in {"main": [pod.worker], "children": pod.children()}.get(hang, ()):
        process.send_signal(signal.SIGSTOP)
    stage.send(0, 20)
    time.sleep(1)
    gate.touch()

    eventually(lambda: (pod.probe("livez")[0], aggregator.queue("slots")), (503, [0]))


@pytest.mark.optional
@pytest.mark.parametrize("is_tapped", [False, True], ids=["untapped", "tapped"])
def test_a_paused_queue_a_limit_set_at_run_time_a_long_task_and_a_broadcast_all_pass(stage, is_tapped):
    aggregator, control = stage.aggregator("--stuck-seconds=5").ready(), stage.ledger.app.control
    pods = {
        name: start(
            stage, is_tapped, f"-c 2 -Q {name}", env={"APP_BROADCASTS": "1"}, sidecar=[f"--pool={name}"]
        )
        for name in ("paused", "limited", "long", "celery,everyone")
    }
    eventually(lambda: [pod.values("ack") for pod in pods.values()], [[["early"]]] * 4)
    control.cancel_consumer("paused", destination=pods["paused"].values("node")[0], reply=True, timeout=20)
    control.rate_limit("work", "1/h", destination=pods["limited"].values("node")[0], reply=True, timeout=20)
    stage.send(0, 20, queue="paused"), stage.send(0, 20, queue="limited"), stage.send(600, 20, queue="long")
    if not stage.on_rabbit:  # As when kombu restores a broadcast task.
        stage.redis.lpush("everyone", stage.redis.lindex("long", 0))

    throughout(14, lambda: [pod.state() for pod in pods.values()], ["ready"] * 4)
    assert aggregator.value(pool="celery,everyone") == 0


@pytest.mark.optional
@pytest.mark.redis_only  # On RabbitMQ, Celery 5.7 refuses to start a second worker of one name.
def test_replicas_with_one_node_name_become_ready_even_where_the_sidecar_cannot_see_inside(stage):
    script = (
        "import sys; from headroom import cli; from sidecar.proc import procfs; "
        "procfs.open_files = procfs.wait_channel = procfs.blocked_read = lambda _: None; sys.exit(cli.main())"
    )
    aggregator = stage.aggregator()
    for pod in [stage.pod("-c 1 -n celery@worker", program=[sys.executable, "-c", script]) for _ in "ab"]:
        pod.ready()
    eventually(lambda: "duplicate-node" in aggregator.diagnoses(), True)
