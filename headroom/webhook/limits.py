"""The LimitRanges of the namespaces whose pods the webhook is asked about."""

import asyncio
import time
from collections.abc import Sequence

from aggregator.kubernetes.api import are_names, connect_to_kubernetes, has_token
from headroom.inject.limit_ranges import Limit, limits_in

_FRESH_SECONDS = 2.0
"""An answer serves for this long, so that a rollout of many pods makes few calls."""
_PATIENCE_SECONDS = 2.0
"""Within the API server's wait for the webhook."""


class NamespaceLimits:
    """Reads each namespace's LimitRanges from Kubernetes, and keeps them briefly."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, Sequence[Limit]]] = {}

    async def of(self, namespace: str) -> Sequence[Limit]:
        """A namespace's limits, or the last that were read. Raises OSError if there are neither."""
        if not (has_token() and are_names([namespace])):
            return ()
        read_at, limits = self._known.get(namespace, (None, ()))
        if read_at is None or time.monotonic() - read_at > _FRESH_SECONDS:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS), connect_to_kubernetes() as api:
                    found = await api.get(f"api/v1/namespaces/{namespace}/limitranges")
            except OSError:
                if read_at is None:
                    raise
            else:
                limits = limits_in((each | {"kind": "LimitRange"} for each in found["items"]), None)
                self._known[namespace] = time.monotonic(), limits
        return limits
