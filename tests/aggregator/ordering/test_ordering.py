"""The order, the durations, the ranker's trial and the reported gain."""

import asyncio
import json
from random import Random
from statistics import fmean
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator.fleet.celery.task_events import TaskEvents
from aggregator.ordering.durations import MAX_NAMES, TypicalDurations
from aggregator.ordering.fairness import arrange
from aggregator.ordering.gain import Stay, estimate_gain
from aggregator.ordering.learner import Learner
from aggregator.ordering.modes import parse_modes
from aggregator.ordering.predictor import HISTORY, Completion, Predictor
from aggregator.ordering.ranker import train
from aggregator.ordering.seeds import read_seeds
from headroom.simulation.jobs import Job, by_name, draw
from heartbeat.readings import Tally, Task
from tests.support.ordered_queue import OrderedQueue, Policy, at_load, by_payload
from tests.support.records import NOW, Edge, worker


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 4))), st.integers(-1, 9))
def test_nothing_overtakes_an_overdue_task_or_an_equal_one(pairs, overdue_until):
    tasks = [
        SimpleNamespace(was=was, seen_at=at, expected_seconds=cost) for was, (at, cost) in enumerate(pairs)
    ]
    arranged = arrange(tasks, overdue_until=overdue_until)
    assert sorted(each.was for each in arranged) == list(range(len(tasks)))
    for place, task in enumerate(arranged):
        for overtaker in (each for each in arranged[:place] if each.was > task.was):
            assert task.seen_at > overdue_until
            assert overtaker.expected_seconds < task.expected_seconds
    if overdue_until < 0:
        assert [each.expected_seconds for each in arranged] == sorted(cost for _, cost in pairs)


def test_a_duration_is_the_mean_of_the_last_100_and_a_seed_stands_until_the_first():
    durations = TypicalDurations({"a": 7, "b": 1, "c": 100})
    assert (durations.of("a").mean, durations.of("unknown").mean) == (7, 7)
    durations.add("a", 1000, *[2] * 50, *[4] * 50)
    assert (durations.of("a"), durations.of("unknown").mean) == ((3, 1), 3)


def test_names_and_history_are_bounded():
    predictor = Predictor({})
    for number in range(HISTORY + 1):
        predictor.learn(Completion("", str(number), 0, 0, 1, 0))
    assert (len(predictor.history), len(predictor.durations.recent)) == (HISTORY, MAX_NAMES)


def teach(predictor, jobs):
    for job in jobs:
        predictor.learn(Completion("", job.name, job.payload_bytes, 0, job.seconds, 0))
    assert predictor.wants_training
    predictor.ranker = train(predictor.begin_training())
    assert not predictor.wants_training


def test_the_ranker_is_used_only_while_it_wins_on_unseen_completions():
    predictor, random = Predictor({}), Random(0)
    small, large = Job("index", 0, 50), Job("index", 0, 3000)
    teach(predictor, draw(by_payload, random, 800))
    first, second = predictor.expect([small, large], 0)
    assert (predictor.uses_ranker, 5 * first < second) == (True, True)

    teach(predictor, draw(by_name, random, 800))
    first, second = predictor.expect([small, large], 0)
    assert (predictor.uses_ranker, first) == (False, second)


def served(policy, seed, *, load=None, workload=by_name, **options):
    random = Random(seed)
    lessons, jobs = draw(workload, random, 800), draw(workload, random, 500 if load else 200)
    return OrderedQueue(policy, lessons, **options).serve(at_load(jobs, random, load) if load else jobs)


def mean(stays):
    return fmean(stay.completion_seconds for stay in stays)


def test_each_policy_does_better_than_the_last_where_the_payload_tells():
    means = [mean(served(policy, 0, workload=by_payload)) for policy in Policy]
    assert means == sorted(set(means), reverse=True)


def test_a_shorter_patience_trades_the_mean_for_the_worst_case():
    strict, lax = (served(Policy.MEAN, 1, load=0.95, overtake_seconds=each) for each in (10, 1e6))
    assert mean(lax) < mean(strict)
    assert max(each.completion_seconds for each in strict) < max(each.completion_seconds for each in lax)


@pytest.mark.parametrize("load", [None, 0.9])
@pytest.mark.parametrize("policy", [Policy.FIFO, Policy.MEAN])
def test_the_reported_gain_is_near_the_truth_in_shadow_and_when_active(policy, load):
    stays = {each: served(each, 2, load=load) for each in (Policy.FIFO, Policy.MEAN)}
    visits = [
        Stay(
            "q",
            each.job.name,
            each.number,
            place,
            each.seen_at,
            each.left_at,
            each.expected_seconds,
            each.job.seconds,
        )
        for place, each in enumerate(stays[policy])
    ]
    gain = estimate_gain(visits, overtake_seconds=60)
    assert gain.mean_gain == pytest.approx(1 - mean(stays[Policy.MEAN]) / mean(stays[Policy.FIFO]), abs=0.01)
    fifo, ordered = (
        sorted(each.completion_seconds for each in run)[-len(run) // 100 - 1] for run in stays.values()
    )
    assert gain.p99_cost == pytest.approx(ordered / fifo - 1, abs=0.05)
    assert 0.3 < gain.prediction_error < 0.6


def test_a_completion_is_learned_once_from_overlapping_heartbeats_and_from_both_sources():
    runs = [
        Task("t", "q", outcome, 1, 2.0, f"id{n}") for n, outcome in enumerate(["succeeded", "failed"] * 2)
    ]
    edge = Edge().hear("untapped")

    class Stream:
        async def listen(self, *, on_start, on_event):
            for node in ("w", "untapped"):
                common = {"uuid": node, "hostname": node, "timestamp": 5}
                received, ended = (
                    {"type": "task-received", "name": "t"},
                    {"type": "task-succeeded", "runtime": 3},
                )
                on_event(
                    json.dumps([common | received, "junk", common | ended | {"runtime": -1}, common | ended])
                )
            events.pass_on(fleet, {}, NOW)

    replica = SimpleNamespace(
        clock=SimpleNamespace(now=lambda: NOW), store=SimpleNamespace(malformed=edge.malformed)
    )
    events = TaskEvents(replica, Stream(), edge.roster)
    with edge.roster.activity.reading() as successes:
        learner = Learner(Predictor({}), None, successes)
        for count, learned in (2, "id0"), (4, "id2"):
            ended = {
                "tallies": {"q": Tally(outcomes={"any": count})},
                "finished": tuple(reversed(runs[:count])),
            }
            fleet = edge.beat(worker(node="w", pod={"name": "w"}, **ended).pod()).fleet()
            assert [each.task_id for each in learner.completions({"q"})] == [learned]
        events.pass_on(fleet, {}, NOW)
        asyncio.run(events.listen())
        assert learner.completions({"q"}) == [Completion("untapped", "t", None, 0, 3, NOW)]
    assert edge.malformed.counts == {"event": 4}


def test_modes_as_people_type_them():
    assert parse_modes(" a = Active, \"b=c\"='SHADOW',,a=active") == (("a", "active"), ("b=c", "shadow"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_seeds_as_people_save_them(tmp_path, encoding):
    (path := tmp_path / "seeds").write_bytes('{\r\n" é ": "0.5",\r\n"b": 2}\r\n'.encode(encoding))
    assert read_seeds(str(path)) == {"é": 0.5, "b": 2}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,1", "line 1 is not JSON"),
        ("[1]", "task names and seconds"),
        ("[" * 100_000, "task names and seconds"),
        ('{"a": NaN}', "'a' a number of seconds"),
        ('{"a": 1, "a": 2}', "two durations"),
        (" " * 2**21, "at most 1 MiB"),
        (json.dumps(dict.fromkeys(range(MAX_NAMES + 1), 1)), "at most 2000"),
    ],
    ids=range(7),
)
def test_a_wrong_seed_file_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "seeds").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_seeds(str(path))
