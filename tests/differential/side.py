"""Plays a scenario on one side: a broker of its own, and workers that are all plain or all tapped."""

import json
import os
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from headroom.local.processes import wait_until
from heartbeat.errors import HeadroomError
from tests.differential.routing import queues_for
from tests.differential.scenario import Job
from tests.support.stage import QUIET, TappedPod

QUIET_SECONDS = 8
"""A worker that has started nothing for this long is taken to have done all that it will."""
RECOVERY_SECONDS = 30
DRAIN_SECONDS = 10
"""The longest that an idle worker may take to leave."""


def holds(condition, seconds):
    with suppress(HeadroomError):
        return wait_until(condition, "", seconds)
    return False


class Worker:
    """A plain worker's container."""

    def __init__(self, side, name, command, env):
        self._start = lambda: side.stage.processes.start(f"{name}.worker", command, env)
        self.process, self.is_drained, self.exits = self._start(), False, 0

    def keep_alive(self):
        """As the kubelet would."""
        if not self.is_drained and self.process.poll() is not None:
            self.exits += 1
            self.process = self._start()

    def drain(self):
        self.is_drained = True
        self.process.terminate()


class TappedWorker(Worker):
    def __init__(self, side, name, command, env):
        flags = [f"--redis-url={side.state_url}", f"--prefetch={side.scenario.prefetch}"]
        self.pod = TappedPod(
            side.stage.processes, name, command, env=env, sidecar_flags=flags, grace_seconds=120
        )
        self.process, self.is_drained, self.exits = self.pod.worker, False, 0

    def _start(self):
        self.pod.start_worker()
        return self.pod.worker

    def drain(self):
        self.is_drained = True
        self.pod.start_hook()


class Side:
    def __init__(self, stage, scenario, kind):
        self.stage, self.scenario, self._kind = stage, scenario, kind
        self.state_url, _ = stage.another_redis()
        self.workers, self._gate = [], stage.folder / "gate"
        self.broken_at = self.freed_at = 0
        self.has_recovered = False
        self._routing = scenario.routing, scenario.arguments
        stage.configure(task_default_queue="a", result_backend=self.state_url)
        self._app = stage.ledger.app
        self._app.conf.update(task_queues=queues_for(*self._routing), result_backend=None)
        if stage.on_rabbit:  # Faults befall the relay, and so only the workers.
            direct = stage.broker.url.replace(str(stage.broker.relay.port), str(stage.broker.rabbit.amqp), 1)
            self._app.conf.broker_write_url = direct
        self._is_relayed = scenario.broker != "redis"
        has_copies = scenario.routing in ("topic", "fanout")
        self._only_a = {"exchange": "", "routing_key": "a"} if has_copies else {"queue": "a"}
        self._is_over, self._restarting = threading.Event(), threading.Lock()

    def play(self):
        """Up to the point at which the workers have done all that they will."""
        scenario = self.scenario
        for queue in "ab" if scenario.broker == "sqs" else ():
            self.stage.broker.create(queue, most_receives=scenario.arguments.get("maxReceiveCount"))
        with self._app.connection_for_write() as connection:
            for queue in self._app.conf.task_queues[:2]:
                queue(connection.default_channel).declare()
        self._start_worker(scenario.queues)
        threading.Thread(target=self._keep_alive, daemon=True).start()
        assert self._answers_a_probe("first"), "the worker did not start"
        holds(lambda: not self._queued(), 5)
        self._send(scenario.scheduled)
        holds(lambda: not self._queued(), 1)
        self._send([Job(f"hold-{n}", "hold", str(self._gate), self._only_a) for n in range(scenario.blocked)])
        wait_until(
            lambda: sum(each.startswith("hold") for each in self.count("started")) == scenario.blocked,
            "slots",
        )
        self._send(scenario.flood + scenario.backlog)
        if scenario.has_neighbour:
            self._start_worker("b" if scenario.routing in ("topic", "fanout") else self._shared_queues)
            if (
                scenario.seconds_to_fault > 1
            ):  # It is to have had that time to work, however slowly it starts.
                wait_until(lambda: (self.stage.folder / "w1.ready").exists(), "the second worker")
        time.sleep(scenario.seconds_to_fault)
        self.broken_at = time.time()
        getattr(self, f"_fault_{scenario.fault.replace('-', '_').replace(' ', '_')}")()
        self._gate.touch()
        self.freed_at = time.time()
        self.has_recovered = self._answers_a_probe("last")
        self._send(scenario.later)
        self._await_quiet()

    def leaves_promptly(self):
        """Drain every worker that is left. Returns whether all have gone in time."""
        for worker in self.workers:
            if not worker.is_drained:
                worker.drain()
        return holds(lambda: all(each.process.poll() is not None for each in self.workers), DRAIN_SECONDS)

    def close(self):
        self._is_over.set()

    def count(self, event):
        return Counter(
            each.task_id for each in self.stage.ledger.entries(event) if "probe" not in each.task_id
        )

    def times(self, event, task_id):
        return [each.at for each in self.stage.ledger.entries(event) if each.task_id == task_id]

    @property
    def _shared_queues(self):
        return self.scenario.queues.removesuffix(",everyone")

    def _start_worker(self, queues):
        scenario, name = self.scenario, f"w{len(self.workers)}"
        older = Path(sys.prefix, f"celery-{scenario.celery}/bin/python")
        python = sys.executable if scenario.celery == "5.7" else str(older)
        flags = f"-n {name}@%h -P {scenario.pool} -c {scenario.slots} -Q {queues} {QUIET}"
        command = [python, "-m", "celery", "-A", "tests.differential.app", "worker", *flags.split()]
        config = dict(scenario.config)
        if self.stage.on_rabbit:
            config["broker_transport_options"] = {"confirm_publish": True}
        ready = str(self.stage.folder / f"{name}.ready")
        env = self.stage.env(config, APP_ROUTING=json.dumps(self._routing), APP_READY_FILE=ready)
        self.workers.append(self._kind(self, name, command, env))

    def _keep_alive(self):
        while not self._is_over.wait(0.5):
            with suppress(HeadroomError), self._restarting:
                for worker in self.workers:
                    worker.keep_alive()

    def _send(self, jobs):
        for job in jobs:
            self.stage.ledger.sent[job.id] = time.time()
            self._app.send_task(job.task, [job.seconds], task_id=job.id, **job.options)

    def _queued(self):
        return sum(self.stage.broker.queued(queue) for queue in self._shared_queues.split(","))

    def _answers_a_probe(self, name):
        """Each is sent anew, since its queue may drop it."""
        for _ in range(RECOVERY_SECONDS):
            self._send([Job(f"probe-{name}", seconds=0, options=self._only_a)])
            if holds(lambda: self.times("finished", f"probe-{name}"), 1):
                return True
        return False

    def _await_quiet(self):
        wanted = Counter({job.id: job.copies for job in self.scenario.jobs if job.id != "expires-soon"})
        wanted.update(f"canvas/{number}" for number in range(5 * ("canvas" in wanted)))
        seen, since = None, 0
        while True:
            if (counts := (self.count("started"), self.count("finished"))) != seen:
                seen, since = counts, time.monotonic()
            if time.monotonic() - since > (QUIET_SECONDS if wanted - counts[1] else 2):
                return
            time.sleep(0.3)

    def _fault_none(self):
        pass

    def _fault_drop(self):
        if self._is_relayed:
            self.stage.broker.stop()
            self.stage.broker.restart()
        else:
            for kind in ("normal", "pubsub"):
                self.stage.redis.client_kill_filter(_type=kind)
        time.sleep(3)

    def _fault_idle(self):
        if not self.stage.on_rabbit:
            self.stage.redis.config_set("timeout", 3)
        time.sleep(13 if self.stage.on_rabbit else 7)

    def _fault_restart(self):
        if self._is_relayed:
            self.stage.broker.stop()
        else:
            self.stage.redis.config_set("save", "3600 1")  # So that it saves as it stops.
            self.stage.server.terminate()
            self.stage.server.wait(30)
        time.sleep(2)
        self.stage.broker.restart()
        time.sleep(2)

    def _fault_full(self):
        self._refuse("maxmemory", 1)

    def _fault_read_only(self):
        self._refuse("min-replicas-to-write", 1)

    def _refuse(self, setting, value):
        """A worker that crashes stays down meanwhile. Otherwise the one that starts faster crashes more."""
        with self._restarting:
            self.stage.redis.config_set(setting, value)
            time.sleep(0.5)
            self._gate.touch()
            time.sleep(2)
            self.stage.redis.config_set(setting, 0)

    def _fault_delete(self):
        if not self.stage.on_rabbit:
            self.stage.redis.delete("a", *(f"a\x06\x16{step}" for step in (3, 6, 9)))
            return
        with self.stage.broker.channel() as channel:
            channel.queue_delete("a")
        holds(self._is_declared, 8)
        time.sleep(1)
        self._app.send_task("work", [0], task_id="after-deletion", exchange="", routing_key="a", declare=[])

    def _is_declared(self):
        with self.stage.broker.channel() as channel:
            return channel.queue_declare("a", passive=True)
        return False

    def _fault_kill(self):
        os.kill(int(Path(f"{self._gate}.hold-0").read_text()), signal.SIGKILL)
        time.sleep(2)

    def _fault_drain(self):
        self.workers[0].drain()
        time.sleep(2)
        self._start_worker(self.scenario.queues)

    def _fault_drain_and_drop(self):
        self.workers[0].drain()
        time.sleep(1)
        self.broken_at = time.time()
        self._fault_drop()
        self._start_worker(self.scenario.queues)
