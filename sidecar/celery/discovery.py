"""Which processes are Celery workers, and which are their slots.

Many programs start Celery from a command line of their own, so the best evidence is the set of signals
that a process catches. Celery's is unusual, and anyone in the PID namespace can read it.
"""

from collections.abc import Sequence
from signal import SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTIN, SIGUSR1

import psutil

from sidecar.celery.command_line import is_python, parse
from sidecar.proc.processes import Process


def find_workers(processes: Sequence[Process]) -> dict[Process, list[Process]]:
    """Each worker's main process, with its descendants. Parents must come before their children."""
    candidates = [process for process in processes if _may_be_worker(process)]
    workers: dict[Process, list[Process]] = {}
    for process in processes:
        owner = next((ancestor for ancestor in process.ancestors() if ancestor in workers), None)
        if owner is None or process.is_known_worker:
            if process in candidates and not any(_wraps(process, other) for other in candidates):
                workers[process] = []
        else:
            workers[owner].append(process)
            # Remembered, or a beat child that outlives its worker would pass for one.
            process.belongs_to_worker |= parse(owner.command).is_worker or process.command == owner.command
    return workers


def handles_shutdown(process: Process) -> bool:
    """Whether Celery's signal handlers are in place. Until then it has taken no task."""
    return process.status is None or process.status.catches(SIGINT, SIGQUIT, SIGTERM, SIGUSR1)


def is_slot(process: Process) -> bool:
    """Whether a process is a prefork child."""
    return process.is_known_slot or has_slot_signals(process)


def _may_be_worker(process: Process) -> bool:
    if process.is_known_worker:
        return True
    if process.belongs_to_worker or is_slot(process):
        return False
    if parse(process.command).is_worker:
        return True
    if process.status is None or not handles_shutdown(process) or _is_server(process):
        return False
    if process.parent and _is_server(process.parent) and not process.status.catches(SIGHUP):
        return False
    return _runs_python(process)


def _is_server(process: Process) -> bool:
    """Whether it is the master of gunicorn or uvicorn, or a wrapper that forwards every signal."""
    return process.status is not None and process.status.catches(SIGTTIN)


def _runs_python(process: Process) -> bool:
    try:
        return is_python(next(iter(process.command), "")) or is_python(process.handle.exe())
    except psutil.Error:
        return False


def _wraps(process: Process, other: Process) -> bool:
    """Whether a process is a launcher that catches Celery's signals only to pass them on to the other."""
    if process.is_known_worker or not (
        other.is_known_worker or (parse(other.command).is_worker and not parse(process.command).is_worker)
    ):
        return False
    lineage = list(other.ancestors())
    return process in lineage and not any(map(is_slot, lineage))


def has_slot_signals(process: Process) -> bool:
    """Whether it ignores SIGINT and catches the soft time limit's signal, as a new prefork child does."""
    return process.status is not None and process.status.ignores(SIGINT) and process.status.catches(SIGUSR1)


def is_starting_slot(process: Process) -> bool:
    """Whether a worker's child is in `worker_process_init`: it has reset its signals, and not set them."""
    status = process.status
    return bool(status and status.ignores(SIGINT) and not status.catches(SIGUSR1) and process.master)
