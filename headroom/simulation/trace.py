"""Reads a CSV file of arrivals."""

import csv
import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import TextIO

from aggregator.simulation.drawn_trace import MAX_DAYS, MAX_ROWS, MAX_TASK_SECONDS, Row
from heartbeat.errors import UsageError
from heartbeat.readings import DEFAULT_QUEUE
from heartbeat.settings import unquote

MAX_BYTES = 256 * 2**20
MAX_QUEUES = 500
_MAX_HEADER_CHARACTERS = 64 * 1024
_END = "\x1f"
"""A last line that is blank by itself, and shows up in a cell only if a quote has swallowed it."""
COLUMNS = ("timestamp", "duration", "task", "queue")


TIME_UNITS = {
    "nanoseconds": 1e-9,
    "microseconds": 1e-6,
    "milliseconds": 1e-3,
    "seconds": 1,
    "minutes": 60,
    "hours": 3600,
    "days": 86400,
}
_DAY_NUMBERS = 20_000, 80_000
"""A spreadsheet's numbers for the days from about 1955 to 2120."""
_UNIX_TIME = 1e8
"""Any later timestamp is a Unix time, whose size tells its unit."""
_SPARSE_SECONDS = 100
"""Whole numbers this far apart on average, for more than a day, may well be milliseconds."""


def read_trace(
    path: Path, unit: str | None = None, note: Callable[[str], object] = lambda _: None
) -> list[Row]:
    """A trace's rows, in order of arrival. Raises UsageError, naming the line and the cause.

    `unit` is that of the timestamps which are plain numbers. `note` is told of a column that may be misnamed.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB: replay a part of it")
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = sorted(_rows(file, unit, note), key=lambda row: row.at)
        if not rows:
            raise ValueError("it has no arrivals: give it one row for each task")
        if len({row.queue for row in rows}) > MAX_QUEUES:
            raise ValueError(f"it has more than {MAX_QUEUES} queues: give those that are alike one name")
        first, last = rows[0].at, rows[-1].at
        if not unit and _DAY_NUMBERS[0] < first < last < min(_DAY_NUMBERS[1], first + 366):
            raise ValueError(
                f"a timestamp such as {first:.10g} may be a spreadsheet's day number, or seconds: "
                "say which, with --time-unit days or --time-unit seconds"
            )
        if (days := (last - first) / 86400) > MAX_DAYS:
            raise ValueError(
                f"it spans {days:.0f} days, and the limit is {MAX_DAYS}: "
                "replay a part of it, or give its times' unit in --time-unit"
            )
    except UnicodeError:
        raise UsageError(f"{path}: it is not UTF-8 text: save it as CSV UTF-8") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}: check --trace") from None
    except (ValueError, csv.Error) as error:
        raise UsageError(f"{path}: {error}") from None
    return rows


def unit_doubt(rows: Sequence[Row]) -> str | None:
    """Why timestamps that have been read as seconds may be in another unit, if they may."""
    first, last = rows[0].at, rows[-1].at
    if 0 < first < last < 1:
        return (
            "the whole trace lasts under a second: if its timestamps are times of day, add --time-unit days"
        )
    is_sparse = last - first > max(86400, _SPARSE_SECONDS * len(rows))
    if is_sparse and last < _UNIX_TIME and all(row.at.is_integer() for row in rows):
        return f"read as seconds, the trace lasts {(last - first) / 86400:.1f} days: if not, add --time-unit"
    return None


def _rows(file: TextIO, unit: str | None, note: Callable[[str], object]) -> Iterator[Row]:
    skipped = 0
    while (header := file.readline(_MAX_HEADER_CHARACTERS)) and not re.search(r"\w", header):
        skipped += 1
    delimiter = max(",;\t", key=header.count)
    reader = csv.reader(chain([header], file, [_END]), delimiter=delimiter, skipinitialspace=True)
    names = [unquote(name).lower() for name in next(reader, [])]
    if names.count("timestamp") != 1 or any(names.count(column) > 1 for column in COLUMNS):
        raise ValueError(
            "its first row should name the column timestamp, once, and may name duration, task and queue"
        )
    for column in (each for each in COLUMNS if each not in names):
        if alike := next((name for name in names if column in name and "id" not in name), None):
            note(f"the column {alike[:40]!r} is not read: if it is each row's {column}, name it {column}")
    for count, cells in enumerate(cells for cells in reader if any(map(str.strip, cells))):
        if count == MAX_ROWS:
            raise ValueError(f"it has more than {MAX_ROWS:,} rows: replay a part of it")
        try:
            if cells[-1].endswith(_END):
                raise ValueError("a quote on this line or above is never closed")
            if any(map(str.strip, cells[len(names) :])):
                raise ValueError("it has more cells than the first row: quote any that holds a separator")
            given = dict(zip(names, map(unquote, cells), strict=False))
            at = _timestamp(given.get("timestamp", ""), delimiter, unit)
            seconds = given.get("duration")
            # An apostrophe before a name keeps it text in a spreadsheet, and is no part of it.
            task, queue = (given.get(column, "").removeprefix("'") for column in ("task", "queue"))
            yield Row(at, _duration(seconds, delimiter) if seconds else None, task, queue or DEFAULT_QUEUE)
        except ValueError as error:
            raise ValueError(f"line {reader.line_num + skipped}: {error}") from None


def _number(text: str, delimiter: str) -> float:
    """A cell as a number, or NaN if it is none.

    Where commas do not separate cells, one is a decimal point.
    """
    try:
        return float(text if delimiter == "," else text.replace(",", "."))
    except ValueError:
        return math.nan


def _timestamp(text: str, delimiter: str, unit: str | None) -> float:
    if math.isfinite(number := _number(text, delimiter)):
        if unit:
            return number * TIME_UNITS[unit]
        # Unix time in milli-, micro- or nanoseconds: as seconds, it would be thousands of years away.
        return number / next((scale for scale in (1e9, 1e6, 1e3) if number > _UNIX_TIME * scale), 1)
    try:
        moment = datetime.fromisoformat(text.upper().removesuffix(" UTC").replace("/", "-"))
    except ValueError:
        raise ValueError(
            f"the timestamp {text[:40]!r} should be seconds, or a date such as 2024-05-31 18:17:03.5"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _duration(text: str, delimiter: str) -> float:
    if not 0 <= (seconds := _number(text, delimiter)) <= MAX_TASK_SECONDS:
        raise ValueError(
            f"the duration {text[:40]!r} should be a number of seconds, up to {MAX_TASK_SECONDS}"
        )
    return seconds
