"""A shared worker with no tap: what the broker shows tells whose work it does. On supplied time."""

from collections import Counter, deque
from heapq import heappop, heappush
from random import Random
from typing import NamedTuple

import pytest

from aggregator.brokers.samples import QueueSample
from aggregator.brokers.sightings import Sighting
from aggregator.fleet.activity import Done
from aggregator.queues.records import QueueRecords, Sample
from headroom.simulation.workloads import Beat, Scenario, Stream
from heartbeat.readings import Ack
from tests.support.records import NOW, fleet_of, worker

QUEUES, SLOTS, SECONDS = ("mail", "reports"), 4, 400


class Run(NamedTuple):
    queue: str
    sent: float
    taken: float
    start: float
    end: float
    acked: float
    sighting: Sighting


def runs_of(arrivals, prefetch, ack):
    """What becomes of each task, on a worker that takes the oldest."""
    free, room, runs = [0.0] * SLOTS, [0.0] * prefetch, []
    for each in arrivals:
        taken = max(each.at, heappop(room))
        start = max(taken, heappop(free))
        heappush(free, end := start + each.seconds)
        heappush(room, acked := end if ack is Ack.LATE else start)
        runs.append(Run(each.queue, each.at, taken, start, end, acked, Sighting("", 0, each.at, 0)))
    return runs


def sample_of(runs, now, stranded):
    taken = [each.sighting for each in runs if now - 1 < each.taken <= now < each.acked]
    held = stranded + sum(each.taken <= now < each.acked for each in runs)
    return QueueSample(
        queued=sum(each.sent <= now < each.taken for each in runs),
        held={"task": held} if held else {},
        delivered=len(taken) + sum(each.sent <= now - 1 < each.taken <= now for each in runs),
        taken=taken,
        released=[each.sighting for each in runs if each.taken <= now - 1 < each.acked <= now],
    )


def mail_and_reports(seed, batch, prefetch, ack):
    sources = [
        Stream(2, task_seconds=0.2, queue="mail"),
        Stream(0.15, task_seconds=8, queue="reports"),
        Beat(200, batch, 1, 8, queue="reports"),
    ]
    runs = runs_of(sorted(Scenario(SECONDS - 60, sources).arrivals(Random(seed))), prefetch, ack)
    return {name: [each for each in runs if each.queue == name] for name in QUEUES}


def watch(own, prefetch, ack, stranded=()):
    """The queues at each second, as the aggregator has them."""
    records, runs = QueueRecords(), [each for name in QUEUES for each in own[name]]
    for second in range(SECONDS):
        beat_at = second // 2 * 2
        running = sum(each.start <= beat_at < each.end for each in runs)
        starts = sum(second - 2 < each.start <= second for each in runs) * (second == beat_at)
        about = {"queues": QUEUES, "running": running, "ack": ack, "prefetch": prefetch}
        fleet = fleet_of(worker(heard=True, **about), now=(now := NOW + second))
        samples = {name: sample_of(own[name], second, dict(stranded).get(name, 0)) for name in QUEUES}
        done = Done({QUEUES: starts} if starts else {}, deque(), {})
        yield records.update(Sample(now, now, fleet, done, samples))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("batch", "stranded", "prefetch"),
    [(0, {}, 4), (30, {}, 4), (30, {}, 16), (0, {"mail": 2}, 4), (0, {"reports": 12, "mail": 4}, 4)],
)
def test_with_late_acks_each_queue_gets_its_own_starts_and_slot_time(seed, batch, stranded, prefetch):
    own = mail_and_reports(seed, batch, prefetch, Ack.LATE)
    started, busy, reserved = Counter(), Counter(), Counter()
    for queues in watch(own, prefetch, Ack.LATE, stranded):
        for name, queue in queues.items():
            started[name] += queue.flow.started
            busy[name] += queue.running
            reserved[name] += queue.tasks.reserved

    assert started == pytest.approx({name: len(own[name]) for name in QUEUES}, rel=0.15)
    work = {name: sum(each.end - each.start for each in own[name]) for name in QUEUES}
    assert busy == pytest.approx(work, abs=0.15 * sum(work.values()))
    if prefetch > SLOTS:
        assert reserved["mail"] == pytest.approx(
            sum(each.start - each.taken for each in own["mail"]), rel=0.15
        )


@pytest.mark.parametrize("seed", range(9))
def test_with_early_acks_a_backlog_shows_which_queue_holds_the_slots(seed):
    own = mail_and_reports(seed, 30, 16, Ack.EARLY)
    backed_up = [each for each in watch(own, 16, Ack.EARLY) if each["reports"].tasks.waiting > SLOTS]
    busy = {name: sum(each[name].running for each in backed_up) for name in QUEUES}
    assert busy["reports"] > 2 * busy["mail"]
