"""A fleet with no processes: one real pod's heartbeat, and its worker's, repeated under many names."""

import json
import time
from base64 import b64decode, b64encode
from dataclasses import dataclass

import redis

from headroom.local.processes import wait_until
from heartbeat.keys import KEY_TTL_SECONDS, Keys
from heartbeat.models import BEAT_SECONDS
from tests.support.stage import ROOT, Stage, eventually

CHANNEL = "/1.celeryev/worker.heartbeat"
_KEYS = Keys("headroom")
_BATCHES = 1000


@dataclass(frozen=True)
class Specimen:
    heartbeat: str
    event: str
    answer: str


def capture(stage: Stage) -> Specimen:
    """From a real sidecar and a busy prefork worker."""
    aggregator, pod = (
        stage.aggregator(),
        stage.pod("-c 4 -Q QUEUE", sidecar=["--pod-name=POD", "--pool=POOL"]),
    )
    stage.send(600, 2, queue="QUEUE")
    eventually(lambda: pod.values("running", "ack"), [[2, "early"]])
    with stage.redis.pubsub(ignore_subscribe_messages=True) as events:
        events.subscribe(CHANNEL)
        event = wait_until(lambda: events.get_message(timeout=1), "Celery's heartbeat")["data"]
    [heartbeat], [[node]] = stage.redis.hvals(_KEYS.heartbeats), pod.values("node")
    answer = stage.redis.get(f"{_KEYS.answers}:{node}")
    for process in (aggregator.process, pod.sidecar, pod.worker):
        stage.processes.kill(process)
    stage.redis.flushall()
    return Specimen(heartbeat.decode().replace(node, "w@POD"), event.decode(), answer.decode())


def generate(url: str, specimen: Specimen, pods: int, queues: int) -> None:
    """Until it is killed. As in a real fleet, the beats trickle in, and each differs from the last."""
    client = redis.Redis.from_url(url)
    sha = client.script_load((ROOT / "heartbeat/beat.lua").read_text())
    keys = _KEYS.heartbeats, _KEYS.seen, _KEYS.findings, _KEYS.findings_fresh
    beat, envelope = json.loads(specimen.heartbeat), json.loads(specimen.event)
    event, [worker], began_at = json.loads(b64decode(envelope["body"])), beat["workers"], time.time()

    def as_pod(text: str, number: int) -> str:
        names = {
            "POD": f"pod-{number}",
            "POOL": f"pool-{number % queues}",
            "QUEUE": f"queue-{number % queues}",
        }
        for placeholder, name in names.items():
            text = text.replace(placeholder, name)
        return text

    # What each worker would have answered to the one question.
    answer = json.dumps(json.loads(specimen.answer) | {"asked_at": began_at})
    client.mset({f"{_KEYS.answers}:w@pod-{number}": as_pod(answer, number) for number in range(pods)})
    for turn in range(10**9):
        time.sleep(max(0, began_at + turn * BEAT_SECONDS / _BATCHES - (now := time.time())))
        beat["age_seconds"] = worker["age_seconds"] = round(100 + now - began_at, 2)
        event |= {"timestamp": now, "processed": turn // _BATCHES, "active": 1 + turn // _BATCHES % 3}
        worker["reading"]["running"]["value"] = event["active"]
        text, pipeline = json.dumps(beat, separators=(",", ":")), client.pipeline(transaction=False)
        for number in range(turn % _BATCHES, pods, _BATCHES):
            pod_id = f"/pod-{number}/{beat['pod']['uid']}"
            pipeline.evalsha(sha, len(keys), *keys, pod_id, as_pod(text, number), KEY_TTL_SECONDS)
        # A worker does not beat in step with its sidecar.
        for number in range(7 * turn % _BATCHES, pods, _BATCHES):
            body = b64encode(json.dumps(event | {"hostname": f"w@pod-{number}"}).encode()).decode()
            pipeline.publish(CHANNEL, json.dumps(envelope | {"body": body}))
        pipeline.execute()
