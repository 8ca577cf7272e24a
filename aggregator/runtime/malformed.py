"""Malformed input is counted, logged once for each kind, and otherwise ignored."""

import logging
from collections import Counter

log = logging.getLogger(__name__)


class MalformedInput:
    """How much input of each kind has been skipped."""

    def __init__(self, *, is_quiet: bool = False) -> None:
        self._is_quiet = is_quiet
        self.counts: Counter[str] = Counter()

    def note(self, kind: str, where: str) -> None:
        """Count one piece. `where` must never be the input itself, which may hold a task's arguments."""
        if not (self.counts[kind] or self._is_quiet):
            log.warning("skipped a malformed %s (%s); any more are only counted, in /api/queues", kind, where)
        self.counts[kind] += 1
