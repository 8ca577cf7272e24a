"""The triggers whose metadata is wrong. KEDA tells that only to its own log, so we keep them for doctor."""

import logging
import time

from aggregator.registry import MAX_TRIGGERS

log = logging.getLogger(__name__)

KEEP_SECONDS = 300
"""Nothing tells us that a trigger has been mended."""


class Refusals:
    def __init__(self) -> None:
        self._latest: dict[str, tuple[str, float]] = {}

    def note(self, scaled_object: str, reason: str) -> None:
        if (before := self._latest.pop(scaled_object, None)) is None or before[0] != reason:
            log.warning("refused a trigger of %s: %s", scaled_object, reason)
        if len(self._latest) == MAX_TRIGGERS:
            del self._latest[next(iter(self._latest))]
        self._latest[scaled_object] = reason, time.monotonic()

    def current(self) -> dict[str, str]:
        since = time.monotonic() - KEEP_SECONDS
        return {name: reason for name, (reason, at) in self._latest.copy().items() if at > since}
