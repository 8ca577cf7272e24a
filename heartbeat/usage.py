"""The memory and CPU that a worker and its tasks use, and that its container is given."""

from typing import Annotated

from msgspec import Meta, json

from heartbeat.readings import Count, Record, Seconds, Total


class Resources(Record, frozen=True):
    """The requests and limits of the workers' container. One that is not set, or not known, is None."""

    memory_request_bytes: Total | None = None
    memory_limit_bytes: Total | None = None
    cpu_request_millicores: Total | None = None
    cpu_limit_millicores: Total | None = None


class Strain(Record, frozen=True):
    """How hard a worker presses on its container, which only its tap can see."""

    peak_memory_bytes: Total = 0
    """The most memory in the last minute, with the peaks of its tasks, however brief."""
    main_process_bytes: Total = 0
    """The resident size of its main process, which is about that of a new child."""
    starved_millicores: Total = 0
    """The CPU that its processes were ready to use, and waited for."""
    throttled_percent: Total = 0
    """Of the scheduler's periods in which it ran, those in which it reached its CPU limit."""


UsageRow = tuple[str, str, Count, Seconds, Total | None, Annotated[int, Meta(gt=-(2**53), lt=2**53)]]
"""A queue and a task name; how many runs were measured; their CPU seconds; the most bytes that one of them
added to its process, if that can be told; and the bytes that they all left behind."""

USAGE_ROWS = json.Decoder(list[UsageRow])
