"""What the sidecar has learned that this worker could not: tasks to stop, and queues that a policy limits."""

from __future__ import annotations

import json
import os
from collections import Counter
from contextlib import suppress

from .journal import NOTICES

MAX_DEATHS = 10
"""A task is parked once it has killed this many children or workers. It would otherwise do so for ever."""
MOST_SUSPECTS = 1000
"""The most tasks whose deaths one worker counts."""


class WatchedFile:
    """A file that the sidecar replaces now and then."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._seen: int | None = None

    def has_news(self) -> bool:
        """Whether it has been replaced since the last call."""
        with suppress(OSError):
            seen, self._seen = self._seen, os.stat(self.path).st_mtime_ns
            return seen != self._seen
        return False


class Notices:
    """The sidecar's latest notices, and this worker's own count of the children that each task has killed."""

    def __init__(self, run_dir: str) -> None:
        self._file = WatchedFile(os.path.join(run_dir, NOTICES))
        self._deaths: Counter[str] = Counter()
        self.killers: set[str] = set()
        """The ids of the tasks that are to be parked, and not run."""
        self.limits: dict[str, str] = {}
        """By queue: the broker's policy that may drop tasks from it."""

    def look(self) -> None:
        """Read the sidecar's file, if it has changed."""
        if self._file.has_news():
            with suppress(OSError), open(self._file.path, "rb") as file:
                notices = json.load(file)
                self.killers, self.limits = set(notices["killers"]), notices["limits"]

    def count_death(self, task_id: str) -> None:
        """Note that a task has killed a child. This count needs no aggregator, which keeps the fleet's."""
        if len(self._deaths) >= MOST_SUSPECTS:
            del self._deaths[next(iter(self._deaths))]
        self._deaths[task_id] += 1
        if self._deaths[task_id] >= MAX_DEATHS:
            self.killers.add(task_id)
