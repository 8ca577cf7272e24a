"""The fleet benchmark's baseline: it reads and decodes what the aggregator reads, and does nothing with it.

It uses redis-py and the standard library's JSON, as anyone would at first.
"""

import json
import time
from base64 import b64decode
from itertools import chain

import redis

from benchmarks.generator import CHANNEL, KEYS, QUEUES, TASKS_A_SECOND
from heartbeat.store import batches


def read(url: str) -> None:
    """Until it is killed: each heartbeat of Celery's or of a sidecar's, and each new batch and message."""
    client, since, latest = redis.Redis.from_url(url), time.time(), {}
    events = client.pubsub(ignore_subscribe_messages=True)
    events.subscribe(CHANNEL)
    due_at = time.monotonic()
    while True:
        due_at += 1
        while event := events.get_message():
            json.loads(b64decode(json.loads(event["data"])["body"]))
        pods, since = client.zrangebyscore(KEYS.seen, since, "+inf"), time.time()
        for batch in batches(pods):
            read_heartbeats(client, batch, latest)
        pipeline = client.pipeline(transaction=False)
        for number in range(QUEUES):
            pipeline.lrange(f"queue-{number}", 0, TASKS_A_SECOND // QUEUES - 1)
        for text in chain.from_iterable(pipeline.execute()):
            json.loads(text)
        time.sleep(max(0, due_at - time.monotonic()))


def read_heartbeats(client: redis.Redis, pods, latest: dict[bytes, int]) -> None:
    for pod, text in zip(pods, client.hmget(KEYS.heartbeats, pods), strict=True):
        for number, _, rows in json.loads(text or "{}").get("activity") or ():
            if number > latest.get(pod, 0):
                latest[pod] = number
                json.loads(rows)
