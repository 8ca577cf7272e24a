"""Probes, drains and kills of real Sidekiq processes, each with a ledger."""

import json
import shlex
import shutil
import signal
import sys
import time

import psutil
import pytest

from tests.support.stage import eventually, in_shell, throughout

pytestmark = pytest.mark.sidekiq
MASTER = """
require "sidekiq/cli"
start = proc { fork { Sidekiq::CLI.instance.tap(&:parse).run } }
2.times(&start)
loop { Process.wait && start.call }
"""


def seconds_to_delete(pod):
    began_at = time.monotonic()
    pod.delete()
    return time.monotonic() - began_at


def behind_bundler(fleet):
    (fleet.folder / "Gemfile").write_text("")
    script = f'#!/usr/bin/env ruby\nBundler.unbundled_exec("{shutil.which("sidekiq")}", *ARGV)'
    (fleet.folder / "sidekiq").write_text(script)
    (fleet.folder / "sidekiq").chmod(0o755)
    return lambda command: in_shell(["bundle", "exec", "./sidekiq", *command[1:]])


@pytest.mark.parametrize("way", ["plain", "bundler", "sidecar dead"])
def test_a_job_that_outlasts_the_grace_period_is_back_in_its_queue_once_and_one_that_fits_finishes(
    fleet, way
):
    aggregator = fleet.aggregator()
    pod = fleet.sidekiq(
        "-c 2 -t 2", wrap=behind_bundler(fleet) if way == "bundler" else list, grace=18
    ).ready()
    [long], _ = fleet.send(600), fleet.send(9)  # The second outlasts -t.
    fleet.wait_for("started", 2)
    if way == "sidecar dead":
        fleet.processes.kill(pod.sidecar)

    assert 13 < seconds_to_delete(pod) < 18 + 2 * (way != "sidecar dead")

    queued = [json.loads(each)["jid"] for each in fleet.redis.lrange("queue:default", 0, -1)]
    assert (queued, fleet.count("finished"), pod.worker.returncode) == ([long], 1, 0)
    assert fleet.processes.log(f"{pod.name}.worker").count("Received TSTP") == 1
    if way != "sidecar dead":
        eventually(lambda: [each["outcome"]["requeued"] for each in aggregator.pool()["drains"]], [1])
    throughout(2, lambda: (fleet.parked("name"), aggregator.lost()), ([], 0))


@pytest.mark.parametrize("way", ["one process", "two behind a shell", "sidecar dead"])
def test_the_pod_waits_for_both_jobs_and_no_longer_and_one_that_arrives_stays_queued(fleet, way):
    def two(command):
        return ["/bin/sh", "-c", f"{shlex.join(command)} & {shlex.join(command)} & wait"]

    is_two = way == "two behind a shell"
    pod = fleet.sidekiq(
        "-t 1 -c " + ("1" if is_two else "3"), wrap=two if is_two else list, grace=120
    ).ready()
    eventually(lambda: [each["state"] for each in pod.status()["workers"]], ["ready"] * (1 + is_two))
    fleet.send(5), fleet.send(10)
    fleet.wait_for("started", 2)
    if way == "sidecar dead":
        fleet.processes.kill(pod.sidecar)
    hook = pod.start_hook()
    eventually(lambda: "Received TSTP" in pod.log("worker"), True)
    fleet.send(0)

    hook.wait(60), pod.worker.wait(10)

    last = max(each.at for each in fleet.ledger.entries("finished"))
    assert time.time() - last < (13 if way == "sidecar dead" else 6)
    assert (fleet.count("started"), fleet.count("finished"), fleet.queued()) == (2, 2, 1)


def test_it_is_ready_only_once_booted_and_until_it_is_quiet(fleet):
    pod = fleet.sidekiq(env={"APP_GATE": str(fleet.folder / "gate")})
    eventually(lambda: [each["state"] for each in pod.status()["workers"]], ["starting"])
    throughout(2, lambda: (pod.probe("startupz")[0], pod.probe("readyz")[0]), (503, 503))
    (fleet.folder / "gate").touch()
    pod.ready().worker.send_signal(signal.SIGTSTP)
    eventually(lambda: [pod.probe(name)[0] for name in ("startupz", "readyz", "livez")], [200, 503, 200])


def test_a_process_that_still_boots_is_never_suspended(fleet):
    pod = fleet.sidekiq(env={"APP_GATE": "never"}, grace=60)
    # In the middle of a `require`, RubyGems can turn SIGTERM into an error of its own.
    eventually(lambda: (len(pod.status()["workers"]), "at the gate" in pod.log("worker")), (1, True))
    fleet.send(0)
    assert (seconds_to_delete(pod) < 15, pod.worker.returncode, fleet.queued()) == (True, -signal.SIGTERM, 1)


def test_a_timeout_in_the_config_file_counts_and_one_that_cannot_be_met_is_named(fleet):
    (fleet.folder / "own.yml").write_text(":concurrency: 1\n:timeout: 40\n")
    aggregator, pod = fleet.aggregator(), fleet.sidekiq("-C own.yml", grace=12).ready()
    eventually(lambda: "timeout of 40 s" in aggregator.diagnoses().get("pod", ""), True)
    [jid] = fleet.send(600)
    fleet.wait_for("started", 1)
    pod.delete()
    eventually(lambda: fleet.parked("task_id"), [[jid]])


@pytest.mark.parametrize("end", ["worker", "pod"])
def test_a_killed_processs_jobs_are_parked_with_a_caveat_and_run_again_only_when_asked(fleet, end):
    aggregator, pod = fleet.aggregator(), fleet.sidekiq().ready()
    [jid] = fleet.send(600, task="Wrapper", wrapped="MailJob")
    eventually(
        lambda: [each["name"] for each in aggregator.api("tasks").get("tasks", ()) if each["running"]],
        ["MailJob"],
    )

    def slot_time():
        return [(each["running"], each["slot_seconds"] > 3) for each in aggregator.api("tasks")["tasks"]]

    eventually(slot_time, [(1, True)])
    pod.vanish() if end == "pod" else fleet.processes.kill(pod.worker)

    eventually(lambda: fleet.parked("task_id", "name"), [[jid, "MailJob"]], seconds=60)
    [[why]] = fleet.parked("why")
    assert ("may " in why, fleet.queued(), aggregator.queue("slots", name="default")) == (True, 0, [0])
    assert (fleet.redis.scard("processes"), aggregator.lost()) == (1, 0)
    eventually(lambda: "job" in aggregator.diagnoses().get("unaccounted", ""), True)
    eventually(slot_time, [(0, True)], seconds=90)

    requeued_at = time.time()
    assert fleet.headroom("parked", "requeue", jid).returncode == 0
    eventually(fleet.queued, 1)
    enqueued_at = json.loads(fleet.redis.lindex("queue:default", 0))["enqueued_at"]
    assert enqueued_at / (1000 if isinstance(enqueued_at, int) else 1) >= requeued_at  # Sidekiq 8 has ms.
    fleet.sidekiq()
    fleet.wait_for("started", 2)
    throughout(3, lambda: (fleet.parked("name"), fleet.queued()), ([], 0))


def test_a_process_that_was_only_silent_has_its_jobs_taken_out_of_parking(fleet):
    aggregator = fleet.aggregator()
    process = fleet.processes.start("bare", fleet.command(), fleet.env())
    fleet.send(50)
    eventually(lambda: aggregator.queue("running", name="default"), [1])
    eventually(lambda: len(fleet.redis.keys("*:work*")), 1)
    process.send_signal(signal.SIGSTOP)
    eventually(lambda: len(fleet.parked("name")), 1, seconds=60)
    process.send_signal(signal.SIGCONT)
    eventually(lambda: (fleet.parked("name"), fleet.redis.keys("headroom:in-flight*")), ([], []))


def test_a_frozen_process_is_stuck_and_a_full_one_is_not(fleet):
    fleet.aggregator("--stuck-seconds=12").ready()
    full, frozen = fleet.sidekiq("-c 1 -q a").ready(), fleet.sidekiq("-c 1 -q b").ready()
    psutil.Process(frozen.worker.pid).suspend()
    fleet.send(600, 3, queue="a"), fleet.send(600, 3, queue="b")
    eventually(frozen.state, "stuck")
    assert full.state() == "ready"


@pytest.mark.parametrize("is_sidecar_dead", [False, True])
def test_a_timeout_that_fills_the_grace_period_gets_one_signal_and_not_two_at_once(fleet, is_sidecar_dead):
    pod = fleet.sidekiq("-c 1 -t 7", grace=10).ready()
    fleet.send(4)
    fleet.wait_for("started", 1)
    if is_sidecar_dead:
        fleet.processes.kill(pod.sidecar)
    pod.delete()
    assert "Received TSTP" not in fleet.processes.log(f"{pod.name}.worker")
    assert (fleet.count("finished"), pod.worker.returncode) == (1, 0)


def test_a_master_that_forks_sidekiqs_starts_no_other_in_a_drain(fleet):
    (fleet.folder / "master.rb").write_text(MASTER)
    pod = fleet.sidekiq(
        "-c 1 -t 2",
        wrap=lambda command: ["ruby", "master.rb", *command[1:]],
        sidecar=["--sidekiq-timeout=2"],
        grace=12,
    )
    eventually(lambda: [each["state"] for each in pod.status()["workers"]], ["ready"] * 2)
    [long] = fleet.send(600)
    fleet.wait_for("started", 1)
    hook = pod.start_hook()
    eventually(lambda: pod.log("worker").count("Received TSTP"), 2)
    fleet.send(0, 6)

    assert (hook.wait(30), pod.worker.wait(10)) == (0, -signal.SIGTERM)

    assert ([each.task_id for each in fleet.ledger.entries("started")], fleet.queued()) == ([long], 7)


def as_another_user(script):
    """A sidecar that the kernel treats as another user's, with no capabilities."""
    refuse = "def refuse(*_): raise PermissionError\n"
    return [
        sys.executable,
        "-c",
        f"import os, sys; from headroom import cli\n{refuse}{script}\nsys.exit(cli.main())",
    ]


def test_where_the_sidecar_may_not_signal_the_hook_does_at_once(fleet):
    pod = fleet.sidekiq("-c 2 -t 2", program=as_another_user("os.kill = refuse"), grace=12).ready()
    fleet.send(600)
    fleet.wait_for("started", 1)
    hook = pod.start_hook()
    eventually(lambda: "Received TSTP" in pod.log("worker"), True)
    fleet.send(0, 3)

    assert (hook.wait(30), pod.worker.wait(10), fleet.count("started"), fleet.queued()) == (0, 0, 1, 4)
    eventually(lambda: "1 requeued" in pod.log("sidecar"), True)


def test_a_timeout_that_cannot_be_read_is_named_and_met_as_without_a_sidecar(fleet):
    (fleet.folder / "config").mkdir()
    (fleet.folder / "config/sidekiq.yml").write_text(":timeout: 30\n")
    blind = as_another_user("from sidecar.sidekiq import timeout; timeout._read = refuse")
    aggregator, pod = (
        fleet.aggregator(),
        fleet.sidekiq("-C config/sidekiq.yml", program=blind, grace=36).ready(),
    )
    eventually(lambda: "cannot read Sidekiq's timeout" in aggregator.diagnoses().get("pod", ""), True)
    fleet.send(600)
    fleet.wait_for("started", 1)
    pod.delete()
    assert (pod.worker.returncode, fleet.queued()) == (0, 1)


def test_with_messages_off_a_killed_jobs_arguments_are_not_copied_and_its_loss_is_named(fleet):
    aggregator, pod = fleet.aggregator(), fleet.sidekiq(sidecar=["--no-keep-messages"]).ready()
    [jid] = fleet.send(600)
    eventually(lambda: len(fleet.redis.keys("*:work*")), 1)
    eventually(lambda: aggregator.queue("running", name="default"), [1])
    fleet.processes.kill(pod.worker)
    eventually(lambda: [1, jid] in aggregator.incidents("lost", "task_id"), True, seconds=60)
    assert (fleet.redis.keys("headroom:*messages*"), fleet.parked("name")) == ([], [])
