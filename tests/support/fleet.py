"""A fleet under load, and two aggregators that are polled as KEDA would, while something is broken."""

import threading
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import grpc
from kombu.exceptions import OperationalError
from redis import RedisError

from tests.support.stage import LATE, eventually

BACKLOG, SLOTS = 150, 6
LOAD = 100 * BACKLOG / SLOTS
"""Of the queue `steady`, whose slots are busy until the end."""
TOLERANCE = 0.15
"""A worker that reconnects drops what it had prefetched."""
RPC_SECONDS = 2
STEADY = {"queue": "steady"}
STEADY_PLAN = STEADY | {"targetWaitSeconds": "60", "taskSeconds": "60", "arrivalRate": "0", "burstSlots": "0"}


class Answer(NamedTuple):
    at: float
    seconds: float
    question: str
    value: object
    """None for an error."""


class Fleet:
    """`steady` has a known load, on a plain pod, a tapped one and a bare worker. `celery` has short tasks."""

    def __init__(self, stage, *flags, url=None, envs=({}, {}, {})):
        self.stage, self._gate = stage, stage.folder / "gate"
        self._url, self._flags = url or stage.url, ("--stuck-seconds=8", *flags)
        self.emptied_between = (0, 0)
        """Then only the running tasks are sure to be left."""
        self.answers, self.accused = {}, set()
        self._stop, self._may_send = threading.Event(), threading.Lock()
        self._threads = []
        stage.callback(self._join)
        self.aggregators = [self._new_aggregator(env) for env in envs[:2]]
        # With gossip, garbage on the heartbeat channel ends Celery's own workers.
        stream = "-c 2 --without-gossip --without-mingle"
        steady = f"{stream} -Q steady --prefetch-multiplier 1"
        # On RabbitMQ, Celery's threads pool can hang as it restores its prefetch after reconnecting.
        threads = {"worker_enable_prefetch_count_reduction": not stage.on_rabbit}
        self.pods = [
            self._new_pod(stage.pod, "steady", steady, envs[0]),
            self._new_pod(stage.tapped_pod, "steady", f"-P threads {steady}", envs[1], config=threads),
            self._new_pod(stage.pod, "stream", stream, envs[2], config=LATE),
        ]
        self._bare = stage.bare_worker(f"-P threads {steady}", config=threads)
        self.send_backlog()
        for aggregator in self.aggregators:
            eventually(lambda each=aggregator: (each.value(**STEADY), each.queue("slots")), (LOAD, [2]), 90)
            eventually(lambda each=aggregator: isinstance(each.value(**STEADY_PLAN), float), True)
        self.plan = aggregator.value(**STEADY_PLAN)
        for aggregator in self.aggregators:
            self._start(self._poll, aggregator)
        self._start(self._stream)
        self._start(self._watch_liveness)
        time.sleep(2)

    def send_backlog(self):
        self.stage.send(str(self._gate), BACKLOG, task="until", queue="steady")

    def holder(self):
        def is_holder(aggregator):
            log = aggregator.log()
            return log.rfind("holds the lease") > log.rfind("has lost the lease")

        [found] = filter(is_holder, self.aggregators)
        return found

    def kill(self, aggregator):
        self.stage.processes.kill(aggregator.process)
        self.aggregators.remove(aggregator)

    def add_aggregator(self):
        self.aggregators.append(aggregator := self._new_aggregator({}))
        self._start(self._poll, aggregator)
        grpc.channel_ready_future(aggregator.keda.channel).result(45)

    @contextmanager
    def between_tasks(self):
        """kombu itself loses a message if the broker dies just as that is fetched."""
        with self._may_send:
            time.sleep(0.5)
            yield

    def assert_well_within(self, seconds):
        """From now. Well is right answers, and only those, for three seconds on end."""
        ended_at = time.monotonic()
        for aggregator in self.aggregators:
            answers = self.answers[aggregator]
            while (since := self._well_since(answers, ended_at)) > time.monotonic() - 3:
                assert since - ended_at <= seconds, (aggregator.name, aggregator.api("queues"))
                time.sleep(0.2)
            assert since - ended_at <= seconds

    def assert_no_harm(self, *, excused=(), may_repeat=False):
        self._join()
        answers = [answer for each in self.answers.values() for answer in each]
        assert max(answer.seconds for answer in answers) < RPC_SECONDS
        assert [each for each in answers if each.value is not None and not self._is_right(each)] == []
        assert self.accused == set()
        assert [each.poll() for each in (self._bare, *(pod.worker for pod in self.pods))] == [None] * 4
        self._gate.touch()
        ledger = self.stage.ledger
        if may_repeat and not self.stage.on_rabbit:  # It restores what workers dropped on losing the broker.
            options = ledger.app.conf.broker_transport_options | {"visibility_timeout": 0.1}
            self.stage.bare_worker(
                "-P threads -Q steady,celery", config={"broker_transport_options": options}
            )
        eventually(
            lambda: ledger.sent.keys() - {each.task_id for each in ledger.entries("finished")} - set(excused),
            set(),
        )
        assert may_repeat or ledger.balance().duplicated == 0

    def _is_right(self, answer):
        if answer.question == "active":
            return answer.value is True
        least = (
            SLOTS / BACKLOG
            if self.emptied_between[0] <= answer.at <= self.emptied_between[1]
            else 1 - TOLERANCE
        )
        return least <= answer.value / (LOAD if answer.question == "load" else self.plan) <= 1 + TOLERANCE

    def _well_since(self, answers, ended_at):
        latest = answers[-1].at if answers else 0
        if latest < time.monotonic() - RPC_SECONDS:
            return time.monotonic()
        return max([ended_at, *(each.at for each in answers if each.value is None)])

    def _new_pod(self, start, pool, flags, env, config=None):
        sidecar = [f"--redis-url={self._url}", f"--pool={pool}"]
        return start(flags, config=config, env=env, sidecar_env=env, sidecar=sidecar)

    def _new_aggregator(self, env):
        return self.stage.aggregator(*self._flags, url=self._url, env=env)

    def _start(self, job, *arguments):
        self.answers |= {each: [] for each in arguments}
        self._threads.append(threading.Thread(target=job, args=arguments))
        self._threads[-1].start()

    def _join(self):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _poll(self, aggregator):
        questions = {
            "load": lambda: aggregator.keda.metric(STEADY).metricValueFloat,
            "plan": lambda: aggregator.keda.metric(STEADY_PLAN).metricValueFloat,
            "active": lambda: aggregator.keda.is_active(STEADY),
        }
        while not self._stop.wait(0.3):
            for name, ask in questions.items():
                value, began_at = None, time.monotonic()
                with suppress(grpc.RpcError):
                    value = ask()
                self.answers[aggregator].append(
                    Answer(time.monotonic(), time.monotonic() - began_at, name, value)
                )

    def _stream(self):
        ledger = self.stage.ledger
        while not self._stop.wait(0.25):
            with self._may_send:
                try:
                    ledger.send(0.05, retry=False)
                except (OperationalError, RedisError, OSError):
                    ledger.sent.popitem()

    def _watch_liveness(self):
        while not self._stop.wait(0.2):
            self.accused |= {pod.name for pod in self.pods if (pod.run_dir / "stuck").exists()}
