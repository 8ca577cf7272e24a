"""A real Redis, with whatever real workers, sidecars and aggregators a test puts on it."""

import itertools
import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from functools import cache
from pathlib import Path

import grpc
import psutil
import pytest
import redis

from headroom.local.aggregator import LocalAggregator
from headroom.local.http import get
from headroom.local.ledger import Ledger
from headroom.local.pod import LocalPod
from headroom.local.processes import HEADROOM, LOOPBACK, Processes, free_port, wait_until
from tests.support.brokers import RabbitVhost, RedisDatabase
from tests.support.forking import headroom
from tests.support.relay import Relay

ROOT = Path(__file__).parents[2]
WORKER_PYTHON = os.environ.get("WORKER_PYTHON", sys.executable)
"""Another environment's interpreter runs the workers on that environment's Celery."""
QUIET = "--without-heartbeat --without-gossip --without-mingle"
NO_REMOTE_CONTROL = {"worker_enable_remote_control": False}
LATE = {"task_acks_late": True}
EVERY_POOL = [
    pytest.param(pool, marks=() if pool == "eventlet" else pytest.mark.every_celery)
    for pool in ("prefork", "threads", "gevent", "eventlet", "solo")
]


@cache
def celery_version():
    words = subprocess.check_output([WORKER_PYTHON, "-m", "celery", "--version"], text=True).split(".")
    return int(words[0]), int(words[1])


def celery(flags="", name="w"):
    command = [WORKER_PYTHON, "-m", "celery", "-A", "tests.support.app", "worker", "-n", f"{name}@%h"]
    return command + shlex.split(flags)


def in_shell(command):
    """Without exec, so the shell stays in the way."""
    return ["/bin/sh", "-c", f"{shlex.join(command)}; echo bye"]


def supervisord(folder, **commands):
    programs = "".join(
        f"[program:{name}]\ncommand={shlex.join(command).replace('%', '%%')}\nautorestart=true\n"
        for name, command in commands.items()
    )
    (folder / "supervisord.conf").write_text(f"[supervisord]\nnodaemon=true\nchildlogdir=.\n{programs}")
    return [sys.executable, "-m", "supervisor.supervisord", "-c", "supervisord.conf"]


def eventually(read, expected, seconds=45):
    """Wait until read() gives the expected value, and otherwise fail with the last one.

    What it looks into may be missing or None for a while. That is an error only once the time is up.
    """
    give_up_at = time.monotonic() + seconds
    while time.monotonic() < give_up_at:
        with suppress(LookupError, TypeError):
            if read() == expected:
                return
        time.sleep(0.2)
    assert read() == expected


def throughout(seconds, read, expected):
    ends_at = time.monotonic() + seconds
    while time.monotonic() < ends_at:
        assert read() == expected
        time.sleep(0.2)


class Pod(LocalPod):
    def probe(self, name):
        return get(self.port, f"/{name}", seconds=45)  # /drained answers only when the workers have gone.

    def status(self):
        code, body = get(self.port, "/status")
        return json.loads(body) if code == 200 else {"state": None, "workers": [], "drain": None}

    def state(self):
        return self.status()["state"]

    def facts(self, *names):
        """The values and sources of these facts, for each worker."""
        readings = [worker["reading"] for worker in self.status()["workers"]]
        return [[(each[name]["value"], each[name]["source"]) for name in names] for each in readings]

    def values(self, *names):
        return [[value for value, _ in facts] for facts in self.facts(*names)]

    def drain(self, *fields):
        return [(self.status()["drain"] or {}).get(field) for field in fields]

    def start_drain(self):
        return self._processes.start(f"{self.name}.drain", [*HEADROOM, "drain", f"--run-dir={self.run_dir}"])

    def log(self, container):
        return self._processes.log(f"{self.name}.{container}")

    def ready(self):
        eventually(self.state, "ready")
        return self

    def vanish(self):
        """As with its node: the sidecar sees nothing of the worker's end."""
        self._processes.kill(self.sidecar)
        self._processes.kill(self.worker)

    def children(self):
        return psutil.Process(self.worker.pid).children()

    def restart(self):
        """Both containers, as after the whole pod was killed. The run directory stays."""
        self._start(*self._started_with)

    def _start(self, command, env):
        self._started_with = command, env
        super()._start(command, env)


class TappedPod(Pod):
    """Its sidecar starts first, and watches a bystander: it cannot see or signal the worker's processes."""

    def _start(self, command, env):
        self._started_with = command, env
        self._watched = self._processes.start(f"{self.name}.bystander", ["sleep", "3600"])
        self.sidecar = self.start_sidecar()
        wait_until(lambda: self.probe("healthz")[0] == 200, "the tap to be in place")
        self._command, self._env = command, self._with_tap(env)
        self.start_worker()

    def _with_tap(self, env):
        return env | {"PYTHONPATH": f"{self.run_dir / 'tap'}{os.pathsep}{env['PYTHONPATH']}"}

    def start_worker(self):
        self.worker = self._processes.start(f"{self.name}.worker", self._command, self._env)

    def kill_worker(self):
        self._processes.kill(self.worker)

    def tally(self, *fields, queue="celery"):
        [[tallies]] = self.values("tallies") or [[None]]
        return [(tallies or {}).get(queue, {}).get(field) for field in fields]

    def tap_lines(self):
        return [line for line in self.log("worker").splitlines() if "headroom tap" in line]


class TappedPodInSight(TappedPod):
    """With a shared PID namespace too."""

    def _start(self, command, env):
        wait = 'until [ -e "$0/uid" ]; do sleep 0.1; done; exec "$@"'
        Pod._start(self, ["/bin/sh", "-c", wait, str(self.run_dir), *command], self._with_tap(env))


class Aggregator(LocalAggregator):
    def log(self):
        return self._processes.log(self.name)

    def value(self, **metadata):
        """The metric, or the name of the gRPC status."""
        try:
            return round(self.keda.metric(metadata).metricValueFloat, 3)
        except grpc.RpcError as error:
            return error.code().name

    def active(self, **metadata):
        try:
            return self.keda.is_active(metadata)
        except grpc.RpcError as error:
            return error.code().name

    def queue(self, *fields, name="celery"):
        found = next((each for each in self.api("queues").get("queues", []) if each["name"] == name), {})
        return [found.get(field) for field in fields]

    def workers(self, *fields):
        return [[each[field] for field in fields] for each in self.api("workers").get("workers", [])]

    def pool(self, name="pod"):
        return next((each for each in self.api("queues").get("pools", []) if each["name"] == name), {})

    def ready(self):
        self.wait_until_ready()
        return self

    def delete(self):
        """As a kubelet does, since release 3fd14e4 can miss SIGTERM while it orders a queue."""
        self._processes.stop(self.process, grace_seconds=10)

    def diagnoses(self):
        """The text of each, by kind."""
        found = self.api("diagnoses").get("diagnoses", [])
        return {each["kind"]: f"{each['subject']}: {each['problem']}" for each in found}

    def incidents(self, *fields):
        return [[each[field] for field in fields] for each in self.api("queues").get("incidents") or []]

    def lost(self):
        return self.api("queues").get("lost")


class Stage(ExitStack):
    """That Redis is the broker too, unless a RabbitMQ is given or SQS is asked for."""

    def __init__(self, folder, rabbit=None, processes=Processes, *, on_sqs=False):
        super().__init__()
        self.folder = folder
        self.processes = self.enter_context(processes(folder))
        self.port = free_port()
        self.url = f"redis://{LOOPBACK}:{self.port}/1"
        self.server = self.processes.start_redis(self.port)
        self.redis = self.enter_context(redis.Redis.from_url(self.url))
        self.broker = self.enter_context(closing(RabbitVhost(rabbit))) if rabbit else RedisDatabase(self)
        if on_sqs:
            from tests.support.sqs import SqsAccount  # botocore is slow to import.

            self.broker = self.enter_context(closing(SqsAccount(self.processes)))
        self.on_rabbit = bool(rabbit)
        self._names = itertools.count()
        self.configure()

    def configure(self, **config):
        """Celery settings for the producer and all later workers."""
        self.ledger = self.enter_context(
            closing(Ledger(self.folder, self.broker.url, self.broker.config | config))
        )
        # So that a task is in the broker once it is sent. Only the producer: a gevent worker could hang.
        if self.on_rabbit and "broker_transport_options" not in config:
            self.ledger.app.conf.broker_transport_options = {"confirm_publish": True}
        self.send = self.ledger.send

    def use_broker(self, url, **config):
        self.broker.url = url
        self.configure(**config)

    def relay_to(self, port):
        return self.enter_context(closing(Relay(port)))

    def env(self, config=None, **variables):
        path = os.pathsep.join([str(ROOT), *filter(None, [variables.pop("PYTHONPATH", None)])])
        return self.ledger.worker_env(**config or {}) | {"PYTHONPATH": path, "NOSETPS": "1"} | variables

    def pod(
        self,
        flags="-c 2",
        *,
        wrap=list,
        command=None,
        config=None,
        env=None,
        sidecar=(),
        sidecar_env=None,
        grace=30,
        kind=Pod,
        program=HEADROOM,
    ):
        name = f"pod-{next(self._names)}"
        return kind(
            self.processes,
            name,
            command or wrap(celery(flags, name)),
            env=self.env(config, **env or {}),
            sidecar_flags=[f"--redis-url={self.url}", *sidecar],
            sidecar_env=sidecar_env,
            grace_seconds=grace,
            program=program,
        )

    def tapped_pod(self, flags="-c 2", *, config=None, kind=TappedPod, **options):
        """With everything off that could show the worker from outside."""
        return self.pod(f"{flags} {QUIET}", config=NO_REMOTE_CONTROL | (config or {}), kind=kind, **options)

    def fitted_pod(self, flags="-c 2", **options):
        return self.tapped_pod(flags, sidecar=["--prefetch=fit"], **options).ready()

    def sitecustomize(self, text):
        """The variables for a process that runs this as it starts."""
        (self.folder / "own").mkdir(exist_ok=True)
        (self.folder / "own/sitecustomize.py").write_text(text)
        return {"PYTHONPATH": str(self.folder / "own")}

    def headroom(self, *arguments, url=None):
        return headroom(*arguments, f"--redis-url={url or self.url}")

    def parked(self, *fields, url=None):
        with redis.Redis.from_url(url or self.url) as client:
            tasks = map(json.loads, client.hvals("headroom:parked"))
        return sorted([task[field] for field in fields] for task in tasks)

    def store_heartbeat(self, pod_id, text):
        keys = "headroom:heartbeats", "headroom:seen", "headroom:findings", "headroom:findings-fresh"
        self.redis.eval((ROOT / "heartbeat/beat.lua").read_text(), len(keys), *keys, pod_id, text, 60)

    def in_broker(self, queue="celery"):
        """How many tasks are queued, and how many are held."""
        return self.broker.queued(queue), self.broker.held(queue)

    def queued_ids(self, key="celery"):
        """The next to be taken comes first."""
        return self.broker.queued_ids(key)

    def finish_elsewhere(self):
        self.bare_worker("-P threads -c 30 --without-mingle", APP_LATE_TASK="1")
        self.assert_each_ran_once()

    def bare_worker(self, flags="-c 2", *, config=None, **env):
        name = f"bare-{next(self._names)}"
        return self.processes.start(name, celery(flags, name), self.env(config, **env))

    def aggregator(self, *flags, url=None, env=None, program=HEADROOM):
        """With an empty URL, it has no --redis-url."""
        name = f"aggregator-{next(self._names)}"
        return self.enter_context(
            closing(
                Aggregator(
                    self.processes,
                    self.url if url is None else url,
                    *self.broker.flags,
                    *flags,
                    name=name,
                    env=env,
                    program=program,
                )
            )
        )

    def stop_redis(self):
        self.processes.kill(self.server)

    def restart_redis(self, *options):
        self.server = self.processes.start_redis(self.port, *options)

    def another_redis(self):
        """Its URL, and a client."""
        self.processes.start_redis(port := free_port())
        url = f"redis://{LOOPBACK}:{port}/0"
        return url, self.enter_context(redis.Redis.from_url(url))

    def show_logs(self):
        """pytest shows them only for a test that fails."""
        logs = {path.stem: self.processes.log(path.stem) for path in sorted(self.folder.glob("*.log"))}
        for name, text in logs.items():
            if name != "redis":
                print(f"--- {name}\n{text[-2500:]}")
        return logs

    def count(self, event):
        return len(self.ledger.entries(event))

    def wait_for(self, event, count):
        wait_until(lambda: self.count(event) >= count, f"{count} tasks to have {event}")

    def assert_each_ran_once(self):
        sent = len(self.ledger.sent)
        eventually(self.ledger.balance, (sent, sent, 0, 0))
