"""Apps that share a state Redis, pools that run beat, a worker's own hook, and who may read what."""

from contextlib import closing
from http.client import HTTPConnection

import pytest

from headroom.local.processes import LOOPBACK
from sidecar.run_dir import HOOK, SHELL
from tests.support.stage import eventually, throughout

pytestmark = pytest.mark.optional
ANOTHER_HOST = "127.0.0.6"
"""The address from which Istio's proxy brings in other pods' requests."""


@pytest.mark.parametrize("other", ["database", "server"])
def test_a_worker_on_another_broker_is_named_and_is_not_counted_judged_or_recovered(stage, other):
    url = stage.url.removesuffix("1") + "2" if other == "database" else stage.another_redis()[0][:-1] + "1"
    aggregator = stage.aggregator(f"--broker-url={url}", "--stuck-seconds=1", "--requeue-parked=all").ready()
    pod = stage.tapped_pod("-c 1").ready()
    eventually(
        lambda: f"uses redis://{LOOPBACK}:{stage.port}/1," in aggregator.diagnoses().get("other-broker", ""),
        True,
    )
    assert aggregator.workers("state") == []
    stage.send(600, 1)
    stage.wait_for("started", 1)

    pod.kill_worker()

    eventually(lambda: stage.redis.hlen("headroom:manifests"), 1)
    throughout(3, lambda: (stage.redis.hlen("headroom:manifests"), stage.parked("name")), (1, []))
    stage.processes.kill(aggregator.process)
    stage.aggregator(url=stage.url.replace(LOOPBACK, "localhost"))  # Its own, by another name.
    eventually(lambda: len(stage.parked("name")), 1)
    assert stage.headroom("parked", "check").returncode == 1


def test_a_worker_with_no_tap_is_placed_by_the_broker_that_it_was_given(stage):
    aggregator = stage.aggregator(f"--broker-url={stage.url.removesuffix('1')}2").ready()
    stage.pod("-c 1", env={"CELERY_BROKER_URL": stage.url}).ready()
    eventually(lambda: "other-broker" in aggregator.diagnoses(), True)
    assert stage.headroom("parked", "check").returncode == 0


def test_a_pool_that_runs_beat_is_held_at_one_pod_even_once_it_has_none(stage):
    aggregator = stage.aggregator().ready()
    pod = stage.tapped_pod(f"-c 1 -B -s {stage.folder}/schedule").ready()
    triggers = [{"pool": "pod", "targetWaitSeconds": "1"}, {"mode": "QueueLength", "value": "5"}]

    def answers():
        return [(aggregator.active(**each), aggregator.value(**each)) for each in triggers]

    eventually(answers, [(True, 1), (True, 5)])
    pod.delete()
    stage.send(5, 200)
    throughout(3, answers, [(True, 1), (True, 5)])


@pytest.mark.parametrize(("own_seconds", "ends_first"), [(2, True), (600, False)])
def test_a_workers_own_hook_runs_first_and_its_time_counts_against_the_grace_period(
    stage, own_seconds, ends_first
):
    pod, done = stage.tapped_pod("-c 1", grace=100).ready(), stage.folder / "done"
    stage.send(600, 1)
    stage.wait_for("started", 1)
    own = "sh", "-c", f"kill $PPID; sleep {own_seconds}; pwd >{done}"  # As `pkill -f` would.

    stage.processes.start("hook", [pod.run_dir / SHELL, pod.run_dir / HOOK, "--after", "5", *own])

    eventually(pod.state, "draining")
    assert (done.exists(), pod.drain("deadline_in_seconds")[0] <= 98) == (ends_first, True)


@pytest.mark.parametrize("flags", [(), ("--expose-api",)])
def test_another_host_gets_only_the_probes_and_the_metrics_unless_the_api_is_exposed(stage, flags):
    def code(port, path):
        with closing(HTTPConnection(LOOPBACK, port, 20, (ANOTHER_HOST, 0))) as connection:
            connection.request("GET", path, headers={"X-Forwarded-For": LOOPBACK})
            return connection.getresponse().status

    aggregator, pod = stage.aggregator(*flags).ready(), stage.pod("-c 1", sidecar=flags).ready()
    for port, closed in (
        (aggregator.http_port, ("/", "/api/workers", "/api/diagnoses")),
        (pod.port, ("/status",)),
    ):
        assert {code(port, each) for each in ("/healthz", "/readyz", "/metrics")} == {200}
        assert {code(port, each) for each in closed} == {200 if flags else 403}


def test_a_sidecar_waits_for_an_optional_password_and_follows_its_rotation(stage):
    url, state = stage.another_redis()
    state.acl_setuser("pod", enabled=True, passwords=["+old"], commands=["+@all"], keys=["*"])
    file = stage.folder / "password"
    flags = f"--redis-url={url.replace('//', '//pod@')}", f"--redis-password-file={file}"
    pod = stage.pod("-c 1", sidecar=[*flags, "--redis-password-secret=redis:password"]).ready()
    assert pod.status()["redis"] != "ok"
    for password in ("old", "new"):
        state.acl_setuser("pod", enabled=True, reset_passwords=True, passwords=[f"+{password}"])
        file.write_text(password)
        state.client_kill_filter(user="pod")
        state.delete("headroom:seen")
        eventually(lambda: state.zcard("headroom:seen"), 1)
