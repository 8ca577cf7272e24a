"""The pod's heartbeat, probes and run directory, on supplied time."""

import os
import time
from types import SimpleNamespace

import pytest

from heartbeat.models import Finding, Outcome
from heartbeat.readings import Fact, Source, reading_from
from sidecar.pod import Pod
from sidecar.run_dir import RunDir
from sidecar.settings import SidecarSettings
from sidecar.tap.headroom_tap import clock
from tests.support.fake_kind import FakeKind, FakeWorker


class Scene:
    def __init__(self, folder, *workers):
        self.folder, self.kind = folder, FakeKind(*workers)
        settings = SidecarSettings(redis_url="redis://unused", pool="pool", concurrency=9)
        self.pod = Pod(settings, self.kind, SimpleNamespace(sees_only_itself=False), RunDir(folder), 0)

    def look(self, now):
        """The pod's state, and which of the marker files exist."""
        self.pod.look(now)
        markers = ("ready", "stuck", "released", "drained")
        return self.pod.heartbeat.state, [name for name in markers if (self.folder / name).exists()]

    def ask_for_a_drain(self, at, lines="\n"):
        (self.folder / "hook/drain").write_text(lines)
        os.utime(self.folder / "hook/drain", (time.time() - clock.now() + at,) * 2)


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
    assert (
        scene.pod.heartbeat.drain.deadline_in_seconds,
        scene.kind.terms.push_back_at[""],
    ) == pytest.approx((26, 127), abs=0.02)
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


@pytest.mark.parametrize(
    ("lines", "drained"),
    [
        (" 1\n", "a?"),
        ("7 2\n", "b?"),
        (" 1\n 2\n", "ab?"),
        (" 1\n\n", "ab?"),
        ("7\n 1\n", "ab?"),
        ("\n", "ab?"),
    ],
)
def test_a_drain_spares_only_the_workers_that_are_known_to_be_in_a_container_that_has_not_asked(
    tmp_path, lines, drained
):
    workers = {
        "a": FakeWorker("a", container_id="1"),
        "b": FakeWorker("b", container_id="2"),
        "?": FakeWorker("?"),
    }
    scene = Scene(tmp_path, *workers.values())
    scene.ask_for_a_drain(100, lines)
    scene.look(100)
    assert "".join(name for name, each in workers.items() if each.asked) == drained
    scene.pod.terminate(101)
    scene.look(101)
    assert all(each.asked for each in workers.values())


@pytest.mark.parametrize(
    ("written", "drained"), [(" 1\n", "a?"), ("", "ab?")], ids=["soon", "on-a-full-volume"]
)
def test_a_request_that_is_still_empty_waits_a_moment_for_its_line(tmp_path, written, drained):
    workers = {
        name: FakeWorker(name, container_id=id_) for name, id_ in {"a": "1", "b": "2", "?": ""}.items()
    }
    scene = Scene(tmp_path, *workers.values())
    scene.ask_for_a_drain(100, "")
    assert scene.look(100.1) == ("ready", ["ready"])

    scene.ask_for_a_drain(100, written)
    scene.look(101)

    assert "".join(name for name, each in workers.items() if each.asked) == drained
    assert scene.pod.heartbeat.drain.deadline_in_seconds == pytest.approx(29, abs=0.15)


def test_a_container_that_asks_later_has_a_whole_grace_period_of_its_own(tmp_path):
    first, second = FakeWorker("a", running=1, container_id="1"), FakeWorker("b", running=2, container_id="2")
    first.journal, second.journal = "first", "second"
    scene = Scene(tmp_path, first, second)
    scene.ask_for_a_drain(100, " 1\n")
    scene.look(100)
    assert [each.seconds_left for each in scene.pod.journals(100)] == [pytest.approx(30, abs=0.02), None]
    scene.ask_for_a_drain(120, " 1\n5 2\n")
    scene.look(120)
    assert [each.seconds_left for each in scene.pod.journals(120)] == pytest.approx([10, 25], abs=0.02)

    scene.look(129.5)
    assert (first.asked, second.asked, scene.pod.heartbeat.drain.outcome) == (
        {"quiet", "stop"},
        {"quiet"},
        None,
    )
    first.alive = False
    scene.look(130)
    second.alive = False
    scene.look(135)
    assert scene.pod.heartbeat.drain.outcome == Outcome(cut_off=1)


@pytest.mark.parametrize("comes_back", [True, False])
def test_one_containers_drain_is_reported_and_lasts_until_that_container_is_back(tmp_path, comes_back):
    scene = Scene(tmp_path, first := FakeWorker("a", container_id="1"), FakeWorker("b", container_id="2"))
    scene.ask_for_a_drain(100, " 1\n")
    scene.look(100)
    first.alive = False
    assert (scene.look(101), scene.pod.heartbeat.drain.outcome) == (("draining", []), Outcome())

    scene.kind.workers.append(replacement := FakeWorker("by a supervisor", started_at=102, container_id="1"))
    scene.look(103)
    assert replacement.asked == {"quiet"}
    replacement.alive = False

    if comes_back:
        scene.kind.workers.append(
            FakeWorker("next", started_at=110, container_started_at=110, container_id="1")
        )
    assert [scene.look(each)[0] for each in (111, 140)] == ["ready" if comes_back else "draining", "ready"]


def test_only_the_container_of_a_stuck_worker_is_marked_for_a_restart(tmp_path):
    scene = Scene(tmp_path, FakeWorker("a", container_id="1"), stuck := FakeWorker("b", container_id="2"))
    scene.pod.learn({"b": Finding(stuck="it takes nothing")})
    scene.look(1)
    assert sorted(each.name for each in tmp_path.glob("stuck*")) == ["stuck", "stuck-2"]
    stuck.alive = False
    scene.look(2)
    assert not list(tmp_path.glob("stuck*"))


def test_the_aggregators_facts_outlast_it_and_its_verdict_does_not(tmp_path):
    scene = Scene(tmp_path, FakeWorker())
    scene.pod.learn({"w": Finding(reading_from(Source.CELERY, queues=("q",)), stuck="it takes nothing")})
    assert scene.look(1) == ("stuck", ["stuck"])
    scene.pod.learn({})
    assert scene.look(2) == ("ready", ["ready"])
    assert scene.pod.heartbeat.workers[0].reading.queues.value == ("q",)


def test_every_journal_is_kept_on_record_and_in_a_drain_with_its_deadline(tmp_path):
    scene = Scene(tmp_path, worker := FakeWorker())
    worker.journal, scene.kind.dead = "live", ["dead"]
    assert scene.pod.journals(1) == [("dead", None), ("live", None)]
    scene.pod.terminate(100)
    scene.look(100)
    assert scene.pod.journals(110) == [("dead", 20), ("live", 20)]


def test_a_loss_is_told_for_an_hour_and_by_the_next_sidecar_if_this_one_dies_too(tmp_path):
    scene = Scene(tmp_path / "a", first := FakeWorker("first", running=2), FakeWorker("second", running=3))
    first.alive = False
    scene.look(10)
    (tmp_path / "b").mkdir()
    (tmp_path / "b/endings").write_bytes((tmp_path / "a/endings").read_bytes())

    def losses(scene, now):
        scene.look(now)
        return {each.id: each.outcome.cut_off for each in scene.pod.heartbeat.endings}

    assert losses(Scene(tmp_path / "b"), 20) == {"first": 2, "second": 3}
    assert (losses(scene, 3600), losses(scene, 3700)) == ({"first": 2}, {})


def test_a_loss_that_was_foreseen_at_the_deadline_is_corrected_if_the_tasks_finish(tmp_path):
    scene = Scene(tmp_path, worker := FakeWorker(running=1))
    scene.ask_for_a_drain(100)
    scene.look(129.2)
    assert [each.outcome.cut_off for each in scene.pod.heartbeat.endings] == [1]
    worker.running = 0
    scene.look(129.4)
    assert [each.outcome.cut_off for each in scene.pod.heartbeat.endings] == [0]


def test_a_pod_whose_worker_is_unseen_turns_ready_and_does_so_again_after_its_container_restarts(tmp_path):
    scene, began_at = Scene(tmp_path), clock.now()
    assert [scene.look(began_at + each)[1] for each in (1, 40)] == [[], ["ready"]]
    scene.ask_for_a_drain(began_at + 50)
    assert [scene.look(began_at + each)[0] for each in (50, 70)] == ["stopped", "stopped"]
    assert scene.look(began_at + 90) == ("starting", ["ready"])
