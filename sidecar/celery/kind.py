"""Finds the pod's Celery workers, in the process table and by their taps' journals, each once."""

import json
import logging
import math
import socket
from collections.abc import Mapping, Sequence

from heartbeat.revocations import MAX_REVOCATIONS
from sidecar.celery.command_line import parse
from sidecar.celery.discovery import find_workers
from sidecar.celery.journals import Journal, Journals
from sidecar.celery.shutdown import CeleryShutdown
from sidecar.celery.worker import CeleryWorker
from sidecar.proc import procfs
from sidecar.proc.processes import Process, ProcessTable
from sidecar.run_dir import DrainTerms, RunDir
from sidecar.tap.headroom_tap.journal import DRAIN_TERMS, NOTICES, REVOKED

log = logging.getLogger(__name__)


class CeleryKind:
    """The WorkerKind for Celery."""

    name = "Celery"
    unseen_signal = "TERM"
    problems: Sequence[str] = ()

    def __init__(self, run_dir: RunDir, *, keeps_messages: bool) -> None:
        self._keeps_messages = keeps_messages
        self.taps_off: Sequence[str] = ()
        self.runs_scheduler = False
        self.revoked: dict[str, float] = {}
        self._run_dir = run_dir
        self._journals = Journals(run_dir.journals)
        self.new_activity: Sequence[tuple[float, str, str]] = ()
        self._owners: dict[Journal, Process | None] = {}
        self._workers: dict[Process | Journal, CeleryWorker] = {}

    def find_workers(self, table: ProcessTable) -> list[CeleryWorker]:
        """The pod's Celery workers, each known by its process if we can see that, or else by its journal."""
        # In this order, a journal that is alive has its process in the table.
        journals, processes = self._journals.look(), table.look()
        self.new_activity = [batch for journal in journals for batch in journal.take_batches()]
        self.revoked.update(each for journal in journals for each in journal.take_revoked())
        while len(self.revoked) > MAX_REVOCATIONS:  # Redis has been away for long.
            del self.revoked[next(iter(self.revoked))]
        self.taps_off = self._journals.causes_of_taps_off()
        self.runs_scheduler = any(parse(each.command).runs_beat for each in processes) or any(
            each.alive and each.status.runs_beat for each in journals
        )
        # A dying process gives up its journal's lock a moment before it leaves the table.
        dying = {owner for journal, owner in self._owners.items() if not journal.alive}
        self._owners = {
            journal: self._owners[journal] if journal in self._owners else _owner_of(journal, processes)
            for journal in journals
            if journal.alive
        }
        tapped = {owner or journal: journal for journal, owner in self._owners.items()}
        found: dict[Process | Journal, Sequence[Process]] = dict.fromkeys(tapped, ())
        found.update(item for item in find_workers(processes).items() if item[0] not in dying)
        for seen, worker in self._workers.items():
            if worker.journal and worker.journal.alive and seen not in tapped:
                log.warning("the tap in %s has switched itself off: see its log", worker.reading.node.value)
                worker.journal = None
            # An exiting interpreter drops its signal handlers, but is still the worker.
            if worker.alive and worker.has_consumed:
                found.setdefault(seen, ())
        self._workers = {
            seen: self._workers.get(seen)
            or CeleryWorker(seen, socket.gethostname(), keeps_messages=self._keeps_messages)
            for seen in found
        }
        for seen, worker in self._workers.items():
            worker.journal, worker.descendants = tapped.get(seen), found[seen]
        return list(self._workers.values())

    @property
    def has_unseen_worker(self) -> bool:
        """Whether a worker whose tap is off is out of sight too."""
        return bool(self.taps_off) and not any(each.outside for each in self._workers.values())

    def dead_journals(self) -> list[Journal]:
        """The journals that dead workers have left."""
        return self._journals.of_the_dead()

    def announce_drain(self, terms: DrainTerms | None) -> None:
        """Leave the terms in the run directory, where each tap applies them before it takes another task."""
        text = None
        if terms:
            starts = {"containers_until": terms.containers_until, "workers_until": terms.workers_until}
            ticks = {
                name: at if math.isinf(at) else round(procfs.ticks_at(at)) for name, at in starts.items()
            }
            text = json.dumps({**ticks, "push_back_at": terms.push_back_at})
        self._run_dir.set_file(DRAIN_TERMS, text)

    def shutdown_of(self, worker: CeleryWorker) -> CeleryShutdown:
        """Prepare to drain a worker."""
        return CeleryShutdown(worker, self._run_dir)

    def announce_revoked(self, texts: Sequence[bytes]) -> None:
        """Leave the revocations in the run directory, one on each line, where each tap takes them up."""
        self._run_dir.set_file(REVOKED, b"\n".join(texts).decode(errors="replace") or None)

    def announce_notices(self, killers: Sequence[str], limits: Mapping[str, str]) -> None:
        """Leave the notices in the run directory, where each tap takes them up."""
        self._run_dir.set_file(NOTICES, json.dumps({"killers": killers, "limits": limits}))


def _owner_of(journal: Journal, processes: Sequence[Process]) -> Process | None:
    ticks = journal.status.lineage_ticks[0]
    for process in processes:
        if process.ticks == ticks and journal.pid in (process.pid, procfs.inner_pid(process.pid)):
            process.is_known_worker = True
            return process
    return None
