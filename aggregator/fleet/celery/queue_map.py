"""Queues and slots by node name, for workers that have no sidecar and do not say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from heartbeat.readings import MAX_COUNT, MAX_NAME_LENGTH, Reading, Source, reading_from
from heartbeat.settings import split_names, unquote

MAX_ENTRIES = 1000
"""Each new worker is compared with every entry."""


@dataclass(frozen=True, slots=True)
class QueueMapEntry:
    """The queues and slots of the workers that have this text in their node names."""

    part_of_name: str
    queues: tuple[str, ...]
    concurrency: int


def parse_queue_map(text: Any) -> Any:
    """Read --queue-map, which is like "id:q1,q2:concurrency;id2:q3"."""
    if not isinstance(text, str):
        return text
    items = [item for item in map(unquote, text.split(";")) if item]
    if len(items) > MAX_ENTRIES:
        raise ValueError(f"should have at most {MAX_ENTRIES} entries")
    return tuple(map(_parse_entry, items))


def _parse_entry(item: str) -> QueueMapEntry:
    part_of_name, names, concurrency, *excess = (*map(unquote, item.split(":")), "", "")
    queues, number = split_names(names), concurrency or "1"
    is_count = number.isascii() and number.isdecimal() and len(number) < 10 and int(number) <= MAX_COUNT
    if not (queues and is_count) or any(excess) or max(map(len, queues)) > MAX_NAME_LENGTH:
        raise ValueError(f"should be like id:queue,queue:concurrency;id:queue, and {item[:80]!r} is not")
    return QueueMapEntry(part_of_name, queues, int(number))


def mapped_reading(entries: Sequence[QueueMapEntry], node: str) -> Reading | None:
    """What the first entry that matches says about a worker."""
    entry = next((each for each in entries if each.part_of_name in node), None)
    return (
        reading_from(Source.SETTINGS, queues=entry.queues, concurrency=entry.concurrency) if entry else None
    )
