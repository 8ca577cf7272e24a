"""A shared worker with no tap that acks late: the broker's held tasks tell whose work it does."""

from collections import Counter, deque
from random import Random

import pytest

from aggregator.brokers.samples import QueueSample
from aggregator.brokers.sightings import Sighting
from aggregator.fleet.activity import Done
from aggregator.queues.records import QueueRecords, Sample
from headroom.simulation.workloads import Beat, Scenario, Stream
from heartbeat.readings import Ack
from tests.support.records import NOW, fleet_of, worker

QUEUES, SLOTS, SECONDS = ("mail", "reports"), 4, 400


def runs_of(arrivals):
    """Each task with its start, its end and its sighting, on slots that take the oldest task."""
    free, runs = [0.0] * SLOTS, []
    for each in arrivals:
        start = max(each.at, free.pop(free.index(min(free))))
        free.append(start + each.seconds)
        runs.append((each, start, free[-1], Sighting("", 0, start, 0)))
    return runs


def sample_of(runs, now, stranded):
    taken = [seen for _, start, end, seen in runs if now - 1 < start <= now < end]
    popped = sum(each.at <= now - 1 < start <= now for each, start, *_ in runs)
    held = stranded + sum(start <= now < end for _, start, end, _ in runs)
    return QueueSample(
        queued=sum(each.at <= now < start for each, start, *_ in runs),
        held={"task": held} if held else {},
        delivered=len(taken) + popped,
        taken=taken,
        released=[seen for _, start, end, seen in runs if start <= now - 1 < end <= now],
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("batch", "stranded"), [(0, 0), (20, 0), (0, 2)])
def test_each_queue_gets_its_own_starts_and_slot_time(seed, batch, stranded):
    sources = [
        Stream(2, task_seconds=0.2, queue="mail"),
        Stream(0.15, task_seconds=8, queue="reports"),
        Beat(200, batch, 1, 8, queue="reports"),
    ]
    runs = runs_of(sorted(Scenario(SECONDS - 60, sources).arrivals(Random(seed))))
    own = {name: [run for run in runs if run[0].queue == name] for name in QUEUES}
    records, started, busy = QueueRecords(), Counter(), Counter()
    for second in range(SECONDS):
        beat_at = second // 2 * 2
        running = sum(start <= beat_at < end for _, start, end, _ in runs)
        starts = sum(second - 2 < start <= second for _, start, *_ in runs) * (second == beat_at)
        about = {"queues": QUEUES, "running": running, "ack": Ack.LATE, "prefetch": SLOTS}
        fleet = fleet_of(worker(heard=True, **about), now=(now := NOW + second))
        samples = {name: sample_of(own[name], second, stranded * (name == "mail")) for name in QUEUES}
        done = Done({QUEUES: starts} if starts else {}, deque(), {})
        for name, queue in records.update(Sample(now, now, fleet, done, samples)).items():
            started[name] += queue.flow.started
            busy[name] += queue.running

    assert started == pytest.approx({name: len(own[name]) for name in QUEUES}, rel=0.15)
    work = {name: sum(each.seconds for each, *_ in own[name]) for name in QUEUES}
    assert busy == pytest.approx(work, abs=0.15 * sum(work.values()))
