"""Advice on a pod's slots: more for tasks that mostly wait, and fewer where CPU or memory is short."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from aggregator.advice.evidence import Evidence
from aggregator.advice.item import LEAST_GAIN, Advice, Outcome, duration, effect_of, round_up, size
from aggregator.advice.memory import fits, largest_task, needed_bytes
from aggregator.advice.replays import Replays, Variant
from aggregator.model.usage import PoolUsage
from heartbeat.kinds import KINDS

_LEAST_SAVED_SECONDS = 0.05
"""A task that is done less than this much sooner is no reason for a change."""
_CPU_USE = 0.7
"""The share of a pod's CPU that its tasks may take when every slot is busy."""
_STARVED = 0.3
"""Tasks fight for CPU if they spend this share of their time waiting for it."""


def concurrency(evidence: Evidence, replays: Replays) -> Iterator[Advice]:
    """Advice on the number of slots, if another would gain enough."""
    settings, usage = evidence.settings, evidence.whole.usage
    if not usage or settings.slot_traits.most == 1 or settings.workers > 1:
        return
    busy = sum(each.seconds for each in evidence.names.values()) or evidence.whole.busy_seconds
    # Tasks were counted for all of the time, and pods were measured for some of it.
    busy *= min(1, usage.pod_seconds / (evidence.whole.pod_seconds or 1))
    if not fits(evidence, settings.slots):
        yield from _fewer_for_memory(evidence, replays)
    elif settings.slot_traits.are_processes and usage.starved_seconds > _STARVED * busy > 0:
        yield from _fewer_for_cpu(evidence, replays, usage, busy)
    elif busy and not (evidence.scaling.is_saturated or evidence.oom_kills):
        yield from _more(evidence, replays, usage.cpu_seconds / busy)


def _more(evidence: Evidence, replays: Replays, cpu_share: float) -> Iterator[Advice]:
    settings, terms = evidence.settings, KINDS[evidence.kind]
    given = settings.cpu_request_millicores or settings.cpu_limit_millicores
    cores = min((given or 1000) / 1000, math.inf if settings.slot_traits.are_processes else 1)
    most = min(_CPU_USE * cores / max(cpu_share, 1e-6), settings.slot_traits.most)
    room = settings.memory_limit_bytes or settings.memory_request_bytes or math.inf
    doubled = (round_up(settings.slots * 2**step) for step in range(1, 9))
    sizes = [
        each
        for each in doubled
        if each <= most and fits(evidence, each) and needed_bytes(evidence, each) <= room
    ]
    tried = [(each, replays.outcome(_with_slots(evidence, replays, each))) for each in sizes]
    best = max((replays.gain(after).share for _, after in tried), default=0)
    # The fewest slots that leave nothing worth another change.
    for slots, after in tried:
        if (gain := replays.gain(after)).is_worth_it and 1 - best >= (1 - LEAST_GAIN) * (1 - gain.share):
            facts = [
                f"a running {terms.task} uses {cpu_share:.0%} of a core, and waits for the rest of its time",
                f"{slots} would use {slots * cpu_share:.2g} of the pod's {cores:g} cores"
                + " (assumed, as it has no request)" * (not given)
                + f", and about {size(needed_bytes(evidence, slots))}",
                f"each {terms.slot} may hold its own connections to databases and other services: "
                "see that they, and any connection pool, have room",
            ]
            yield _advice(evidence, replays, slots, facts, after, gain)
            return


def _fewer_for_cpu(evidence: Evidence, replays: Replays, usage: PoolUsage, busy: float) -> Iterator[Advice]:
    settings, starved = evidence.settings, min(0.95, usage.starved_seconds / busy)
    cores = usage.most_millicores / 1000
    cpu_share = min(1, usage.cpu_seconds / (busy * (1 - starved)))
    if not cpu_share or (slots := max(1, round(cores / cpu_share))) >= settings.slots:
        return
    # With a core to itself a task is quicker, but a pod does no more than its cores allow.
    speed = (1 - starved) * max(1, slots * cpu_share / cores)
    quicker = [each._replace(seconds=each.seconds * speed) for each in replays.present.tasks]
    after = replays.outcome(replays.present._replace(tasks=quicker, slots=slots))
    before = replays.before
    saved = before.mean_finish_seconds - after.mean_finish_seconds
    if saved >= _LEAST_SAVED_SECONDS and (gain := round(saved / before.mean_finish_seconds, 2)) >= LEAST_GAIN:
        facts = [
            f"its tasks spend {starved:.0%} of their time waiting for a core, "
            f"and a pod has had {cores:.2g} cores at most"
        ]
        facts += [
            f"its CPU limit throttled it {usage.throttled_seconds / usage.pod_seconds:.0%} of the time"
        ] * bool(usage.throttled_seconds)
        then, now = (duration(each.mean_finish_seconds) for each in (after, before))
        sooner = f"a task is done {then} after it is sent, in place of {now}; "
        yield _advice(evidence, replays, slots, facts, after, (gain, "time to finish"), sooner)


def _fewer_for_memory(evidence: Evidence, replays: Replays) -> Iterator[Advice]:
    settings = evidence.settings
    if slots := next((each for each in range(min(settings.slots, 1024), 0, -1) if fits(evidence, each)), 0):
        facts = [
            largest_task(evidence),
            f"{settings.slots} at once may take {size(needed_bytes(evidence, settings.slots))}, "
            f"under a limit of {size(settings.memory_limit_bytes or 0)}",
        ]
        after = replays.outcome(_with_slots(evidence, replays, slots))
        yield _advice(
            evidence, replays, slots, facts, after, (1, "OOM kills"), "they fit, with no higher limit; "
        )


def _with_slots(evidence: Evidence, replays: Replays, slots: int) -> Variant:
    """The pool with other slots for each pod. A fixed pool that meets its target keeps its total of slots."""
    present = replays.present._replace(slots=slots)
    if evidence.scaling.goal or (replays.misses_target and slots > evidence.settings.slots):
        return present
    pods = math.ceil(present.most_pods * evidence.settings.slots / slots)
    return present._replace(least_pods=pods, most_pods=pods)


def _advice(
    evidence: Evidence,
    replays: Replays,
    slots: int,
    facts: Sequence[str],
    after: Outcome,
    gain: tuple[float, Literal["pod-hours", "wait", "time to finish", "OOM kills"]],
    first_effect: str = "",
) -> Advice:
    before, was = replays.before, evidence.settings.slots
    lines = ["# On the worker's command line:", f"--concurrency {slots}"]
    if not evidence.scaling.goal and after.peak_pods != before.peak_pods:
        lines += ["# In its workload:", f"replicas: {after.peak_pods}"]
    summary = f"{'raise' if slots > was else 'lower'} its concurrency from {was} to {slots}"
    effect = first_effect + effect_of(before, after)
    return Advice(
        "concurrency",
        evidence.pool,
        summary,
        facts,
        lines,
        effect,
        *gain,
        {"concurrency": slots},
        before,
        after,
    )
