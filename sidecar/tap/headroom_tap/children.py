"""What a prefork pool's children really do, whatever a reconnect has done to the pool's books."""

from __future__ import annotations

from typing import Any, Callable

from . import clock

SLOW_SECONDS = 1.0
"""A child that takes longer to start is not counted as a slot meanwhile."""
MOST_FAILED_STARTS = 3
"""After this many children in a row have died as they started, the next is not expected to do better."""


class Children:
    """Follows the children of Celery's AsynPool."""

    def __init__(self, task_pool: Any) -> None:
        self._task_pool = task_pool
        self._pool: Any = None
        self._starting: dict[int, float] = {}
        """By pid: when each child that has yet to report for work was first seen."""
        self._failed_starts = 0
        self.slow = 0
        """How many children are slow to start, as when `worker_process_init` loads a model."""

    @property
    def are_all_starting(self) -> bool:
        """Whether there are children, and none can run a task yet."""
        return bool(self._pool._pool) and not self._pool._all_inqueues

    @property
    def expected(self) -> int:
        """How many of the slow children can be expected to become slots."""
        return self.slow * (self._failed_starts < MOST_FAILED_STARTS)

    @property
    def has_idle(self) -> bool:
        """Whether a child awaits a task, and the pool has none for it."""
        pool = self._pool
        return bool(pool._all_inqueues - pool._busy_workers) and not pool.outbound_buffer

    def look(self) -> None:
        """Note which children are starting, and whether those that were have come up or died."""
        now, before = clock.now(), self._starting
        up = {each.pid for each in list(self._pool._fileno_to_inq.values())}
        pids = {each.pid for each in list(self._pool._pool)}
        self._starting = {pid: before.get(pid, now) for pid in pids - up}
        self._failed_starts = 0 if up & before.keys() else self._failed_starts + len(before.keys() - pids)
        is_failing = self._failed_starts > 0
        self.slow = sum(is_failing or now - since > SLOW_SECONDS for since in self._starting.values())

    def attach(self, on_flush: Callable[[list[Any]], None]) -> None:
        """Take the pool once it has started, and have it remember through a reconnect what its children run.

        `on_flush` is told of the jobs that are dropped unsent. Up to Celery 5.6 the pool forgets every job,
        so that no result is ever acknowledged, and no child's death is noticed.
        """
        self._pool = pool = self._task_pool._pool
        flush = self._task_pool.flush

        def flush_unsent() -> None:
            jobs = dict(pool._cache)
            flush()
            dropped = []
            for number, job in jobs.items():
                child = job._write_to
                if job.ready():
                    continue
                if job._accepted or (child and child._is_alive()):
                    pool._cache[number] = job
                    pool._busy_workers.update([child.inqW_fd] if child and child._is_alive() else ())
                else:
                    dropped.append(job)
            on_flush(dropped)

        self._task_pool.flush = flush_unsent

    def withdraw(self, job: Any) -> bool:
        """Take a job back from the pool. Returns False if it has been sent to a child."""
        try:
            self._pool.outbound_buffer.remove(job)
        except ValueError:
            return False
        job.discard()
        return True
