"""Keeps a master process from replacing the workers that a drain stops.

A worker that is forked from a loaded app takes a task within milliseconds, before any look could find it. The
master cannot be ended first, since its container would end with it. So it is suspended until they have gone.

So is the shell of `worker & worker`, which would exit with its foreground worker and take the other with it.
"""

import logging
from collections.abc import Sequence
from signal import SIGCONT, SIGSTOP, SIGTERM

from sidecar.proc import procfs
from sidecar.proc.processes import Process
from sidecar.workers.kind import WorkerView

log = logging.getLogger(__name__)


class Masters:
    """The masters of one drain's workers."""

    def __init__(self) -> None:
        self._suspended: set[Process] = set()
        self._shells: set[Process] = set()

    def hold(self, workers: Sequence[WorkerView]) -> None:
        """Suspend the masters of these live workers, and stop each master that has none left."""
        self._hold_shells(workers)
        masters = {master: each for each in workers if (master := each.master)}
        for master in masters.keys() - self._suspended:
            if not _relays_output(master, masters[master]) and master.send(SIGSTOP):
                log.info("suspending the master (pid %d), so that it replaces no worker", master.pid)
                self._suspended.add(master)
        for master in self._suspended - masters.keys():
            log.info("sending SIGTERM to the master (pid %d), as the kubelet would next", master.pid)
            master.send(SIGTERM)
            master.send(SIGCONT)
            self._suspended.remove(master)

    def _hold_shells(self, workers: Sequence[WorkerView]) -> None:
        """Suspend a container's first process, if it is a shell with several workers and no trap."""
        firsts = {first for each in workers if (first := each.origin.container)}
        for first in firsts - self._shells:
            under = [each for each in workers if each.origin.container is first]
            # An init such as tini waits for SIGTERM, and so shows no handler either.
            is_shell = bool(first.command) and first.command[0].endswith("sh")
            if not (is_shell and first.status) or first.status.catches(SIGTERM):
                continue
            is_needed = len(under) > 1 or first.status.state == "T"  # An earlier sidecar has suspended it.
            is_safe = not any(each.origin.leads_container or _relays_output(first, each) for each in under)
            if is_needed and is_safe and first.send(SIGSTOP):
                log.info("suspending the shell (pid %d), so that it outlasts every worker", first.pid)
                self._shells.add(first)
        for shell in self._shells - firsts:
            shell.send(SIGCONT)
            self._shells.remove(shell)


def _relays_output(master: Process, worker: WorkerView) -> bool:
    """Whether a master reads its busy worker's log, which would soon block the worker if nothing did."""
    output = {procfs.open_file(worker.origin.pid, descriptor) for descriptor in (1, 2)}
    return worker.reading.running.value != 0 and not output.isdisjoint(procfs.pipes_read(master.pid))
