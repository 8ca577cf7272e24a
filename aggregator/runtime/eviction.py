"""Whether a Redis may evict keys when it is full."""

import logging
from collections.abc import Awaitable, Callable, Mapping

from redis import ResponseError

log = logging.getLogger(__name__)

EVICTION_CHECK_SECONDS = 10.0
"""The pause between checks of a server's maxmemory-policy, each of which is one command."""


class EvictionPolicy:
    """Follows one server's maxmemory-policy."""

    def __init__(self, subject: str, memory_info: Callable[[], Awaitable[Mapping[str, object]]]) -> None:
        self.subject = subject
        self._memory_info = memory_info
        self._has_been_refused = False
        self.policy: str | None = None
        """The policy, while it is one that can evict."""

    async def check(self) -> None:
        """Read the server's maxmemory-policy, and note whether it can evict."""
        try:
            info = await self._memory_info()
        except ResponseError:
            if not self._has_been_refused:
                log.info("%s refuses INFO, so whether it may evict is not known", self.subject)
            self._has_been_refused, self.policy = True, None
            return
        policy = str(info.get("maxmemory_policy", ""))
        # Some providers show no limit, and have one.
        can_evict = policy.startswith("allkeys") or (policy.startswith("volatile") and info.get("maxmemory"))
        self.policy = policy if can_evict else None
