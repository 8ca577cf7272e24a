"""One worker as the process table shows it."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from signal import SIGQUIT, SIGUSR1

import psutil

from heartbeat.readings import Reading, Source, merge, reading_from
from sidecar.celery.activity import MainThread, waits_for_broker
from sidecar.celery.broker_connection import BrokerConnection
from sidecar.celery.command_line import parse, reading_of
from sidecar.celery.discovery import handles_shutdown
from sidecar.celery.given_broker import given_broker
from sidecar.celery.slots import Slots
from sidecar.proc import procfs
from sidecar.proc.processes import Process
from sidecar.proc.usage import Usage

_LEAVING_SECONDS = 1.0
"""A worker that is out of its event loop for longer is shutting down, and not just busy."""
_FROZEN_SECONDS = 12.0
"""How long a main thread may sleep before its worker counts as frozen.

Celery's event loop wakes at least every 10 s, and a thread that wants the interpreter lock far oftener.
"""
_CLOSE_LOOK_SECONDS = 0.02
"""The pause between looks at an exiting worker.

Python takes several times as long to finish, once it has dropped its signal handlers.
"""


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
        self._launched = merge(
            reading_of(self._launch, hostname=hostname),
            reading_from(Source.PROCESS_TABLE, broker=(broker := given_broker(process))),
        )
        self.connection = BrokerConnection(process, may_be_sqs=not broker or broker.startswith("sqs"))
        self.slots = Slots(process)
        self.is_drained = False
        self._exit = process.follow_exit()
        self._has_finalized = False
        self.is_frozen = False
        self._woke_at = process.started_at
        self._main = MainThread(None, 0)
        self._outside_loop_since: float | None = None
        self._slot_sleeps: dict[Process, int] | None = None

    def look(
        self, descendants: Sequence[Process], *, pool_type: str | None, has_consumed: bool, now: float
    ) -> None:
        """Bring the reading, the usage and `is_leaving` up to date."""
        before, self._main = self._main, MainThread.of(self.process)
        self.slots.look(
            descendants,
            now,
            is_consuming=self._main.in_event_loop,
            is_stopping=self.is_stopping,
            may_fork=pool_type in ("prefork", None),
        )
        if (slots := self.slots.processes) or self.slots.starting:
            pool_type = "prefork"
        if self.slots.ignore_sigterm is not None:
            self.term_is_warm = not self.slots.ignore_sigterm
        if (launch := parse(self.process.command)) != self._launch:
            self._launch = launch
            self._launched = merge(self._launched, reading_of(self._launch, hostname=self._hostname))
        self._notice_a_freeze(pool_type, before, now)
        in_loop: bool | None = self._main.in_event_loop
        if in_loop and pool_type == "solo":  # Its task may run an event loop too, as asyncio does.
            in_loop = waits_for_broker(self.process.pid, self.connection.sockets)
        if handles_shutdown(self.process):
            self.connection.look(now, in_event_loop=in_loop is not False, pool_type=pool_type)
        running = self._count_running(pool_type, in_loop=in_loop, has_consumed=has_consumed)
        if slots:
            self._note_activity(slots, now, has_consumed=has_consumed)
        self.usage.look([self.process, *descendants], now)

        self.reading = merge(
            reading_from(Source.PROCESS_TABLE, running=running, pool_type="prefork" if slots else None),
            self._launched,
            reading_from(
                Source.PROCESS_TABLE,
                concurrency=self.slots.most or None,
                recycles=self.slots.recycles or None,
            ),
            reading_from(Source.ASSUMED, concurrency=os.cpu_count()),
        )
        waits = self._awaits_last_tasks(pool_type, before)
        self._outside_loop_since = (self._outside_loop_since or now) if waits else None
        # It wakes now and then while it waits. Only a return to its loop shows that it was not leaving.
        stays_out = self.is_leaving and not (self._main.in_event_loop or self.slots.has_idle)
        self.is_leaving = stays_out or now - (self._outside_loop_since or now) >= _LEAVING_SECONDS

    @property
    def is_stopping(self) -> bool:
        """Whether it takes no more tasks."""
        return self.is_drained or self.is_leaving

    @property
    def has_exited_in_order(self) -> bool:
        """Whether a worker that has gone is known to have run to its own end, and not to have been killed."""
        status = self._exit.status()
        # The code is 1 after a warm shutdown by SIGINT.
        return self._has_finalized if status is None else os.waitstatus_to_exitcode(status) in (0, 1)

    def watch_closely(self) -> None:
        """Begin to look for an orderly exit, for where the kernel does not give its status."""
        self.is_drained = True
        threading.Thread(target=self._await_finalization, daemon=True).start()

    def _count_running(
        self, pool_type: str | None, *, in_loop: bool | None, has_consumed: bool
    ) -> int | None:
        if not self.connection.visible:
            return None
        status = self.process.status
        is_hidden = self._main.waits_in is None and (not status or status.state == "S")
        if not (has_consumed or self.connection.connected):
            return None if is_hidden and handles_shutdown(self.process) else 0
        if pool_type == "prefork":
            return self.slots.busy
        if pool_type == "solo" and not is_hidden and in_loop is not None:
            return int(self.connection.connected and not in_loop)
        return None

    def _note_activity(self, slots: Sequence[Process], now: float, *, has_consumed: bool) -> None:
        """Note when a child last ran a task: it has woken since the last look, or been replaced."""
        sleeps = {slot: slot.status.sleeps for slot in slots if slot.status}
        if has_consumed and self._slot_sleeps is not None and sleeps != self._slot_sleeps:
            self.active_at = now
        self._slot_sleeps = sleeps

    def _awaits_last_tasks(self, pool_type: str | None, before: MainThread) -> bool:
        if not self.connection.consuming:
            return False
        if pool_type == "prefork":
            is_all_busy = self.slots.busy is not None or not (self.slots.processes or self.slots.starting)
            return (
                is_all_busy
                and not self.slots.has_idle
                and (self._main.awaits_children or self._polls_children(before))
            )
        # A thread that waits for the interpreter lock keeps waking; one that joins the pool does not.
        return pool_type == "threads" and self._main.awaits_threads and self._main == before

    def _polls_children(self, before: MainThread) -> bool:
        """Whether its wait keeps waking, as one for children does and one for a slow socket does not."""
        has_woken = self._main.sleeps != before.sleeps or self._outside_loop_since is not None
        return before.in_select_or_poll and self._main.in_select_or_poll and has_woken

    def _await_finalization(self) -> None:
        had_handlers = False
        while self.process.alive and (status := procfs.status(self.process.pid)) and status.state not in "ZX":
            has_handlers = status.catches(SIGQUIT) or status.catches(SIGUSR1)
            self._has_finalized = had_handlers and not has_handlers
            had_handlers = had_handlers or has_handlers
            time.sleep(_CLOSE_LOOK_SECONDS)

    def _notice_a_freeze(self, pool_type: str | None, before: MainThread, now: float) -> None:
        """Notice a worker that is stopped, whose children all are, or whose event loop never wakes."""
        status, slots = self.process.status, self.slots.processes
        if not (status and status.sleeps) or status.state == "R" or status.sleeps != before.sleeps:
            self._woke_at = now
        # On the other pools the main thread runs tasks. On prefork, a busy child still gets work done.
        has_own_loop = pool_type == "threads" or (pool_type == "prefork" and self.slots.busy == 0)
        self.is_frozen = (
            (_is_stopped(self.process) and not self.slots.busy)
            or (bool(slots) and all(map(_is_stopped, slots)))
            or (has_own_loop and now - self._woke_at > _FROZEN_SECONDS)
        )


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


def _is_stopped(process: Process) -> bool:
    return process.status is not None and process.status.state == "T"
