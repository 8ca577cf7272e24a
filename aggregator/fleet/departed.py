"""The workers that were heard by themselves and are heard no more, and what each may have lost."""

from itertools import takewhile

from msgspec.structs import replace

from aggregator.model.fleet import Departed
from aggregator.model.pod import Pod
from aggregator.model.worker import MAX_WORKERS_HEARD, NodePid, OwnHeartbeat, Worker
from heartbeat.fates import if_killed_unseen
from heartbeat.models import STALE_SECONDS, Outcome
from heartbeat.readings import Fact

OUTLIVED_SECONDS = STALE_SECONDS / 2
"""A worker and its sidecar that die together were last heard within this long of each other."""
_KEEP_SECONDS = 3600.0
"""How long such a worker is remembered, which outlasts an outage of the broker."""


class DepartedWorkers:
    """The latest of them, oldest first."""

    def __init__(self) -> None:
        self.by_key: dict[NodePid, Departed] = {}

    def add(self, heard: OwnHeartbeat, alone: Pod | None, last_pod: Pod | None) -> None:
        """Note a worker, with how it counted by itself, if it did, and the pod that last reported it."""
        if heard.has_left and not heard.pod_id:
            return
        is_its_own_end = not last_pod or heard.heard_at > last_pod.at + OUTLIVED_SECONDS
        workers = alone.workers if alone and heard.running and not heard.has_left and is_its_own_end else ()
        self.by_key.pop(key := (heard.node, heard.pid), None)
        self.by_key[key] = Departed(heard, sum(map(_at_stake, workers), Outcome()))
        if len(self.by_key) > MAX_WORKERS_HEARD:
            del self.by_key[next(iter(self.by_key))]

    def take_back(self, heard: OwnHeartbeat) -> Departed | None:
        """Remove and return a worker that is heard again, unless this is a new run with its name and pid."""
        departed = self.by_key.get(key := (heard.node, heard.pid))
        # A namesake that comes online looks like a new run, until the old one beats on with its own count.
        runs_on = departed and heard.started >= departed.heard.started > 0
        is_back = heard.started_at is None or (runs_on and heard.is_new_run(heard.heard_at))
        return self.by_key.pop(key, None) if is_back else None

    def expire(self, now: float) -> None:
        """Forget the workers that were last heard long ago."""
        old = takewhile(lambda item: abs(now - item[1].heard.heard_at) > _KEEP_SECONDS, self.by_key.items())
        for key, _ in list(old):
            del self.by_key[key]


def _at_stake(worker: Worker) -> Outcome:
    reading = worker.setup.reading
    return if_killed_unseen(replace(reading, running=Fact(worker.running, reading.running.source)))
