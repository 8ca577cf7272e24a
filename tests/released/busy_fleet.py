"""One install's programs, on a fleet that fills every list and object that they can show."""

import json
import time

from headroom.local.http import get
from headroom.local.processes import LOOPBACK, wait_until
from heartbeat.models import BEAT_SECONDS
from tests.support.stage import TappedPodInSight, eventually

TRIGGERS = [
    {"mode": "TargetWait", "pool": "pod", "queue": "celery", "targetWaitSeconds": "5"},
    {"mode": "Load", "queue": "celery"},
    {"mode": "TargetWait", "pool": "unheard-of", "targetWaitSeconds": "5"},
]


class BusyFleet:
    """A tapped pod with a backlog, a pod that was drained, a task parked from a third, and one lost."""

    def __init__(self, stage, install):
        self.stage, self.install = stage, install
        self.aggregator = stage.aggregator("--order=celery=shadow", "--no-ranker", program=install.program)
        gate, options = stage.folder / "gate", {"program": install.program}
        self.serving = stage.tapped_pod(kind=TappedPodInSight, env={"APP_IMPORT_GATE": str(gate)}, **options)
        self.drained = stage.pod("-c 1 -Q mail --without-mingle", sidecar=["--pool=mailers"], **options)
        killed = stage.tapped_pod("-c 1 -Q reports", sidecar=["--pool=reporters"], **options)
        untapped = stage.pod("-c 1 -Q audits --without-mingle", sidecar=["--pool=auditors"], **options)
        self.aggregator.ready()
        for trigger in TRIGGERS:
            self.aggregator.value(**trigger)
        eventually(lambda: self.aggregator.pool().get("pods"), {"starting": 1})

        stage.send(0.05, 40)
        stage.send(600, queue="reports")
        eventually(lambda: killed.tally("running", "unacknowledged", queue="reports"), [1, 0])
        stage.send(600, queue="audits")
        eventually(lambda: untapped.values("running"), [[1]])
        time.sleep(3 * BEAT_SECONDS)  # For each task to be seen as its pool's longest.
        killed.kill_worker()
        stage.processes.kill(untapped.worker)
        wait_until(lambda: self.aggregator.pool("mailers").get("slots_per_pod"), "the pod to be known")
        self.drained.start_hook()
        gate.touch()
        stage.wait_for("finished", 40)
        stage.send(0, countdown=3600)
        stage.send(600, 15)
        eventually(lambda: self.serving.tally("running", "scheduled"), [2, 1])
        eventually(lambda: self.aggregator.api("queues").get("parked"), 1)
        wait_until(lambda: self.drained.drain("outcome")[0], "the drain to end")

    def documents(self, routes):
        """The JSON of these routes of the aggregator, and of each sidecar's /status."""
        found = {route: json.loads(get(self.aggregator.http_port, route)[1]) for route in routes}
        return found | {"/status": [self.serving.status(), self.drained.status()]}

    def metrics(self):
        pods = (self.serving, self.drained)
        return [get(port, "/metrics")[1] for port in (self.aggregator.http_port, *(pod.port for pod in pods))]

    def printed(self, command):
        """With --json. doctor exits with 1 when it finds a fault."""
        if command == "parked":
            return self.install.json("parked", "list", f"--redis-url={self.stage.url}")
        return self.install.json(command, f"--url={LOOPBACK}:{self.aggregator.http_port}", codes=(0, 1))
