"""Keeps the errors in triggers' metadata for `headroom doctor`. KEDA itself only logs them."""

import logging
import time

from aggregator.scaling.registry import MAX_TRIGGERS

log = logging.getLogger(__name__)

KEEP_SECONDS = 300
"""How long a refusal is shown: ten of KEDA's polls. Nothing tells us that a trigger has been mended."""


class Refusals:
    """The latest refusal of each ScaledObject."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[str, float]] = {}

    def note(self, scaled_object: str, reason: str) -> None:
        """Remember a refusal, and log it if it is new."""
        if (before := self._latest.pop(scaled_object, None)) is None or before[0] != reason:
            log.warning("refused a trigger of %s: %s", scaled_object, reason)
        if len(self._latest) == MAX_TRIGGERS:
            del self._latest[next(iter(self._latest))]
        self._latest[scaled_object] = reason, time.monotonic()

    def current(self) -> dict[str, str]:
        """The reason for each recent refusal, by ScaledObject."""
        since = time.monotonic() - KEEP_SECONDS
        return {name: reason for name, (reason, at) in self._latest.copy().items() if at > since}
