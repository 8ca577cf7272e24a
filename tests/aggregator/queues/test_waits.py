"""The waits in a queue's record, against those of a queue that is played on supplied time."""

import heapq
import json
import math
from random import Random

import pytest

from aggregator.brokers.samples import QueueSample
from aggregator.brokers.sightings import Sightings
from aggregator.fleet.celery.queue_map import parse_queue_map
from aggregator.model.queue import Flow
from aggregator.queues.departures import Departures
from aggregator.queues.periods import Period
from aggregator.queues.records import QueueRecords, Sample
from heartbeat.histogram import percentiles
from heartbeat.readings import Source, Tally
from tests.support.records import NOW, Edge, report, seen_pod

SLOTS, SECONDS = 4, 150
WORKLOADS = {
    "light": lambda random: [random.uniform(20, 80) for _ in range(60)],
    "steady": lambda random: [20.5] * 24 + [random.uniform(20, 60) for _ in range(160)],
    "burst": lambda random: [20.5] * 100,
    "two bursts": lambda random: [20.5] * 40 + [random.uniform(50, 55) for _ in range(160)],
}


def play(arrivals, random):
    """When each task is sent, starts and ends, on slots that take the oldest first."""
    free, tasks = [0.0] * SLOTS, []
    for sent in sorted(NOW + each for each in arrivals):
        start = max(sent, heapq.heappop(free))
        heapq.heappush(free, end := start + random.uniform(0.5, 1.5))
        tasks.append((sent, start, end))
    return tasks


def tell(edge, tasks, now, *, is_tapped):
    """One heartbeat: a tap's, or else Celery's own."""
    started, running = sum(each[1] <= now for each in tasks), sum(each[1] <= now < each[2] for each in tasks)
    if not is_tapped:
        edge.hear("w", now, processed=started, active=running)
        return
    starts = [(now - at, 0, str(key), False) for key, (_, at, _) in enumerate(tasks) if now - 2 < at <= now]
    batch = int(now), 0, json.dumps([("q", "work", len(starts), starts, {}, 0, {})])
    tallies = {"q": Tally(running=running, started=started)}
    one = report(source=Source.TAP, node="w", running=running, tallies=tallies)
    edge.beat(seen_pod(one, name="pod", at=now, activity=(batch,)))


def look(tasks, now, sightings, *, shows_messages):
    """What the broker shows. A task that comes and goes between two looks is never seen."""
    queued = [str(key) for key, (sent, start, _) in enumerate(tasks) if sent <= now < start]
    if not shows_messages:
        return QueueSample(queued=len(queued), shows_messages=False, queued_since=-math.inf)
    came = [sightings.enter(key, key, now - 0.5) for key in queued if key not in sightings.by_key]
    gone = [each for key, each in sightings.by_key.items() if each.places and key not in queued]
    for each in gone:
        each.places = 0
    since = min((sightings.by_key[key].since for key in queued), default=math.inf)
    return QueueSample(
        len(queued), published=len(came), delivered=len(gone), dequeued=gone, queued_since=since
    )


def measured(tasks, *, is_tapped, shows_messages):
    edge, records, sightings = Edge(queue_map=parse_queue_map(f":q:{SLOTS}")), QueueRecords(), Sightings()
    slices = {}
    for now in range(int(NOW), int(NOW) + SECONDS):
        if now % 2 == 0:
            tell(edge, tasks, now, is_tapped=is_tapped)
        samples = {"q": look(tasks, now, sightings, shows_messages=shows_messages)}
        fleet = edge.fleet(now)
        records.update(
            Sample(now, now, fleet, edge.roster.activity.take(), samples, sightings=sightings.by_key)
        )
        slices |= {each["q"].start: each["q"] for each in records.sealed}
    whole = Period(0, 0, step_seconds=10**6)
    for each in slices.values():
        whole.add(each)
    return whole


@pytest.mark.parametrize("shows_messages", [True, False], ids=["shown", "hidden"])
@pytest.mark.parametrize("is_tapped", [True, False], ids=["tap", "no_tap"])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_each_task_is_counted_once_and_p50_and_p95_are_the_true_ones(workload, is_tapped, shows_messages):
    tasks = play(WORKLOADS[workload](random := Random(0)), random)
    waits, is_exact = sorted(start - sent for sent, start, _ in tasks), is_tapped and shows_messages

    whole = measured(tasks, is_tapped=is_tapped, shows_messages=shows_messages)

    truth = [waits[math.ceil(each * len(waits)) - 1] for each in (0.5, 0.95)]
    seconds, share = (1, 0.1) if is_exact else (3, 0.25)
    assert percentiles(whole.waits, [0.5, 0.95]) == pytest.approx(truth, abs=seconds, rel=share)
    assert [sum(whole.waits.values()), sum(whole.arrivals.values())] == pytest.approx([len(tasks)] * 2)
    assert whole.estimated == 0 if is_exact else whole.estimated > 0 or workload == "light"


@pytest.mark.parametrize(("counted_at", "tasks"), [(3, 8), (12, 8), (60, 16)])
def test_starts_that_a_new_worker_counts_late_are_not_taken_for_more_tasks_with_no_wait(counted_at, tasks):
    departures, sightings, starts = Departures(), Sightings(), []
    held = [sightings.enter(str(key), "", -20) for key in range(8)]
    for now in range(1, 70):
        sample = QueueSample(taken=held * (now == 1))
        began = departures.follow(sample, running_late=8, at=now, now=now)
        starts += departures.match(began, sample, Flow(8 * (now == counted_at), None, None, 4), at=now)
    assert sum(each.size for each in starts) == tasks
