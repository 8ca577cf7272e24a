"""A wait is put down to what really held in a simulated run, and its fix is never in place already."""

from dataclasses import replace
from random import Random
from typing import NamedTuple

import pytest

from aggregator.diagnoses.waits import of_waits
from aggregator.history.causes import Causes
from aggregator.model.history import Cause, MeasuredWait, RecentWaits
from aggregator.model.pod import Pool
from aggregator.model.queue import Queue, Tasks
from aggregator.model.scaled_object import ScaledObject
from aggregator.model.trigger import WATCH, Registration, parse_trigger
from aggregator.planner.planner import Planner
from aggregator.simulation.autoscaler import Behaviour
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import Setup, replay
from heartbeat.models import State
from tests.support.records import NOW, snapshot, worker

TRIGGER = parse_trigger({"queue": "q", "pool": "pool", "targetWaitSeconds": "5"})
SLICE_SECONDS, SLOTS = 5, 4


class World(NamedTuple):
    scaling: str
    """read, unread, paused or watched: what is known of the ScaledObject, and whether it acts."""
    most: int
    prefetch: int

    @property
    def is_fixed(self):
        return self.scaling in ("paused", "watched")


class Slice(NamedTuple):
    pods: int
    starting: int
    wanted: int
    waiting: int
    causes: dict
    fixes: str


class Watched(TargetWait):
    """The planner, with the real Causes and the real diagnosis beside it."""

    def __init__(self, world):
        super().__init__(TRIGGER.goal, clock_offset=NOW)
        self.world, self.causes, self.slices, self.plan = world, Causes(), [], None

    def look(self, fleet):
        metric = super().look(fleet)
        if self.plan and fleet.now % SLICE_SECONDS == 0:
            seen = self.snapshot_of(fleet)
            causes = self.causes.of(seen, ["q"]).get("q", {})
            missed = (RecentWaits(seen.now, MeasuredWait(9, 9, 9, 1, False), each) for each in causes)
            fixes = [
                each.fix for waits in missed for each in of_waits(replace(seen, recent_waits={"q": waits}))
            ]
            pods, waiting = fleet.ready_pods + fleet.starting_pods, fleet.queued + len(fleet.reserved)
            self.slices.append(
                Slice(pods, fleet.starting_pods, self.plan.replicas, waiting, causes, " ".join(fixes))
            )
        return metric

    def snapshot_of(self, fleet):
        now, world = NOW + fleet.now, self.world
        ready = [worker(concurrency=SLOTS, running=each.running) for each in fleet._ready]
        starting = [worker(state=State.STARTING, age=1) for _ in range(fleet.starting_pods)]
        known = ScaledObject("ns/it", "pool", most=world.most, is_paused=world.scaling == "paused")
        return snapshot(
            *ready,
            *starting,
            now=now,
            tasks=Tasks(queued=fleet.queued, reserved=len(fleet.reserved)),
            pools={"pool": Pool(queues=("q",))},
            plans={TRIGGER.plan_id: self.plan},
            registrations=[Registration(TRIGGER, WATCH if world.scaling == "watched" else known.name, now)],
            scaled_objects={known.name: known} if world.scaling in ("read", "paused") else {},
        )


def slices_of(world, seed, monkeypatch):
    """Eight minutes of stretches that are quiet, steady or a flood."""
    random, arrivals, policy, conclude = Random(seed), [], Watched(world), Planner.conclude
    for start in range(0, 480, 60):
        rate, seconds = random.choice([(0, 0), (1, 60), (2, 60), (20, 5)]) if start != 60 else (30, 5)
        times = sorted(start + random.uniform(0, seconds) for _ in range(rate * seconds))
        arrivals += [Arrival(at, random.uniform(1, 8)) for at in times]

    def noted(*arguments):
        policy.plan = conclude(*arguments)
        return policy.plan

    monkeypatch.setattr(Planner, "conclude", noted)
    least, most = (2, 2) if world.is_fixed else (seed % 2, world.most)
    behaviour = Behaviour(stabilization_seconds=30, min_replicas=least, max_replicas=most)
    replay(arrivals, policy, Setup(PodShape(SLOTS, 30, world.prefetch), behaviour, least))
    return policy.slices


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("prefetch", [0, 4])
@pytest.mark.parametrize(
    ("scaling", "most", "must_show"),
    [
        ("read", 3, Cause.MAXIMUM),
        ("unread", 2, Cause.MAXIMUM),
        ("read", 100, Cause.STARTING),
        ("unread", 100, Cause.STARTING),
        ("paused", 100, Cause.PAUSED),
        ("watched", 100, Cause.NOT_SCALED),
    ],
)
def test_every_cause_held_and_no_fix_is_in_place(scaling, most, must_show, prefetch, seed, monkeypatch):
    slices = slices_of(world := World(scaling, most, prefetch), seed, monkeypatch)

    for place, each in enumerate(slices):
        is_coming = any(later.starting or later.pods > each.pods for later in slices[place : place + 5])
        held = {
            Cause.MAXIMUM: each.pods == most and each.wanted > most,
            Cause.PAUSED: scaling == "paused",
            Cause.NOT_SCALED: scaling == "watched",
            Cause.STARTING: is_coming,
            Cause.PREFETCH: prefetch > 0,
            Cause.TOO_FEW: each.wanted <= 1.1 * each.pods,
        }
        assert [cause for cause in each.causes if not held.get(cause)] == [], (place, each)
        assert "in the mode TargetWait" not in each.fixes and "overrides" not in each.fixes
        assert "add a ScaledObject" not in each.fixes or world.scaling == "watched"
    assert must_show in {cause for each in slices for cause in each.causes}
    assert sum(sum(each.causes.values()) for each in slices) <= sum(each.waiting for each in slices)


def test_a_queue_that_its_triggers_workers_do_not_consume_is_not_waiting_for_pods():
    trigger = parse_trigger({"queue": "q,other", "pool": "pool", "targetWaitSeconds": "5"})
    asked = [Registration(trigger, "shop/worker", NOW)]
    state = snapshot(worker(heard=True, queues=("other",)), tasks=Tasks(queued=48), registrations=asked)
    state = replace(state, queues={**state.queues, "other": Queue(Tasks(), known=True)})
    assert Causes().of(state, ["q"]) == {"q": {Cause.UNSERVED: 48}}


@pytest.mark.parametrize(("consumed", "cause"), [("other", Cause.UNSERVED), ("q", Cause.TOO_FEW)])
def test_a_queue_with_no_trigger_has_too_few_pods_only_if_some_worker_consumes_it(consumed, cause):
    state = snapshot(worker(heard=True, queues=(consumed,)), tasks=Tasks(queued=48))
    assert Causes().of(state, ["q"]) == {"q": {cause: 48}}
