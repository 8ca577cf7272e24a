"""The tasks that a worker has started and ended, as its tap sums them up every two seconds.

A batch travels as JSON text within the heartbeat. Heartbeats overlap, so the aggregator parses only the
batches whose numbers it has not seen. All times are durations on the pod's own clock.
"""

from typing import Annotated

from msgspec import Meta, json

from heartbeat.histogram import MAX_BUCKET
from heartbeat.readings import Count, Seconds

OTHER = "other"
"""The name under which tasks go, once there are too many names."""
MAX_ID_LENGTH = 64
"""Enough of a task's id to tell it from others."""


Start = tuple[Seconds, Seconds, str, bool]
"""How long before the batch's end a task started, how long the worker had held it while it was due, its
`task_key` (empty if it fell due in the worker), and whether it had been delivered before."""

Row = tuple[
    str,
    str,
    Count,
    list[Start],
    dict[str, Count],
    Seconds,
    dict[Annotated[int, Meta(ge=0, le=MAX_BUCKET)], Count],
]
"""A queue and a task name; how many started, and a sample of those; how many ended with each outcome; and the
sum and the histogram of their durations. A sum with no histogram is the slot time of cut-off tasks."""

ROWS = json.Decoder(list[Row])

Batch = tuple[int, Seconds, str]
"""A number that rises with each of the pod's batches, how long ago it was sealed, and its rows as JSON."""


def task_key(task_id: str, retries: int) -> str:
    """What the broker, the tap and task events all know one sending of a task by. A retry keeps its id."""
    return f"{task_id[:MAX_ID_LENGTH]}/{retries}" if task_id and retries else task_id[:MAX_ID_LENGTH]
