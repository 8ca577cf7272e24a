"""`headroom trace`: the history of a queue or a pool, as a CSV file for `headroom simulate`."""

import csv
import heapq
import shlex
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from itertools import chain
from random import Random
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from aggregator.model.history import KEEP_SECONDS
from aggregator.queues.periods import Period, sum_of
from aggregator.simulation.drawn_trace import draw_tasks, mean_task_seconds, replayable
from headroom.api import AggregatorUrl, fetch
from headroom.flags import JOINED, read_settings
from headroom.logs import printable
from headroom.simulation.trace import COLUMNS
from heartbeat.errors import HeadroomError, UsageError
from heartbeat.settings import split_names

_PERIODS = TypeAdapter(list[Period])
_QUEUES_NAMED = 10
"""The most queues to name in a message that lists those to choose from."""
_LEAST_GAP_SECONDS = 60
"""The shortest gap in the history that gets a note. A restart of every replica leaves a shorter one."""
_NO_TARGET = "86400"
"""The longest target that `simulate` takes, for a queue that has none."""
_Targets = dict[str, float | None]


class TraceSettings(AggregatorUrl):
    """The flags of `headroom trace`."""

    queue: Annotated[str | None, JOINED] = Field(
        None, description="the queues to export, with commas (default: the only one)"
    )
    pool: str | None = Field(None, description="export all the queues of this pool (default: the only one)")
    hours: float = Field(
        168, gt=0, le=KEEP_SECONDS // 3600, description="how many hours back to export, up to 720"
    )


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Write the CSV to standard output, and what is exact in it to standard error."""
    settings = read_settings(TraceSettings, parser, arguments)
    targets, pool = _chosen(settings, fetch(settings, "history", key="queues")["queues"])
    answers = {name: fetch(settings, "history", queue=name, hours=settings.hours) for name in targets}
    asked = {name: _PERIODS.validate_python(each["history"]) for name, each in answers.items()}
    kept = set(map(id, replayable(sorted(chain(*asked.values()), key=lambda period: period.start))))
    histories = {name: [each for each in periods if id(each) in kept] for name, periods in asked.items()}
    if not (
        filled := {
            name: each for name, each in histories.items() if round(sum(sum_of(each).arrivals.values()))
        }
    ):
        names = ", ".join(map(repr, targets))
        raise HeadroomError(f"no task came to {names} in the last {settings.hours:g} hours: raise --hours")
    is_pool = bool(settings.pool) or len(targets) > 1
    columns, random = COLUMNS[: None if is_pool else -1], Random(0)
    rows = heapq.merge(
        *(draw_tasks(each, random, name) for name, each in filled.items()), key=lambda row: row.at
    )
    print(",".join(columns))
    csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(
        (round(at, 3), seconds and round(seconds, 3), _as_text(name), _as_text(queue))[: len(columns)]
        for at, seconds, name, queue in rows
    )
    for name, periods in filled.items():
        for note in _notes(periods, is_cut=len(periods) < len(asked[name])):
            print(f"headroom: {f'{printable(name)}: ' * is_pool}{note}", file=sys.stderr)
    if pool and (flags := _replay_flags(pool, {name: targets[name] for name in filled})):
        print(printable(f"headroom: to replay this pool, add {shlex.join(flags)}"), file=sys.stderr)
    return 0


def _chosen(settings: TraceSettings, queues: Sequence[str]) -> tuple[_Targets, dict[str, Any] | None]:
    """The queues to export. If they are a pool's, each has its target, and the pool comes too."""
    if settings.queue and settings.pool is not None:
        raise UsageError("give --queue or --pool, not both")
    if not queues:
        raise HeadroomError("there is no history yet: it begins when a worker or a trigger is seen")
    text = settings.queue or ""
    asked: Sequence[str] = [text] if text in queues else split_names(text)
    if unknown := [each for each in asked if each not in queues]:
        raise UsageError(f"the queue {unknown[0]!r} has no history: set --queue to one of {_some(queues)}")
    if asked or (settings.pool is None and len(queues) == 1):
        return dict.fromkeys(asked or queues), None
    state = fetch(settings, "queues", key="pools")
    pools = {each["name"]: each for each in state["pools"] if each["queues"]}
    names = [name for name in pools if settings.pool in (None, name, name.rpartition("/")[2])]
    names = [settings.pool] if settings.pool in pools and settings.pool else names
    if len(names) != 1:
        problem = (
            "there are several queues"
            if settings.pool is None
            else f"{settings.pool!r} is not one known pool"
        )
        choices = f"--queue to one of {_some(queues)}" + f", or --pool to one of {_some(list(pools))}" * bool(
            pools
        )
        raise UsageError(f"{problem}: set {choices}")
    targets = {each["name"]: each["target_wait_seconds"] for each in state["queues"]}
    return {name: targets.get(name) for name in pools[names[0]]["queues"]}, pools[names[0]]


def _replay_flags(pool: dict[str, Any], targets: _Targets) -> list[str]:
    """The flags with which `simulate` has a pool's targets and its pods, as far as those are known."""
    given = ",".join(f"{name}={seconds:g}" for name, seconds in targets.items() if seconds)
    order = [(name, weight) for name, weight in pool["queue_order"] or () if name in targets]
    is_weighted = any(weight for _, weight in order)
    flags = {
        "--queue-targets": given,
        "--target-wait": _NO_TARGET if given and not all(targets.values()) else "",
        "--queue-weights": ",".join(f"{name}={weight}" for name, weight in order if is_weighted and weight),
        "--queue-priority": ",".join(name for name, _ in order if not is_weighted),
        "--slots-per-pod": str(pool["slots_per_pod"] or ""),
        "--prefetch-multiplier": "0" if pool["prefetches"] is False else "",
    }
    return [word for flag, value in flags.items() if value for word in (flag, value)]


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_QUEUES_NAMED])) + ", ..." * (len(names) > _QUEUES_NAMED)


def _as_text(name: str) -> str:
    """A name that a spreadsheet will not take for a formula or a number."""
    return printable(name if name[:1].isalpha() or not name else f"'{name}")


def _notes(periods: Sequence[Period], *, is_cut: bool) -> Iterator[str]:
    whole, steps = sum_of(periods), sorted({each.step_seconds for each in periods})
    span = whole.until - whole.start
    if is_cut:
        yield f"only the last {span / 3600:.1f} hours are exported, since `simulate` reads no more"
    counted = "estimated from the broker" if whole.estimated or whole.unmeasured else "exact"
    yield (
        f"the count of {sum(whole.arrivals.values()):,.0f} tasks is {counted}; they were counted in steps of "
        f"{' or '.join(map(str, steps))} s, and their times within a step are drawn at random"
    )
    if whole.durations:
        yield "durations are drawn from histograms, and given to the commonest names by their mean durations"
    elif mean := mean_task_seconds(whole):
        yield f"with no tap or task events, durations are drawn around {mean:.3g} s, from the busy slots"
    else:
        yield "no task was seen running, so there are no durations: give `simulate` --task-seconds"
    if (gap := span - whole.seconds) > _LEAST_GAP_SECONDS + periods[0].until - periods[0].start:
        yield f"{gap / 60:,.0f} minutes were not observed, and have no tasks"
