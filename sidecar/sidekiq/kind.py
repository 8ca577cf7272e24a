"""Finds the pod's Sidekiq processes in the process table."""

import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec import DecodeError, json

from sidecar.proc.processes import Origin, Process, ProcessTable
from sidecar.run_dir import DrainTerms, RunDir
from sidecar.sidekiq.command_line import Flags, is_sidekiq
from sidecar.sidekiq.shutdown import SidekiqShutdown
from sidecar.sidekiq.timeout import flags_of, timeout_of
from sidecar.sidekiq.worker import SidekiqWorker, queues_of, quiet_then_stop
from sidecar.tap.headroom_tap.container import earliest_for

_FLAGS = "sidekiq-flags"
"""The file in the run directory with each process's flags, which its title hides from a restarted sidecar."""
_UNKNOWN_TIMEOUT = (
    "the sidecar cannot read Sidekiq's timeout, so a drain gives jobs only that long, as Kubernetes would, "
    "and not the whole grace period: set the sidecar's --sidekiq-timeout, or pass -t to Sidekiq"
)


class SidekiqKind:
    """The WorkerKind for Sidekiq. It has no tap, and so keeps no journal."""

    name = "Sidekiq"
    new_activity: Sequence[tuple[float, str, str]] = ()
    taps_off: Sequence[str] = ()
    has_unseen_worker = runs_scheduler = False

    def __init__(self, run_dir: RunDir, *, window_seconds: float, timeout: int | None) -> None:
        self.revoked: dict[str, float] = {}
        self._run_dir, self._window_seconds, self._timeout = run_dir, window_seconds, timeout
        self.unseen_signal = quiet_then_stop(0 if timeout is None else window_seconds - timeout)
        self._flags: dict[str, Flags] = {}
        """By process id."""
        with suppress(DecodeError):
            self._flags = json.decode(run_dir.read_file(_FLAGS), type=dict[str, Flags])
        self._workers: dict[Process, SidekiqWorker] = {}
        self._commands: dict[Process, Sequence[str]] = {}
        """Each process's command line at the last look, which may be from before its title hid its flags."""
        self._push_back_at: Mapping[str, float] = {}

    @property
    def problems(self) -> list[str]:
        """What would keep a drain from saving the jobs."""
        timeouts = {
            each.timeout for each in self._workers.values() if (each.timeout or 0) > self._window_seconds
        }
        is_unknown = any(each.timeout is None for each in self._workers.values())
        return [_UNKNOWN_TIMEOUT] * is_unknown + [
            f"the timeout of {each} s ends after the grace period, so jobs that outlast that are parked "
            f"and not pushed back: lower -t to {int(self._window_seconds)}, or lengthen the grace period"
            for each in timeouts
        ]

    def find_workers(self, table: ProcessTable) -> list[SidekiqWorker]:
        """The pod's Sidekiq processes. A job's fork has Sidekiq's title too, and is no worker."""
        found: dict[Process, SidekiqWorker] = {}
        masters = {each.master for each in self._workers.values() if self._push_back_at}
        for process in (processes := table.look()):
            process.belongs_to_worker |= any(each in found for each in process.ancestors())
            # A master's new fork has no title until it is about to fetch, which a drain cannot wait for.
            is_sibling = process.parent and process.parent in masters and process.master
            is_new = not process.belongs_to_worker and (is_sibling or is_sidekiq(process.command))
            if process in self._workers or is_new:
                found[process] = self._workers.get(process) or self._meet(process)
        self._workers, self._commands = found, {each: each.command for each in processes}
        self._flags = {each.origin.id: self._flags[each.origin.id] for each in found.values()}
        self._run_dir.set_file(_FLAGS, json.encode(self._flags).decode())
        return list(found.values())

    def dead_journals(self) -> tuple[()]:
        """No journals: the aggregator takes a dead process's jobs from Sidekiq's own list of them."""
        return ()

    def announce_drain(self, terms: DrainTerms | None) -> None:
        """Note when the jobs must be pushed back."""
        self._push_back_at = terms.push_back_at if terms else {}

    def announce_revoked(self, texts: Sequence[bytes]) -> None:
        """Do nothing, since Sidekiq has no revocations."""

    def announce_notices(self, killers: Sequence[str], limits: Mapping[str, str]) -> None:
        """Do nothing, since only a tap could act on them."""

    def shutdown_of(self, worker: SidekiqWorker) -> SidekiqShutdown:
        """Prepare to drain a process."""
        container_id = worker.origin.container_id
        return SidekiqShutdown(worker, self._run_dir, lambda: earliest_for(container_id, self._push_back_at))

    def _meet(self, process: Process) -> SidekiqWorker:
        if not (flags := self._flags.get(process_id := Origin.of(process).id)) or flags.timeout is None:
            found = flags_of(process, self._commands.get(process, ()))
            flags = (found or flags or Flags())._replace(timeout=timeout_of(process, found))
        self._flags[process_id] = flags
        return SidekiqWorker(
            process,
            socket.gethostname(),
            queues=queues_of(flags),
            weights=flags.weights,
            timeout=flags.timeout if self._timeout is None else self._timeout,
            window_seconds=self._window_seconds,
        )
