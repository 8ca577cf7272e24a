"""`headroom trace`: a queue's history, as a CSV file for `headroom simulate`."""

import csv
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from random import Random

from pydantic import Field, TypeAdapter

from aggregator.model.history import KEEP_SECONDS
from aggregator.queues.periods import Period, sum_of
from headroom.api import AggregatorUrl, fetch
from headroom.flags import read_settings
from headroom.logs import printable
from headroom.simulation.drawn_trace import draw_tasks, mean_task_seconds, replayable
from headroom.simulation.trace import COLUMNS
from heartbeat.errors import HeadroomError, UsageError

_QUEUES_NAMED = 10
"""The most queues to name in a message that lists those to choose from."""
_LEAST_GAP_SECONDS = 60
"""The shortest gap in the history that gets a note. A restart of every replica leaves a shorter one."""


class TraceSettings(AggregatorUrl):
    """The flags of `headroom trace`."""

    queue: str | None = Field(None, description="the queue to export (default: the only one)")
    hours: float = Field(168, gt=0, le=KEEP_SECONDS // 3600, description="how far back to look")


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Write the CSV to standard output, and what is exact in it to standard error."""
    settings = read_settings(TraceSettings, parser, arguments)
    queue = _chosen(settings.queue, fetch(settings, "history", key="queues")["queues"])
    answer = fetch(settings, "history", queue=queue, hours=settings.hours)
    asked = TypeAdapter(list[Period]).validate_python(answer["history"])
    periods = replayable(asked)
    if not round(sum(sum_of(periods).arrivals.values())):
        raise HeadroomError(f"no task came to {queue!r} in the last {settings.hours:g} hours: raise --hours")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # So that `| head` ends it quietly.
    print(",".join(COLUMNS))
    csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(
        (round(at, 3), seconds and round(seconds, 3), _as_text(name))
        for at, seconds, name in draw_tasks(periods, Random(0))
    )
    for note in _notes(periods, is_cut=len(periods) < len(asked)):
        print(f"headroom: {note}", file=sys.stderr)
    return 0


def _chosen(queue: str | None, queues: Sequence[str]) -> str:
    if not queues:
        raise HeadroomError("there is no history yet: it begins when a worker or a trigger is seen")
    if queue in queues or (queue is None and len(queues) == 1):
        return queue or queues[0]
    problem = "there are several queues" if queue is None else f"the queue {queue!r} has no history"
    some = ", ".join(map(repr, queues[:_QUEUES_NAMED])) + ", ..." * (len(queues) > _QUEUES_NAMED)
    raise UsageError(f"{problem}: set --queue to one of {some}")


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
