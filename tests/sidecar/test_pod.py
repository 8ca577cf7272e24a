"""The pod's heartbeat, probes and run directory, on supplied time."""

import os
from types import SimpleNamespace

import pytest

from heartbeat.models import Finding, PodIdentity
from heartbeat.readings import Fact, Source, reading_from
from sidecar.pod import Pod, PodSettings
from sidecar.run_dir import RunDir
from tests.support.fake_kind import FakeKind, FakeWorker


class Scene:
    def __init__(self, folder, *workers):
        self.folder, self.kind = folder, FakeKind(*workers)
        given = reading_from(Source.SETTINGS, concurrency=9)
        settings = PodSettings(PodIdentity("ns", "pod", "uid", "host"), "pool", 30, given)
        self.pod = Pod(settings, self.kind, SimpleNamespace(sees_only_itself=False), RunDir(folder), 0)

    def look(self, now):
        """The pod's state, and which of the marker files exist."""
        self.pod.look(now)
        markers = ("ready", "stuck", "released", "drained")
        return self.pod.heartbeat.state, [name for name in markers if (self.folder / name).exists()]

    def ask_for_a_drain(self, at):
        (self.folder / "drain").touch()
        os.utime(self.folder / "drain", (at, at))


def test_a_pod_is_ready_only_with_a_worker_and_says_what_is_missing(tmp_path):
    scene = Scene(tmp_path)
    assert (scene.look(1), scene.pod.probes.ready.reason) == (("starting", []), "no Fake worker is running")
    scene.kind.workers.append(FakeWorker())
    assert scene.look(2) == ("ready", ["ready"])
    assert scene.pod.heartbeat.workers[0].reading.concurrency == Fact(9, Source.SETTINGS)


def test_a_drain_is_timed_from_its_request_and_leaves_its_outcome(tmp_path):
    scene = Scene(tmp_path, worker := FakeWorker(running=1))
    scene.ask_for_a_drain(100)
    assert scene.look(104) == ("draining", ["released"])
    assert (scene.pod.heartbeat.drain.deadline_in_seconds, scene.kind.terms.push_back_at) == (26, 127)
    worker.alive = False
    assert scene.look(105) == ("stopped", ["released", "drained"])
    assert (tmp_path / "drained").read_text() == "every running task finished\n"


@pytest.mark.parametrize(("is_terminated", "state"), [(False, "ready"), (True, "draining")])
def test_a_restarted_container_is_back_in_service_unless_the_sidecar_was_told_to_stop(
    tmp_path, is_terminated, state
):
    scene = Scene(tmp_path, worker := FakeWorker())
    scene.ask_for_a_drain(100)
    scene.look(100)
    if is_terminated:
        scene.pod.terminate(101)
    worker.alive = False
    scene.kind.workers.append(FakeWorker("next", started_at=110, container_started_at=110))
    scene.look(111)
    assert (scene.look(112)[0], scene.kind.terms is not None) == (state, is_terminated)


def test_the_aggregators_facts_outlast_it_and_its_verdict_does_not(tmp_path):
    scene = Scene(tmp_path, FakeWorker())
    scene.pod.learn({"w": Finding(reading_from(Source.CELERY, queues=("q",)), stuck="it takes nothing")})
    assert scene.look(1) == ("stuck", ["stuck"])
    scene.pod.learn({})
    assert scene.look(2) == ("ready", ["ready"])
    assert scene.pod.heartbeat.workers[0].reading.queues.value == ("q",)


def test_only_the_journals_of_dead_or_draining_workers_are_at_risk(tmp_path):
    scene = Scene(tmp_path, worker := FakeWorker())
    worker.journal, scene.kind.dead = "the live one's", ["the dead one's"]
    assert scene.pod.journals_at_risk() == ["the dead one's"]
    scene.pod.terminate(100)
    assert scene.pod.journals_at_risk() == ["the dead one's", "the live one's"]
