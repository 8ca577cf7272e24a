"""Sets pod-deletion-cost, on the lease holder. Every replica checks that it would be allowed to."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from aggregator.kubernetes.api import ForbiddenError, KubernetesApi, connect_to_kubernetes
from aggregator.kubernetes.costs import PatchScheduler
from aggregator.model.errors import UnavailableError
from aggregator.model.snapshot import Snapshot
from aggregator.runtime.replica import Replica
from aggregator.runtime.view_thread import in_view_thread
from heartbeat.outages import Outage

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 60.0
"""Between checks of our permissions, so that a new Role is noticed within a minute."""
PATCH_RETRY_SECONDS = 15.0
"""The pause after a failed call: one sync of the HPA, so that an API server in trouble is left alone."""
_PASS_SECONDS = 1.0
"""The pause between rounds of patches, since PATCHES_PER_SECOND is the budget of one round."""


class CostPatcher:
    """Patches the deletion costs of the pods in some namespaces."""

    def __init__(self, namespaces: Sequence[str]) -> None:
        self.namespaces = namespaces
        self._allowed: set[str] = set()
        self._scheduler = PatchScheduler(self._allowed)
        self._reviewed_at: float | None = None
        self.outage = Outage(log, "mark busy pods")
        self.refused: list[str] = []
        """The namespaces that have no Role for us."""

    async def run(self, replica: Replica) -> None:
        """Keep the costs up to date, until a call to Kubernetes fails."""
        self._reviewed_at = None
        async with connect_to_kubernetes() as api:
            while True:
                await self._review(api)
                if not replica.lease.held:
                    self._scheduler = PatchScheduler(self._allowed)  # Another replica patches meanwhile.
                with suppress(UnavailableError):
                    await self._patch(api, replica.snapshot_if_leading())
                await asyncio.sleep(_PASS_SECONDS)

    async def _review(self, api: KubernetesApi) -> None:
        if self._reviewed_at and time.monotonic() - self._reviewed_at < _REVIEW_SECONDS:
            return
        refused = [each for each in self.namespaces if not await api.may_patch_pods(each)]
        if refused and refused != self.refused:
            log.warning(
                "may not patch pods in %s, so a busy one may go before an idle one", ", ".join(refused)
            )
        if self._reviewed_at is None:
            self.outage.end()
        self.refused, self._reviewed_at = refused, time.monotonic()
        self._allowed.clear()
        self._allowed.update(set(self.namespaces) - set(refused))

    async def _patch(self, api: KubernetesApi, snapshot: Snapshot) -> None:
        for pod, cost in await in_view_thread(self._scheduler.due, snapshot):
            with self.outage.noting(ForbiddenError):
                await api.set_deletion_cost(pod, cost)
            self._scheduler.note(pod, cost, snapshot.now)
