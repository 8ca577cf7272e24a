"""A mixed fleet under load, with its two Redis servers and two aggregators, and its faults."""

import json
import math
import re
import signal
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import psutil
import redis
from kombu.exceptions import OperationalError

from aggregator.recovery.proof import VANISHED_SECONDS
from headroom.local.processes import LOOPBACK, free_port, wait_until
from tests.support.stage import LATE

PLACES = [
    ("prefork", True, {}),
    ("prefork", True, LATE),
    ("threads", True, {}),
    ("gevent", True, {}),
    ("prefork", False, {}),
    ("prefork", False, LATE),
    ("threads", False, {}),
]
"""An execution pool, whether it has the tap, and its settings."""
EVENTS = {
    "drain": 22,
    "kill a child": 14,
    "kill a worker": 18,
    "kill a pod": 12,
    "kill and restart a pod": 8,
    "freeze Redis": 4,
    "fill Redis": 4,
    "restart Redis": 4,
    "freeze an aggregator": 7,
    "kill an aggregator": 7,
}
"""With their weights. A Redis is the broker or the state, at even odds."""
TASK_SECONDS = {0.05: 60, 0.5: 20, 3: 10, 8: 10}
EVENT_SECONDS, TASKS_A_SECOND, GRACE_SECONDS = 1.0, 8, 6
DURABLE = ("--appendonly", "yes", "--appendfsync", "no")
"""A killed Redis then has all that it acknowledged."""
TRACED = ("--aof-timestamp-enabled", "yes", "--auto-aof-rewrite-percentage", "0")
"""Its file then tells each write and its second. That needs Redis 7."""
_SECOND_OR_PUSH = re.compile(
    rb'#TS:(\d+)|\r\n[LR]PUSH\r\n(?:[^\r]*\r\n){3}[^\r]*?"id": ?"([\w-]+)"', re.IGNORECASE
)


class Server:
    """A Redis that can be frozen, filled and restarted."""

    def __init__(self, stage, port):
        self._processes, self._port = stage.processes, port
        self._options = (*DURABLE, *TRACED, "--appendfilename", f"{port}.aof")
        self._process = stage.processes.start_redis(port, *self._options)
        self._faults = []
        self.lock = threading.Lock()
        self.url = f"redis://{LOOPBACK}:{port}/1"
        self.client = stage.enter_context(redis.Redis.from_url(self.url))

    def suffer(self, fault, seconds):
        with self.lock:
            began_at = time.time()
            if fault == "freeze Redis":
                freeze(self._process, seconds)
            elif fault == "fill Redis":
                self.client.config_set("maxmemory", 1)
                time.sleep(seconds)
                self.client.config_set("maxmemory", 0)
            else:
                self._processes.kill(self._process)
                time.sleep(seconds)
                self._process = self._processes.start_redis(self._port, *self._options)
            self._faults.append((began_at, time.time()))

    def last_queued(self):
        """By task id: the second in which it was last pushed to a list."""
        found, second = {}, 0
        for path in sorted(self._processes.folder.rglob(f"{self._port}.aof.*.incr.aof")):
            for stamp, task_id in _SECOND_OR_PUSH.findall(path.read_bytes()):
                second = int(stamp or second)
                found[task_id.decode()] = second
        return found

    def was_faulty(self, since, until):
        return any(start < until and since < end for start, end in self._faults)


def freeze(process, seconds):
    process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    process.send_signal(signal.SIGCONT)


class ChaosFleet:
    def __init__(self, stage, seed):
        self.stage, self._seed = stage, seed
        stage.stop_redis()
        self.broker, self.state = Server(stage, stage.port), Server(stage, free_port())
        self.is_tapped, self.history, self.heard = {}, defaultdict(list), set()
        self._is_over = threading.Event()
        self._locks = defaultdict(threading.Lock)
        self._aggregators = [self._new_aggregator() for _ in range(2)]
        self._pods = [self._new_pod(place).ready() for place in range(len(PLACES))]

    def run(self, count):
        """Returns how many events of each kind there were."""
        random, events = Random(self._seed), Counter()
        with ThreadPoolExecutor(32) as threads:
            background = [threads.submit(self._send), threads.submit(self._note_who_is_heard)]
            jobs = []
            try:
                for _ in range(count):
                    time.sleep(random.uniform(0, 2 * EVENT_SECONDS))
                    [event] = random.choices(list(EVENTS), EVENTS.values())
                    jobs.append(threads.submit(self._happen, event, Random(random.random())))
                    events[event] += 1
                    wait_until(lambda: sum(not each.done() for each in jobs[-50:]) < 6, "earlier events", 300)
                [each.result() for each in jobs]
            finally:
                self._is_over.set()
            [each.result() for each in background]
            list(threads.map(lambda pod: pod.delete(), self._pods))
        self._settle()
        return events

    def incidents(self):
        return list(map(json.loads, self.state.client.hvals("headroom:incidents")))

    def ended_at(self, pod, started_at):
        """When the first event that could have ended a task had run its course on its pod."""
        return min((at for at, _ in self.history[pod] if at >= started_at), default=math.inf)

    def _happen(self, event, random):
        seconds = random.uniform(1, 4)
        if "Redis" in event:
            random.choice([self.broker, self.state]).suffer(event, seconds)
        elif "aggregator" in event:
            with self._locks["aggregator", number := random.randrange(2)]:
                if "freeze" in event:
                    freeze(self._aggregators[number].process, seconds)
                else:
                    self.stage.processes.kill(self._aggregators[number].process)
                    self._aggregators[number] = self._new_aggregator()
        else:
            places = [
                place for place, (pool, *_) in enumerate(PLACES) if pool == "prefork" or "child" not in event
            ]
            with self._locks[place := random.choice(places)]:
                self._befall(event, place, random)

    def _befall(self, event, place, random):
        pod = self._pods[place]

        def note_its_end():
            self.history[pod.name].append((time.time(), event))

        if event == "kill a child" and pod.worker.poll() is None:
            with suppress(psutil.Error, IndexError):
                random.choice(pod.children()).kill()
            note_its_end()
        elif event == "kill and restart a pod":
            pod.vanish()
            note_its_end()
            pod.restart()
        else:
            if event == "kill a worker":
                self.stage.processes.kill(pod.worker)
                note_its_end()
                time.sleep(random.uniform(0, 2))
            pod.vanish() if event == "kill a pod" else pod.delete()
            note_its_end()
            self._pods[place] = self._new_pod(place)

    def _new_pod(self, place):
        pool, is_tapped, config = PLACES[place]
        start = self.stage.tapped_pod if is_tapped else self.stage.pod
        flags = f"-P {pool} -c 3 --without-mingle --without-gossip"
        sidecar = [f"--redis-url={self.state.url}", f"--pool=place{place}"]
        pod = start(flags, config=config, sidecar=sidecar, grace=GRACE_SECONDS)
        self.is_tapped[pod.name] = is_tapped
        return pod

    def _new_aggregator(self):
        return self.stage.aggregator(f"--broker-url={self.broker.url}", url=self.state.url)

    def _send(self):
        random, ledger = Random(self._seed), self.stage.ledger
        while not self._is_over.wait(random.expovariate(TASKS_A_SECOND)):
            try:
                ledger.send(*random.choices(list(TASK_SECONDS), TASK_SECONDS.values()), retry=False)
            except (OperationalError, redis.RedisError, OSError):
                ledger.sent.popitem()

    def _note_who_is_heard(self):
        while not self._is_over.wait(1):
            with suppress(redis.RedisError):
                self.heard.update(
                    each.decode().split("/")[1] for each in self.state.client.zrange("headroom:seen", 0, -1)
                )

    def _settle(self):
        """Wait out every silence, and then say as an operator that those pods are gone."""
        [each.ready() for each in self._aggregators]
        time.sleep(VANISHED_SECONDS + 10)
        silent = {
            json.loads(each)["header"]["pod"]["name"] for each in self.state.client.hvals("headroom:silences")
        }
        if silent:
            self.stage.headroom("parked", "gone", *silent, url=self.state.url)
        records = "headroom:manifests", "headroom:running-manifests"
        wait_until(lambda: not self.state.client.exists(*records), "the last recovery")
        time.sleep(3)
