"""One worker as the process table shows it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from signal import SIGTERM

import psutil

from heartbeat.readings import Reading, Source, merge, reading_from
from sidecar.celery.activity import MainThread, count_busy
from sidecar.celery.broker_connection import BrokerConnection
from sidecar.celery.command_line import parse, reading_of
from sidecar.celery.discovery import handles_shutdown, is_slot
from sidecar.proc.processes import Process
from sidecar.proc.usage import Usage

_LEAVING_SECONDS = 1.0
"""A worker that is out of its event loop for longer is shutting down, and not just busy."""


class ProcessView:
    """Follows one Celery worker through the process table."""

    def __init__(self, process: Process, *, hostname: str) -> None:
        self.process = process
        self.reading = Reading()
        self.usage = Usage(process.started_at)
        self.term_is_warm = _remap_is_unset(process)
        self.is_leaving = False
        """It has left its event loop, and only waits for its last tasks."""
        self.active_at: float | None = None
        self._hostname = hostname
        self._launch = parse(process.command)
        self._launched = reading_of(self._launch, hostname=hostname)
        self._connection = BrokerConnection(process)
        self._main = MainThread(None, 0)
        self._most_slots = 0
        """The number of children dips while one is replaced, and falls during a shutdown."""
        self._outside_loop_since: float | None = None
        self._slot_sleeps: dict[Process, int] | None = None

    @property
    def polls_broker(self) -> bool | None:
        """Whether it is consuming. None until it has been seen to."""
        return self._connection.consuming

    @property
    def may_signal(self) -> bool:
        """Whether the kernel would let us signal it."""
        try:
            os.kill(self.process.pid, 0)
        except PermissionError:
            return False
        except ProcessLookupError:
            pass
        return True

    def look(
        self, descendants: Sequence[Process], *, pool_type: str | None, has_consumed: bool, now: float
    ) -> None:
        """Bring the reading, the usage and `is_leaving` up to date."""
        slots = [each for each in descendants if each.parent is self.process and is_slot(each)]
        if slots:
            self.term_is_warm = not any(slot.status and slot.status.ignores(SIGTERM) for slot in slots)
            self._most_slots, pool_type = max(self._most_slots, len(slots)), "prefork"
        if (launch := parse(self.process.command)) != self._launch:
            self._launch = launch
            self._launched = merge(self._launched, reading_of(self._launch, hostname=self._hostname))
        before, self._main = self._main, MainThread.of(self.process)
        if handles_shutdown(self.process):
            self._connection.look(now, in_event_loop=self._main.in_event_loop, pool_type=pool_type)
        running = self._count_running(pool_type, slots, descendants, has_consumed=has_consumed)
        if slots:
            self._note_activity(slots, now, has_consumed=has_consumed)
        self.usage.look([self.process, *descendants], now)

        self.reading = merge(
            reading_from(Source.PROCESS_TABLE, running=running, pool_type="prefork" if slots else None),
            self._launched,
            reading_from(Source.PROCESS_TABLE, concurrency=self._most_slots or None),
            reading_from(Source.ASSUMED, concurrency=os.cpu_count()),
        )
        waits = self._awaits_last_tasks(pool_type, before, idle_slots=len(slots) - (running or 0))
        self._outside_loop_since = (self._outside_loop_since or now) if waits else None
        # It wakes now and then while it waits. Only a return to its loop shows that it was not leaving.
        stays_out = self.is_leaving and not self._main.in_event_loop
        self.is_leaving = stays_out or now - (self._outside_loop_since or now) >= _LEAVING_SECONDS

    def _count_running(
        self,
        pool_type: str | None,
        slots: Sequence[Process],
        descendants: Sequence[Process],
        *,
        has_consumed: bool,
    ) -> int | None:
        if not self._connection.visible:
            return None
        if not (has_consumed or self._connection.connected):
            return 0
        if pool_type == "prefork":
            return count_busy(slots, descendants)
        hidden = self._main.waits_in is None and self.process.status and self.process.status.state == "S"
        if pool_type == "solo" and not hidden:
            return int(self._connection.connected and not self._main.in_event_loop)
        return None

    def _note_activity(self, slots: Sequence[Process], now: float, *, has_consumed: bool) -> None:
        """Note when a child last ran a task: it has woken since the last look, or been replaced."""
        sleeps = {slot: slot.status.sleeps for slot in slots if slot.status}
        if has_consumed and self._slot_sleeps is not None and sleeps != self._slot_sleeps:
            self.active_at = now
        self._slot_sleeps = sleeps

    def _awaits_last_tasks(self, pool_type: str | None, before: MainThread, *, idle_slots: int) -> bool:
        if not self._connection.consuming:
            return False
        if pool_type == "prefork":
            return idle_slots == 0 and (self._main.awaits_children or self._polls_children(before))
        # A thread that waits for the interpreter lock keeps waking; one that joins the pool does not.
        return pool_type == "threads" and self._main.awaits_threads and self._main == before

    def _polls_children(self, before: MainThread) -> bool:
        """Whether its wait keeps waking, as one for children does and one for a slow socket does not."""
        has_woken = self._main.sleeps != before.sleeps or self._outside_loop_since is not None
        return before.in_select_or_poll and self._main.in_select_or_poll and has_woken


def _remap_is_unset(process: Process) -> bool:
    """Whether REMAP_SIGTERM is known to be unset.

    Only the `celery` command reads it before the app can set it.
    """
    with suppress(psutil.Error):
        # Empty once setproctitle has overwritten it.
        environment = process.handle.environ()
        return (
            parse(process.command).by_celery_command
            and "PATH" in environment
            and "REMAP_SIGTERM" not in environment
        )
    return False
