"""Advice on a pool's wait target, and on its minimum and maximum of pods."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from aggregator.advice.evidence import Evidence
from aggregator.advice.item import (
    LEAST_GAIN,
    Advice,
    Outcome,
    duration,
    effect_of,
    round_target,
    round_up,
    target_lines,
)
from aggregator.advice.replays import Gain, Replays, Variant
from aggregator.planner.inputs import HPA_SYNC_SECONDS, counted
from aggregator.simulation.autoscaler import Behaviour

_FREE = 1.03
"""A tighter target is advised only if it takes no more than this many times the pod-hours."""
_TIGHTER = 4
"""How much tighter each target is that is tried."""


class _Option(NamedTuple):
    summary: str
    why: str
    lines: Sequence[str]
    settings: Mapping[str, object]
    after: Outcome
    gain: Gain


def target(evidence: Evidence, replays: Replays) -> Iterator[Advice]:
    """Advice on the target and the bounds of a pool that is scaled to a target."""
    if not (evidence.scaling.goal and evidence.scaling.has_target):
        return
    changes = (
        (_higher_maximum, _higher_minimum) if replays.misses_target else (_lower_minimum, _looser, _tighter)
    )
    options = (option for change in changes for option in change(evidence, replays))
    # The options after the first that gains enough are not replayed.
    if each := next((option for option in options if option.gain.is_worth_it), None):
        lines, effect = ["# In its ScaledObject:", *each.lines], effect_of(replays.before, each.after)
        yield Advice(
            "target",
            evidence.pool,
            each.summary,
            [each.why],
            lines,
            effect,
            *each.gain,
            each.settings,
            replays.before,
            each.after,
        )


def _higher_maximum(evidence: Evidence, replays: Replays) -> Iterator[_Option]:
    most = replays.present.most_pods
    if replays.before.peak_pods >= most and not evidence.scaling.is_saturated:
        after = replays.outcome(replays.present._replace(most_pods=max(4 * most, Behaviour().max_replicas)))
        if (pods := round_up(after.peak_pods)) > most:
            why = f"it misses its target while it is held at {counted(most, 'pod')}"
            yield _bound("raise its maximum", "max", pods, why, after, replays)


def _higher_minimum(evidence: Evidence, replays: Replays) -> Iterator[_Option]:
    """The fewest standing pods that meet the target."""
    present, pods = replays.present, replays.present.least_pods
    why = f"a pod takes {duration(evidence.start_seconds)} to start, which is too long for its bursts"
    while (pods := round_up(max(pods + 1, 1.4 * pods))) <= min(present.most_pods, replays.before.peak_pods):
        if (after := replays.outcome(present._replace(least_pods=pods))).share_of_target <= 1:
            yield _bound("raise its minimum", "min", pods, why, after, replays)
            return


def _lower_minimum(evidence: Evidence, replays: Replays) -> Iterator[_Option]:
    present, whole, pods = replays.present, evidence.whole, 1
    use = whole.busy_seconds / (whole.slot_seconds or 1)
    why = f"it has kept {counted(present.least_pods, 'pod')} or more, which were {use:.0%} busy"
    # A minimum may be there for a burst that the replay has left out, or has not done justice to.
    while pods < present.least_pods and evidence.replayed is evidence and not evidence.has_missed:
        yield _bound(
            "lower its minimum", "min", pods, why, replays.outcome(present._replace(least_pods=pods)), replays
        )
        pods *= 2


def _looser(evidence: Evidence, replays: Replays) -> Iterator[_Option]:
    """A target within which a new pod starts, or a slot comes free. One that is looser still saves little."""
    tasks, lead = replays.present.tasks, evidence.start_seconds + HPA_SYNC_SECONDS
    seconds = round_target(max(lead, sum(each.seconds for each in tasks) / len(tasks)))
    if 2 * min(replays.present.targets.values()) <= seconds:
        variant = replays.present._replace(
            targets={name: max(each, seconds) for name, each in replays.present.targets.items()}
        )
        why = f"a new pod takes up to {duration(lead)} to come, so a shorter target is kept by spare pods"
        after = replays.outcome(variant)
        yield _of_targets(
            f"loosen its target to {duration(seconds)}, if its tasks can wait that long",
            why,
            variant,
            after,
            replays.gain(after),
            replays=replays,
        )


def _tighter(_: Evidence, replays: Replays) -> Iterator[_Option]:
    """The tightest target that costs no more, where tasks now wait longer than that."""
    before, best, seconds = replays.before, None, replays.before.target_wait_seconds
    while len(set(replays.present.targets.values())) == 1 and seconds > (
        seconds := round_target(seconds / _TIGHTER)
    ):
        variant = replays.present._replace(targets=dict.fromkeys(replays.present.targets, seconds))
        after = replays.outcome(variant)
        if after.share_of_target > 1 or after.pod_hours_a_day > _FREE * before.pod_hours_a_day:
            break
        if before.p95_wait_seconds > (1 + LEAST_GAIN) * seconds:
            gain = Gain(round(1 - after.p95_wait_seconds / before.p95_wait_seconds, 2), "wait")
            why = "its tasks are left to wait, though starting them sooner would take hardly more pod-hours"
            best = _of_targets(
                f"tighten its target to {duration(seconds)}", why, variant, after, gain, replays=replays
            )
    yield from [best] if best else []


def _bound(what: str, end: str, pods: int, why: str, after: Outcome, replays: Replays) -> _Option:
    summary = f"{what} to {counted(pods, 'pod')}"
    return _Option(
        summary, why, [f"{end}ReplicaCount: {pods}"], {f"{end}_replicas": pods}, after, replays.gain(after)
    )


def _of_targets(
    summary: str, why: str, variant: Variant, after: Outcome, gain: Gain, *, replays: Replays
) -> _Option:
    settings = {"target_wait_seconds": min(variant.targets.values()), "queue_targets": variant.targets}
    return _Option(
        summary, why, target_lines(variant.targets, replays.present.targets), settings, after, gain
    )
