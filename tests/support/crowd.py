"""A large fleet with no processes: sidecars' real heartbeats, stored by the real script."""

import time
from contextlib import suppress
from threading import Event, Thread

import redis

from heartbeat.encoding import encode
from heartbeat.keys import KEY_TTL_SECONDS
from heartbeat.models import BEAT_SECONDS
from tests.support.records import report, seen_pod
from tests.support.stage import ROOT

_KEYS = "headroom:heartbeats", "headroom:seen", "headroom:findings", "headroom:findings-fresh"
_BATCHES = 20


def crowd_of(pods, queues):
    return [
        seen_pod(
            report(queues=(f"queue-{number % queues:03}",), running=number % 5),
            name=f"pod-{number:04}",
            pool=f"pool-{number % queues:03}",
        ).heartbeat
        for number in range(pods)
    ]


class Crowd(Thread):
    def __init__(self, stage, heartbeats, every=BEAT_SECONDS):
        super().__init__()
        self._redis = stage.redis
        self._script = stage.redis.register_script((ROOT / "heartbeat/beat.lua").read_text())
        self._texts = [(each.pod.id, encode(each)) for each in heartbeats]
        self._pause = every / _BATCHES
        self._ended = Event()
        stage.callback(self.end)
        self.start()

    def end(self):
        self._ended.set()
        self.join()

    def run(self):
        due_at, batch = time.monotonic(), 0
        while not self._ended.wait(max(0, due_at - time.monotonic())):
            pipeline = self._redis.pipeline(transaction=False)
            for pod_id, text in self._texts[batch::_BATCHES]:
                pipeline.evalsha(self._script.sha, len(_KEYS), *_KEYS, pod_id, text, KEY_TTL_SECONDS)
            with suppress(redis.ConnectionError):
                self._redis.script_load(self._script.script)
                pipeline.execute()
            due_at, batch = max(due_at + self._pause, time.monotonic()), (batch + 1) % _BATCHES
