"""One worker of any kind, followed for the life of its main process."""

import logging

from msgspec.structs import replace

from heartbeat.models import Finding, State, WorkerReport
from heartbeat.readings import UNKNOWN, Fact, Reading, Source, merge
from sidecar.workers.kind import WorkerView

log = logging.getLogger(__name__)


class Worker:
    """A view of a worker, with what the settings and the aggregator add to it."""

    def __init__(self, view: WorkerView, settings: Reading) -> None:
        self.view = view
        self.state, self.reason = State.STARTING, ""
        self.is_drained = False
        self._settings = settings
        self._finding = Finding()

    def __str__(self) -> str:
        return f"{self.view.reading.node.value} (pid {self.view.origin.pid})"

    def learn(self, finding: Finding) -> None:
        """Take the aggregator's latest finding.

        Its facts are kept if the aggregator goes, and its verdicts are not.
        """
        known = self._finding.reading
        # A draining worker may fall silent, and its last count is then the best that there is.
        is_kept = self.state is State.DRAINING and known.running.value
        last_count = Fact(known.running.value, Source.ASSUMED) if is_kept else UNKNOWN
        self._finding = replace(finding, reading=merge(finding.reading, replace(known, running=last_count)))

    def look(self, now: float, *, is_drained: bool) -> None:
        """Bring the reading and the state up to date, and log a change."""
        view, before, self.is_drained = self.view, self.reason, is_drained
        view.look(merge(self._settings, self._finding.reading), self._finding, now)
        self.state, self.reason = (
            (State.DRAINING, "the pod is draining") if is_drained else (view.state, view.reason)
        )
        if self.reason != before:
            log.info("%s is %s: %s", self, self.state, self.reason)

    def report(self, now: float) -> WorkerReport:
        """This worker's part of the pod's heartbeat."""
        return replace(self.view.report(now), state=self.state, reason=self.reason)
