"""Advice to move the slow task names to a queue and a pool of their own."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from aggregator.advice.evidence import Evidence
from aggregator.advice.item import Advice, Outcome, duration, effect_of, round_target, target_lines
from aggregator.advice.replays import Replays, Variant
from aggregator.planner.inputs import counted
from heartbeat.activity import OTHER
from heartbeat.kinds import KINDS

_LEAST_RUNS = 10
"""The runs of the slow names that it takes to know them."""
_LEAST_RATIO = 5
"""The slow names take at least this many times as long as the slowest of the rest."""
_PATIENCE = 3
"""Whoever waits for a slow task can wait this many times its length for it to start."""
_FULL = 0.85
"""The most that a pool of a fixed size is to be kept busy."""

Key = tuple[str, str]
"""A queue and a task name."""


def split(evidence: Evidence, replays: Replays) -> Iterator[Advice]:
    """Advice to split the pool, if that gains enough."""
    if not (slow := _slow_names(evidence)):
        return
    present, names = replays.present, evidence.names
    seconds, runs = (sum(getattr(names[key], figure) for key in slow) for figure in ("seconds", "started"))
    homes, slow_queues = _homes(evidence, slow), {queue for queue, _ in slow}
    lax = max(round_target(_PATIENCE * seconds / runs), *(present.targets[each] for each in slow_queues))
    # A queue that has only slow names keeps the target that its owner has given it.
    targets = {home: present.targets.get(home, lax) for home in homes.values()}
    moved = [
        each._replace(queue=homes[key]) for each in present.tasks if (key := (each.queue, each.name)) in homes
    ]
    kept = [each for each in present.tasks if (each.queue, each.name) not in homes]
    if not (moved and kept):
        return
    staying, leaving = _sized(
        present._replace(tasks=kept), present._replace(tasks=moved, targets=targets), evidence, replays
    )
    quick = replays.outcome(staying)
    (leaving, slower) = _with_room(leaving, evidence, replays)
    after = replace(quick, pod_hours_a_day=quick.pod_hours_a_day + slower.pod_hours_a_day)
    if not (gain := replays.gain(after)).is_worth_it or not _is_no_worse(slower, replays):
        return
    terms, listed = KINDS[evidence.kind], list(dict.fromkeys(name for _, name in slow))
    all_seconds, all_runs = (
        sum(getattr(each, figure) for each in names.values()) for figure in ("seconds", "started")
    )
    others_mean = (all_seconds - seconds) / (all_runs - runs)
    yield Advice(
        "split",
        evidence.pool,
        f"move {', '.join(listed)} to a pool of {'its' if len(listed) == 1 else 'their'} own",
        [
            f"{counted(runs, terms.task)} of {duration(seconds / runs)} each "
            f"took {seconds / all_seconds:.0%} of the {terms.slot} time",
            f"the other {all_runs - runs:,.0f} took {duration(others_mean)} each, "
            f"and share those {terms.slot}s",
        ],
        list(_lines(evidence, homes, staying, leaving)),
        f"{effect_of(replays.before, after)} for both pools; "
        f"the moved {terms.task}s have a p95 wait of {duration(slower.p95_wait_seconds)}",
        *gain,
        settings={
            "routes": {name: home for (_, name), home in homes.items()},
            "queue_targets": dict(leaving.targets),
            "min_replicas": [staying.least_pods, leaving.least_pods],
            "max_replicas": [staying.most_pods, leaving.most_pods],
        },
        before=replays.before,
        after=after,
    )


def _slow_names(evidence: Evidence) -> Sequence[Key]:
    """The names above the widest gap between two names' durations, if that gap is wide enough."""
    names = evidence.names
    means = sorted(
        (each.seconds / each.started, key) for key, each in names.items() if each.seconds and each.started
    )
    cuts = [
        (slower / quicker, [key for _, key in reversed(means[place:])])
        for place, ((quicker, _), (slower, _)) in enumerate(pairwise(means), 1)
    ]
    sound = [
        (ratio, keys)
        for ratio, keys in cuts
        if ratio >= _LEAST_RATIO
        and sum(names[key].started for key in keys) >= _LEAST_RUNS
        and all(name != OTHER for _, name in keys)
        and 2 * sum(names[key].started for key in keys) <= sum(each.started for each in names.values())
    ]
    return max(sound, default=(0, ()))[1]


def _homes(evidence: Evidence, slow: Sequence[Key]) -> dict[Key, str]:
    """The queue that each slow name is to be on: a new one, unless its own has no other names."""
    mixed = {queue for queue, name in evidence.names if (queue, name) not in slow}
    new = re.sub(r"[^\w.-]", "-", slow[0][0], flags=re.ASCII) + "-slow"
    while new in evidence.queues:
        new += "er"
    return {(queue, name): new if queue in mixed else queue for queue, name in slow}


def _sized(quick: Variant, slow: Variant, evidence: Evidence, replays: Replays) -> tuple[Variant, Variant]:
    """The two pools with their bounds. They share the pool's maximum, if that leaves each enough."""
    needs = [max(1, math.ceil(each.busy_pods(replays.seconds) / _FULL)) for each in (quick, slow)]
    spare = max(0, quick.most_pods - sum(needs))
    sizes = needs[0] + spare // 2, needs[1] + spare - spare // 2
    first, second = (
        each._replace(least_pods=min(1, each.least_pods) if evidence.scaling.goal else pods, most_pods=pods)
        for each, pods in zip((quick, slow), sizes, strict=True)
    )
    return first, second


def _with_room(slow: Variant, evidence: Evidence, replays: Replays) -> tuple[Variant, Outcome]:
    """The new pool and how it does.

    Bursts may need more pods than its mean load, up to the old maximum. If that is too few, a new queue gets
    the next of the usual targets, since its first was only a guess.
    """
    while not _is_no_worse(outcome := replays.outcome(slow), replays):
        if (pods := min(2 * slow.most_pods, replays.present.most_pods)) <= slow.most_pods:
            given = replays.present.targets
            laxer = {name: given.get(name, round_target(each + 1)) for name, each in slow.targets.items()}
            return (slow := slow._replace(targets=laxer)), replays.outcome(slow)
        slow = slow._replace(least_pods=slow.least_pods if evidence.scaling.goal else pods, most_pods=pods)
    return slow, outcome


def _is_no_worse(slow: Outcome, replays: Replays) -> bool:
    """Whether the moved tasks keep their target, or at least wait no longer than they did."""
    return slow.share_of_target <= 1 or slow.p95_wait_seconds <= replays.before.p95_wait_seconds


def _lines(evidence: Evidence, homes: Mapping[Key, str], quick: Variant, slow: Variant) -> Iterator[str]:
    terms = KINDS[evidence.kind]
    if routes := {name: home for (queue, name), home in homes.items() if home != queue}:
        yield "# In the app, beside any routes that it has:"
        yield from terms.routing(routes)
    weights = dict(evidence.order)
    ordered = list(dict.fromkeys([*weights, *sorted({*evidence.queues, *slow.targets})]))
    staying = [each for each in ordered if each not in slow.targets]
    for where, variant, queues in (
        ("this pool", quick, staying),
        ("a copy of its workload, as another pool", slow, [each for each in ordered if each in slow.targets]),
    ):
        yield f"# For {where}:"
        yield shlex.join(terms.queue_flags({each: weights.get(each, 0) for each in queues}))
        if not evidence.scaling.goal:
            yield f"replicas: {variant.most_pods}"
            continue
        yield from (f"minReplicaCount: {variant.least_pods}", f"maxReplicaCount: {variant.most_pods}")
        yield f"queue: {json.dumps(','.join(queues))}"
        yield from target_lines({each: variant.targets[each] for each in queues}, evidence.scaling.targets)
