"""A queue with workers of its own, for timing one order against another."""

import time
from collections.abc import Collection, Sequence

from headroom.local.ledger import CELERY, Ledger
from headroom.local.processes import Child, Processes, wait_until
from headroom.simulation.jobs import Job

# What a worker holds cannot be reordered, and with these it holds only what it runs.
_NO_PREFETCH = {"task_acks_late": True, "worker_prefetch_multiplier": 1}


class Lane:
    """A queue, its workers, and the last jobs sent to it."""

    def __init__(self, queue: str, processes: Processes, ledger: Ledger) -> None:
        self.queue = queue
        self._processes = processes
        self._ledger = ledger
        self._task_ids: set[str] = set()

    def start_worker(self, names: Collection[str], *, slots: int = 1) -> Child:
        """Start a worker that sends task events, from which the aggregator learns durations."""
        name = f"{self.queue}-{slots}"
        flags = f"-Q {self.queue} -n {name} -c {slots} -E -l info --without-mingle --without-gossip".split()
        env = self._ledger.worker_env(**_NO_PREFETCH) | {"APP_TASK_NAMES": " ".join(names)}
        worker = self._processes.start(name, [*CELERY, "worker", *flags], env)
        wait_until(lambda: " ready." in self._processes.log(name), f"the worker for {self.queue}")
        return worker

    def send(self, jobs: Sequence[Job]) -> None:
        """Send each job at its time. Earlier ones are counted no more."""
        began_at, self._task_ids = time.monotonic(), set()
        for job in jobs:
            time.sleep(max(0, began_at + job.at - time.monotonic()))
            payload = {"payload": "x" * job.payload_bytes}
            self._task_ids.update(
                self._ledger.send(job.seconds, task=job.name, queue=self.queue, kwargs=payload)
            )

    def completion_seconds(self) -> list[float]:
        """The time from sending to finishing, of each job that has finished."""
        finished = (each for each in self._ledger.entries("finished") if each.task_id in self._task_ids)
        return [each.at - self._ledger.sent[each.task_id] for each in finished]

    def finish(self, seconds: float = 300) -> list[float]:
        """Wait for every job to finish, and return those times."""
        wait_until(lambda: len(self.completion_seconds()) >= len(self._task_ids), "the tasks", seconds)
        return self.completion_seconds()
