"""Starts and stops the orderer as the lease and the modes change. With all fifo, it only reads the modes."""

import logging
from collections.abc import Mapping

from aggregator.brokers.protocols import Reorderer
from aggregator.fleet.activity import Activity
from aggregator.model.ordering import OrderingReport, OrderMode
from aggregator.ordering.modes import REFUSAL, Overrides
from aggregator.ordering.orderer import Orderer, OrderingSettings
from aggregator.runtime.replica import Replica
from aggregator.runtime.store import Records
from heartbeat.outages import Outage

log = logging.getLogger(__name__)

_SNAPSHOT_SECONDS = 1.5
"""The longest to wait for the next snapshot: a little more than the time between two."""
_REPORT_SECONDS = 86400
"""How long a report is kept, so that a gain outlasts a restart."""


class OrderingJob:
    """Orders the queues on the lease holder, and stores a report on each."""

    def __init__(
        self, settings: OrderingSettings, replica: Replica, reorderer: Reorderer | None, activity: Activity
    ) -> None:
        self._settings = settings
        self._replica = replica
        self._reorderer, self._activity = reorderer, activity
        self._overrides = Overrides(store := replica.store)
        self._read_overrides = replica.unless_empty(
            self._overrides.read, dict[str, OrderMode], store.keys.orders
        )
        self.reports = Records(store, store.keys.order_reports, OrderingReport, ttl_seconds=_REPORT_SECONDS)
        self.outage = Outage(log, "order the queues")

    async def run(self) -> None:
        """Publish the modes once, and then order the queues for as long as any is not fifo."""
        modes = await self._modes()
        if not self._reorderer:
            await self._overrides.note_refusal()
            refused = OrderingReport(OrderMode.FIFO, "the broker", warnings=(REFUSAL,))
            await self._publish(dict.fromkeys(_ordered(modes), refused))
        elif not _ordered(modes):
            await self._publish(modes)
        else:
            with self._activity.reading() as successes:
                await self._order(Orderer(self._settings, self._replica, self._reorderer, successes))

    async def _order(self, orderer: Orderer) -> None:
        async with orderer.running():
            while _ordered(modes := await self._modes()):
                await self._publish(modes | orderer.update(modes, self._replica.latest.current()))
                await self._replica.latest.wait_for_news(_SNAPSHOT_SECONDS)
                if not orderer.failure:
                    self.outage.end()

    async def _modes(self) -> dict[str, OrderingReport]:
        """Each queue's mode and who set it. There are none on a replica that does not hold the lease."""
        if not self._replica.lease.held:
            return {}
        flagged = {queue: OrderingReport(mode, "--order") for queue, mode in self._settings.order}
        overrides = await self._read_overrides()
        return flagged | {queue: OrderingReport(mode, "headroom order") for queue, mode in overrides.items()}

    async def _publish(self, reports: Mapping[str, OrderingReport]) -> None:
        stored = self._replica.snapshot_if_leading().orderings
        changed = {queue: report for queue, report in reports.items() if report != stored.get(queue)}
        await self.reports.write(changed, removed=stored.keys() - reports.keys())
        for queue, report in changed.items():
            _log_news(queue, report, stored.get(queue))


def _ordered(modes: Mapping[str, OrderingReport]) -> list[str]:
    return [queue for queue, each in modes.items() if each.mode is not OrderMode.FIFO]


def _log_news(queue: str, report: OrderingReport, before: OrderingReport | None) -> None:
    if not before or report.mode != before.mode:
        log.info("the order of the queue %r is %s, by %s", queue, report.mode, report.set_by)
    for warning in set(report.warnings).difference(before.warnings if before else ()):
        log.warning("ordering the queue %r: %s", queue, warning)
