"""A fleet with no processes: what its pods, workers and producers would send to Redis, second by second.

Each heartbeat, message and event is a real one with other values, and activity is summed up by the tap's own
code. Two cores cannot make a large fleet's traffic as fast as it is sent, so it is recorded and replayed.
"""

import json
import math
import pickle
import socket
import time
import uuid
from base64 import b64decode, b64encode
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import NamedTuple
from urllib.parse import urlsplit

import hiredis

from headroom.local.processes import LOOPBACK, wait_until
from heartbeat.keys import KEY_TTL_SECONDS, Keys
from heartbeat.models import BEAT_SECONDS
from heartbeat.store import batches
from sidecar.celery.tap_view import is_listed
from sidecar.reporting.activity import RecentActivity
from sidecar.tap.headroom_tap.activity import Activity
from tests.support.stage import ROOT, Stage, eventually

CHANNEL = "/1.celeryev/worker.heartbeat"
QUEUES, TASKS_A_SECOND, CHURN_A_MINUTE = 200, 5000, 0.01
SLOTS, BUSY_SHARE, TURNS_A_SECOND = 4, 0.8, 50
MOST_WAIT_SECONDS, WAVE_SECONDS = 8, 40
"""Each queue's backlog swells to this wait and shrinks to nothing, in a wave of its own."""
KEYS = Keys("headroom")


class Specimen(NamedTuple):
    heartbeat: str
    event: str
    answer: str
    message: str


def capture(stage: Stage) -> Specimen:
    """From real pods: a tapped one that has run some tasks and runs another, and one that is inspected."""
    aggregator = stage.aggregator()
    pod = stage.tapped_pod(f"-c {SLOTS} -Q QUEUE", sidecar=["--pod-name=POD", "--pool=POOL"])
    stage.send(0, 20, queue="QUEUE")
    stage.send(600, queue="QUEUE")
    eventually(lambda: pod.tally("started", "running", queue="QUEUE"), [21, 1])
    time.sleep(BEAT_SECONDS + 0.5)
    [heartbeat], [[node]] = stage.redis.hvals(KEYS.heartbeats), pod.values("node")
    for process in (pod.sidecar, pod.worker):
        stage.processes.kill(process)
    bare = stage.bare_worker(f"-c {SLOTS} -Q QUEUE")
    eventually(
        lambda: [b'"ack":"early"' in stage.redis.get(key) for key in stage.redis.keys(f"{KEYS.answers}:*")],
        [True],
    )
    with stage.redis.pubsub(ignore_subscribe_messages=True) as events:
        events.subscribe(CHANNEL)
        event = wait_until(lambda: events.get_message(timeout=1), "Celery's heartbeat")["data"]
    answer = stage.redis.get(*stage.redis.keys(f"{KEYS.answers}:*"))
    for process in (aggregator.process, bare):
        stage.processes.kill(process)
    time.sleep(1.5)  # For its last poll to end.
    [task_id] = stage.send(0, queue="QUEUE", task="NAME")
    message = json.loads(stage.redis.rpop("QUEUE"))
    message["properties"]["delivery_tag"] = task_id
    stage.redis.flushall()
    texts = heartbeat.decode().replace(node, "w@POD"), event.decode(), answer.decode()
    return Specimen(*texts, json.dumps(message).replace(task_id, "TASK_ID"))


@dataclass
class Pod:
    number: int
    queue: int
    born_at: float
    tap: Activity = field(default_factory=Activity)
    sidecar: RecentActivity = field(default_factory=lambda: RecentActivity(0))
    started: int = 0
    running: dict = field(default_factory=dict)
    """By id: when each task started, and when it will end."""
    ended: deque = field(default_factory=lambda: deque(maxlen=50))


class Fleet:
    """Tapped pods that work through moving backlogs. With `is_bare`, workers that only send heartbeats."""

    def __init__(self, specimen: Specimen, size: int, sha: str, *, is_bare: bool) -> None:
        self.specimen, self.sha, self.is_bare, self.random = specimen, sha, is_bare, Random(0)
        self.pods = [Pod(number, number % QUEUES, -1000) for number in range(size)]
        self.queued = [deque() for _ in range(QUEUES)]
        self.held, self.made, self.owed = [], size, 0.0
        self.beat, self.envelope = json.loads(specimen.heartbeat), json.loads(specimen.event)
        self.event = json.loads(b64decode(self.envelope["body"]))
        self.envelope_text = json.dumps(self.envelope | {"body": "BODY", "headers": {"hostname": "w@POD"}})
        self.ended = self.beat["workers"][0]["reading"]["finished"]["value"][0]
        self.began_at = time.time()

    def turn(self, number: int):
        """The commands of one turn."""
        now, period = number / TURNS_A_SECOND, round(BEAT_SECONDS * TURNS_A_SECOND)
        if not self.is_bare:
            yield from self.work(now)
        # Half of the churn is pods that go, and half is pods that come.
        self.owed += len(self.pods) * CHURN_A_MINUTE / 2 / 60 / TURNS_A_SECOND
        if self.owed >= 1:
            gone = self.pods[place := self.random.randrange(len(self.pods))]
            yield self.event_of(gone, "worker-offline")
            yield from () if self.is_bare else [self.beat_of(gone, now, is_last=True)]
            self.pods[place], self.made, self.owed = (
                Pod(self.made, gone.queue, now),
                self.made + 1,
                self.owed - 1,
            )
            yield self.event_of(self.pods[place], "worker-online")
            yield from [self.answer_of(self.pods[place])] * self.is_bare
        for pod in () if self.is_bare else self.pods[number % period :: period]:
            yield self.beat_of(pod, now)
        for pod in self.pods[
            7 * number % period :: period
        ]:  # A worker does not beat in step with its sidecar.
            if self.is_bare:
                pod.started += self.random.random() < TASKS_A_SECOND * BEAT_SECONDS / len(self.pods)
                pod.running = dict.fromkeys(range(self.random.randrange(SLOTS)))
            yield from [self.answer_of(pod)] * (self.is_bare and number < period)
            yield self.event_of(pod, "worker-heartbeat")

    def work(self, now: float):
        """Each task is published, waits, is held by a worker for one turn, and then starts."""
        random, stamp = self.random, self.began_at + now
        mean_seconds = BUSY_SHARE * SLOTS * len(self.pods) / TASKS_A_SECOND
        for batch in batches(self.held):
            yield from (("ZREM", "unacked_index", *batch), ("HDEL", "unacked", *batch))
        self.held = []
        for queue, count in Counter(
            random.choices(range(QUEUES), k=TASKS_A_SECOND // TURNS_A_SECOND)
        ).items():
            ids = [str(uuid.UUID(int=random.getrandbits(128))) for _ in range(count)]
            self.queued[queue].extend((now, each) for each in ids)
            yield "LPUSH", f"queue-{queue}", *(self.message_of(queue, each) for each in ids)
        for queue, waiting in enumerate(self.queued):
            wait = max(0, MOST_WAIT_SECONDS * math.sin(2 * math.pi * (now / WAVE_SECONDS + queue / QUEUES)))
            while waiting and waiting[0][0] + wait <= now:
                task_id = waiting.popleft()[1]
                yield "RPOP", f"queue-{queue}"
                yield "HSET", "unacked", task_id, f'[{self.message_of(queue, task_id)}, "", "queue-{queue}"]'
                yield "ZADD", "unacked_index", stamp + len(self.held) / 1e6, task_id
                self.held.append(task_id)
                some = (self.pods[random.randrange(queue, len(self.pods), QUEUES)] for _ in range(3))
                pod = min(some, key=lambda each: len(each.running))
                pod.started += 1
                pod.running[task_id] = now, now + mean_seconds * random.lognormvariate(-0.245, 0.7)
                pod.tap.start(f"queue-{queue}", f"app.task_{queue}", (now, 0.02, task_id, 0, False))

    def message_of(self, queue: int, task_id: str) -> str:
        text = self.specimen.message.replace("QUEUE", f"queue-{queue}").replace("NAME", f"app.task_{queue}")
        return text.replace("TASK_ID", task_id)

    def event_of(self, pod: Pod, kind: str):
        said = {"type": kind, "hostname": f"w@pod-{pod.number}", "processed": pod.started}
        said |= {"active": min(SLOTS, len(pod.running))}
        said |= {} if self.is_bare else {"pid": self.beat["workers"][0]["pid"]}
        body = b64encode(json.dumps(self.event | said).encode()).decode()
        text = self.envelope_text.replace("POD", f"pod-{pod.number}").replace("BODY", body)
        return "PUBLISH", CHANNEL.replace("heartbeat", kind.removeprefix("worker-")), text

    def answer_of(self, pod: Pod):
        """What the worker would have replied to the aggregator's one question."""
        answer = json.loads(self.specimen.answer.replace("QUEUE", f"queue-{pod.queue}"))
        return (
            "SET",
            f"{KEYS.answers}:w@pod-{pod.number}",
            json.dumps(answer | {"asked_at": 2e9, "answered_at": 2e9}),
        )

    def beat_of(self, pod: Pod, now: float, *, is_last: bool = False):
        queue, name, beat = f"queue-{pod.queue}", f"app.task_{pod.queue}", self.beat
        for task_id, (started_at, ends_at) in list(pod.running.items()):
            if ends_at <= now or is_last:
                del pod.running[task_id]
                pod.tap.finish(queue, name, "succeeded", ends_at - started_at)
                pod.ended.appendleft((min(ends_at, now), round(ends_at - started_at, 4), task_id))
        new = [pod.tap.batches[-1]] if pod.tap.seal(now, is_last=True) else []
        [worker], task = beat["workers"], {"name": name, "queue": queue}
        reading, running = worker["reading"], list(pod.running.items())[:SLOTS]
        beat["age_seconds"] = worker["age_seconds"] = round(now - pod.born_at, 2)
        beat["activity"], worker["cpu_millicores"] = pod.sidecar.update(new, now), self.random.randrange(500)
        worker["idle_seconds"] = round(now - (pod.ended[0][0] if pod.ended else pod.born_at), 2)
        reading["running"]["value"] = len(running)
        reading["tallies"]["value"]["QUEUE"] = {
            "running": len(running),
            "started": pod.started,
            "outcomes": {"succeeded": pod.started - len(pod.running)},
        }
        reading["tasks"]["value"] = [
            task | {"state": "running", "age_seconds": round(now - at, 2), "id": key}
            for key, (at, _) in running
        ]
        reading["finished"]["value"] = [
            self.ended | task | {"age_seconds": round(now - at, 2), "duration_seconds": seconds, "id": key}
            for count, (at, seconds, key) in enumerate(pod.ended)
            if is_listed(count, now - at)
        ]
        drain = {"id": "1", "seconds": 0.1, "deadline_in_seconds": 30, "tasks_left": 0, "outcome": {}}
        whole = beat | {"state": "stopped", "workers": [], "drain": drain} if is_last else beat
        text = json.dumps(whole, separators=(",", ":")).replace("POD", f"pod-{pod.number}")
        text = text.replace("POOL", f"pool-{pod.queue}").replace("QUEUE", queue)
        keys = KEYS.heartbeats, KEYS.seen, KEYS.findings, KEYS.findings_fresh
        return (
            "EVALSHA",
            self.sha,
            len(keys),
            *keys,
            f"/pod-{pod.number}/{beat['pod']['uid']}",
            text,
            KEY_TTL_SECONDS,
        )


def record(stage: Stage, specimen: Specimen, size: int, seconds: float, path: Path, *, is_bare: bool) -> None:
    """Write each turn's commands to a file."""
    fleet = Fleet(specimen, size, load_beat(stage), is_bare=is_bare)
    with path.open("wb") as file:
        for turn in range(round(seconds * TURNS_A_SECOND)):
            pickle.dump(b"".join(map(hiredis.pack_command, fleet.turn(turn))), file)


def load_beat(stage: Stage) -> str:
    return stage.redis.script_load((ROOT / "heartbeat/beat.lua").read_text())


def replay(url: str, path: Path) -> None:
    """Send each turn's commands at its time, until they run out."""
    with socket.create_connection((LOOPBACK, urlsplit(url).port)) as redis, path.open("rb") as file:
        redis.sendall(hiredis.pack_command(("CLIENT", "REPLY", "OFF")))
        redis.sendall(hiredis.pack_command(("SELECT", urlsplit(url).path[1:])))
        began_at, turn = time.monotonic(), 0
        while file.peek(1):
            time.sleep(max(0, began_at + (turn := turn + 1) / TURNS_A_SECOND - time.monotonic()))
            redis.sendall(pickle.load(file))
