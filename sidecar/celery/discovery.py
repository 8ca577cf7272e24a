"""Which processes are Celery workers, and which are their slots.

Many programs start Celery from a command line of their own, so the best evidence is the set of signals
that a process catches. Celery's is unusual, and anyone in the PID namespace can read it.
"""

from collections.abc import Collection, Sequence
from signal import SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTIN, SIGUSR1

import psutil

from sidecar.celery.command_line import is_python, parse
from sidecar.proc import procfs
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


def slots_by_pipes(
    worker: Process, children: Collection[Process], *, known: Collection[Process]
) -> dict[Process, bool]:
    """Whether each of a worker's children is a slot, for those whose pipes tell. `known` are its other slots.

    Signals can mislead: a task may change them, and a helper that the app forks may have the same.
    """
    pipes = {name for name in (procfs.polled_files(worker.pid) or {}).values() if "pipe:" in name}
    if not pipes:
        return {}
    told = {each: is_a_slot for each in children if (is_a_slot := _has_slot_pipes(each, pipes)) is not None}
    polls_its_pool = any(told.values()) or any(_has_slot_pipes(each, pipes) for each in known)
    return told if polls_its_pool else {}


def _has_slot_pipes(child: Process, polled: set[str]) -> bool | None:
    """Whether a child is a slot, by its ends of the pipes that its worker polls. None if they do not tell.

    Any fork, such as a beat child, begins with both ends of each pipe. A slot closes the reading end of its
    own pipe, and then sets its signals. So a child that has a slot's signals and both ends is no slot.
    """
    # Read first, so that a child which closes everything meanwhile does not seem only to write.
    read, files = procfs.pipes_read(child.pid), procfs.open_files(child.pid)
    if not files:
        return None
    if (shared := polled.intersection(files.values())) - read:
        return child.master is not None  # Otherwise it is another program, whose output is being read.
    return None if shared and not (has_slot_signals(child) or is_starting_slot(child)) else False
