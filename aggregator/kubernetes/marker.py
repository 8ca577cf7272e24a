"""Sets pod-deletion-cost, on the lease holder. Every replica checks that it would be allowed to."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

import aiohttp

from aggregator.backstage import backstage
from aggregator.board import Board
from aggregator.errors import UnavailableError
from aggregator.kubernetes.api import Api, RefusedError
from aggregator.kubernetes.costs import Pacer
from aggregator.lease import Lease
from aggregator.snapshot import Snapshot
from heartbeat.outages import Outage

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 60.0
_RETRY_SECONDS = 15.0
_TIMEOUT = aiohttp.ClientTimeout(total=5)


class Marker:
    def __init__(self, namespaces: Sequence[str]) -> None:
        self._namespaces = namespaces
        self._allowed: set[str] = set()
        self._reviewed_at: float | None = None
        self.outage = Outage(log, "mark busy pods")
        self.refused: list[str] = []
        """The namespaces that have no Role for us."""

    async def keep(self, board: Board, lease: Lease) -> None:
        pacer = Pacer(self._allowed)
        async with aiohttp.ClientSession(timeout=_TIMEOUT) as session:
            api = Api(session)
            while self._namespaces:
                await asyncio.sleep(1)
                try:
                    await self._review(api)
                    if not lease.held:
                        pacer = Pacer(self._allowed)
                    else:
                        with suppress(UnavailableError):
                            await self._mark(api, pacer, board.current())
                except OSError as error:
                    self.outage.note(error)
                    self._reviewed_at = None
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _mark(self, api: Api, pacer: Pacer, snapshot: Snapshot) -> None:
        for pod, cost in await backstage(pacer.due, snapshot):
            try:
                await api.set_deletion_cost(pod, cost)
            except RefusedError as error:
                self.outage.note(error)
            else:
                self.outage.end()
            pacer.note(pod, cost, snapshot.now)

    async def _review(self, api: Api) -> None:
        if self._reviewed_at and time.monotonic() - self._reviewed_at < _REVIEW_SECONDS:
            return
        refused = [each for each in self._namespaces if not await api.may_patch_pods(each)]
        if refused and refused != self.refused:
            log.warning(
                "may not patch pods in %s, so a busy one may go before an idle one", ", ".join(refused)
            )
        if self._reviewed_at is None:
            self.outage.end()
        self.refused, self._reviewed_at = refused, time.monotonic()
        self._allowed.clear()
        self._allowed.update(set(self._namespaces) - set(refused))
