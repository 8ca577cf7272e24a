"""Malformed input is counted, logged once for each kind, and otherwise ignored."""

import logging
import time
from collections import Counter

log = logging.getLogger(__name__)

NOT_JSON_EVENT = "it is not JSON: the app's event_serializer must be json"
"""The `where` that is noted for an event which is well-formed, but not in JSON."""


class MalformedInput:
    """How much input of each kind has been skipped."""

    def __init__(self, *, is_quiet: bool = False) -> None:
        self._is_quiet = is_quiet
        self.counts: Counter[str] = Counter()
        self.latest: dict[str, tuple[str, float]] = {}
        """For each kind: where the latest was, and when."""

    def note(self, kind: str, where: str) -> None:
        """Count one piece. `where` must never be the input itself, which may hold a task's arguments."""
        if not (self.counts[kind] or self._is_quiet):
            log.warning("skipped a malformed %s (%s); any more are only counted, in /api/queues", kind, where)
        self.counts[kind] += 1
        self.latest[kind] = where, time.monotonic()

    def recent(self, seconds: float) -> dict[str, str]:
        """For each kind that has been skipped within this time, where the latest was."""
        since = time.monotonic() - seconds
        return {kind: where for kind, (where, at) in self.latest.copy().items() if at > since}
