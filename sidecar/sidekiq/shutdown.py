"""Drains one Sidekiq process: SIGTSTP at once, and SIGTERM when it is idle or its time has come.

After SIGTERM, Sidekiq waits for its -t and then pushes its jobs back. So that signal is held until just -t is
left, and the jobs get the whole grace period.
"""

import logging
import math
from collections.abc import Callable
from functools import partial
from signal import SIGTERM, SIGTSTP, Signals

from heartbeat.models import Outcome
from sidecar.run_dir import RunDir
from sidecar.sidekiq.worker import QUIET, SidekiqWorker

log = logging.getLogger(__name__)

_EARLY_SECONDS = 0.7
"""How long before its timeout Sidekiq may give up: it checks every half second, and may be one early."""
_APART_SECONDS = 1.0
"""The least time from SIGTSTP to SIGTERM. Sidekiq 6.4.1 crashes if it reads two signals at once."""
_BEAT_SECONDS = 10.0
"""Sidekiq's heartbeat period, after which its work hash lists every job that a quiet process has."""


class SidekiqShutdown:
    """The Shutdown for Sidekiq."""

    def __init__(self, worker: SidekiqWorker, run_dir: RunDir, push_back_at: Callable[[], float]) -> None:
        self._worker, self._run_dir, self._push_back_at = worker, run_dir, push_back_at
        self._has_tried_early = self._is_quieted = False
        self._stopped_at = math.inf
        self._left = 0
        """The jobs that it had when it was last seen before its timeout."""

    @property
    def survives_sigterm(self) -> bool:
        """Whether the kubelet's SIGTERM would reach it, and change nothing."""
        return self._worker.origin.leads_container and self._stopped_at < math.inf

    @property
    def may_be_restarted(self) -> bool:
        """Whether something in front of it could start another."""
        return not self._worker.origin.leads_container

    def quiet(self) -> None:
        """Have it take no more jobs, and exit once its running ones have ended."""
        worker, now = self._worker, self._worker.looked_at
        if not worker.has_handlers:
            if not self._has_tried_early:  # The app may swallow it, and is then quieted once it has booted.
                self._has_tried_early = True
                worker.process.send(SIGTERM)
            return
        seconds_left = (
            0 if worker.most_running == 0 else self._push_back_at() - worker.stop_lead_seconds - now
        )
        if not self._is_quieted and seconds_left >= _APART_SECONDS and self._send(SIGTSTP, QUIET):
            self._is_quieted, worker.quiet_at = True, min(worker.quiet_at, now)
        # SIGTERM quiets it too. The hook sends that one by itself where the sidecar may not.
        is_due = seconds_left <= (0 if self._is_quieted else _APART_SECONDS)
        if is_due or self._run_dir.has_signalled(worker.origin.id):
            self.stop()
        if now < self._timeout_at:
            self._left = worker.reading.running.value or 0

    def stop(self) -> None:
        """Have it push back the jobs that outlast its timeout."""
        worker = self._worker
        if self._stopped_at == math.inf and worker.has_handlers and self._send(SIGTERM, ""):
            self._stopped_at = worker.looked_at
            self._left = worker.reading.running.value or 0
            self._is_quieted = True
            worker.quiet_at = min(worker.quiet_at, worker.looked_at)

    def _send(self, number: Signals, suffix: str) -> bool:
        """Send a signal once. Returns whether it has been delivered, by us or by the hook."""
        worker, claim = self._worker, self._worker.origin.id + suffix
        if worker.can_be_stopped and self._run_dir.signal_once(claim, partial(worker.process.send, number)):
            log.info("sending %s to %s", number.name, worker.reading.node.value)
            return True
        return self._run_dir.has_signalled(claim)

    def outcome(self, *, ended_in_time: bool) -> Outcome:
        """What became of the jobs that it did not finish, or would if it were killed now."""
        worker, is_stopped = self._worker, self._stopped_at < math.inf
        is_orderly = None if worker.alive else worker.has_exited_in_order
        if is_orderly is False or not (is_orderly or is_stopped):
            return self._if_killed()
        if worker.looked_at >= self._timeout_at:
            return Outcome(requeued=self._left)
        if not (ended_in_time or is_orderly):
            return self._if_killed()
        # With its timeout unknown, it may have pushed them back sooner than we expected.
        return (
            Outcome(requeued=self._left, estimated=True)
            if worker.timeout is None and self._left
            else Outcome()
        )

    @property
    def _timeout_at(self) -> float:
        """When it begins to push its jobs back. Never, as far as we may claim, if that is not known."""
        return self._stopped_at + (
            math.inf if self._worker.timeout is None else self._worker.timeout - _EARLY_SECONDS
        )

    def _if_killed(self) -> Outcome:
        worker = self._worker
        if worker.looked_at - worker.quiet_at < _BEAT_SECONDS or not worker.most_running:
            return worker.at_stake
        return Outcome(parked=worker.most_running, estimated=True)
