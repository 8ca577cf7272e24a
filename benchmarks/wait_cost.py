"""What measuring waits adds to the aggregator's CPU at 5,000 tasks a second, beside a release without it.

A generator plays 250 tapped pods on ten queues. It moves real messages through the broker, and sums them up
with the tap's own code. Run `make releases` first.
"""

import json
import multiprocessing
import sys
import time
import uuid
from collections import deque
from random import Random
from statistics import median

import redis

from benchmarks.bench import fresh_stage, judge, millicores, show
from headroom.local.processes import HEADROOM
from heartbeat.keys import KEY_TTL_SECONDS, Keys
from heartbeat.models import BEAT_SECONDS
from sidecar.reporting.activity import RecentActivity
from sidecar.tap.headroom_tap.activity import Activity
from tests.released.installs import Release
from tests.support.stage import ROOT, eventually

PODS, QUEUES, NAMES_PER_QUEUE, SECONDS, ROUNDS = 250, 10, 5, 15, 3
TURNS_A_SECOND = 10
RELEASE = Release("3fd14e4f12bd").program
_KEYS = Keys("headroom")


def capture(stage):
    """A real tapped pod's heartbeat, and a real message."""
    pod = stage.tapped_pod("-c 4 -Q QUEUE", sidecar=["--pod-name=POD", "--pool=POOL"])
    stage.send(0, 60, queue="QUEUE")
    eventually(lambda: pod.tally("started", queue="QUEUE"), [60])
    time.sleep(BEAT_SECONDS + 1)
    [heartbeat], [[node]] = stage.redis.hvals(_KEYS.heartbeats), pod.values("node")
    for process in (pod.sidecar, pod.worker):
        stage.processes.kill(process)
    stage.send(0, queue="QUEUE", task="NAME")
    message = json.loads(stage.redis.rpop("QUEUE"))
    message["headers"]["id"] = message["properties"]["delivery_tag"] = "TASK_ID"
    return heartbeat.decode().replace(node, "w@POD"), json.dumps(message)


def generate(url, heartbeat, message, rate, wait_seconds, has_activity):
    """Until it is killed. A task spends `wait_seconds` in its queue, and a fifth of that in prefetch."""
    client, random, beat = redis.Redis.from_url(url), Random(0), json.loads(heartbeat)
    sha = client.script_load((ROOT / "heartbeat/beat.lua").read_text())
    keys = _KEYS.heartbeats, _KEYS.seen, _KEYS.findings, _KEYS.findings_fresh
    began_at, [worker] = time.time(), beat["workers"]
    taps, sidecars = [Activity() for _ in range(PODS)], [RecentActivity(began_at) for _ in range(PODS)]
    queued, held, started = deque(), deque(), [0] * PODS
    for turn in range(10**9):
        time.sleep(max(0, began_at + turn / TURNS_A_SECOND - time.time()))
        now, pipeline = time.time(), client.pipeline(transaction=False)
        for number in range(QUEUES):
            queue, names = f"queue-{number}", [f"app.task_{each}" for each in range(NAMES_PER_QUEUE)]
            tasks = [
                (str(uuid.uuid4()), random.choice(names)) for _ in range(rate // QUEUES // TURNS_A_SECOND)
            ]
            text = message.replace("QUEUE", queue)
            texts = {key: text.replace("TASK_ID", key).replace("NAME", name) for key, name in tasks}
            pipeline.lpush(queue, *texts.values())
            queued.append((now + wait_seconds, number, tasks, texts))
            while queued and queued[0][0] <= now:
                _, which, _, taken = each = queued.popleft()
                pipeline.rpop(f"queue-{which}", len(taken))
                entries = {key: f'[{text}, "", "queue-{which}"]' for key, text in taken.items()}
                pipeline.hset("unacked", mapping=entries).zadd("unacked_index", dict.fromkeys(taken, now))
                held.append((now + wait_seconds / 5, *each[1:]))
            while held and held[0][0] <= now:
                _, which, acknowledged, taken = held.popleft()
                pipeline.zrem("unacked_index", *taken).hdel("unacked", *taken)
                for key, name in acknowledged:
                    started[pod := random.randrange(which, PODS, QUEUES)] += 1
                    taps[pod].start(f"queue-{which}", name, (now, wait_seconds / 5, key, 0, False))
                    taps[pod].finish(f"queue-{which}", name, "succeeded", random.lognormvariate(-2, 0.7))
        beat["age_seconds"] = worker["age_seconds"] = round(100 + now - began_at, 2)
        for pod in range(turn % (turns := round(BEAT_SECONDS * TURNS_A_SECOND)), PODS, turns):
            new = [taps[pod].batches[-1]] if taps[pod].seal(now, is_last=True) else []
            beat["activity"] = sidecars[pod].update(new, now) if has_activity else None
            worker["reading"]["tallies"]["value"]["QUEUE"]["started"] = started[pod]
            text = json.dumps(beat, separators=(",", ":")).replace("POD", f"pod-{pod}")
            text = text.replace("POOL", f"pool-{pod % QUEUES}").replace("QUEUE", f"queue-{pod % QUEUES}")
            pipeline.evalsha(sha, len(keys), *keys, f"/pod-{pod}/{beat['pod']['uid']}", text, KEY_TTL_SECONDS)
        pipeline.execute()


def cost(stage, specimen, rate, wait_seconds, program):
    stage.redis.flushall()
    arguments = stage.url, *specimen, rate, wait_seconds, program is HEADROOM
    generator = multiprocessing.get_context("spawn").Process(target=generate, args=arguments, daemon=True)
    generator.start()
    aggregator = stage.aggregator(program=program).ready()
    try:
        with millicores(aggregator.process.pid) as figures:
            time.sleep(SECONDS)
        if program is HEADROOM:
            [wait] = aggregator.queue("measured_wait", name="queue-0")
            show(
                f"  a queue's p95, of a true {1.2 * wait_seconds:g} s", f"{wait['p95']} s, of {wait['tasks']}"
            )
    finally:
        generator.kill()
        stage.processes.kill(aggregator.process)
    return figures[0]


def run(rate):
    with fresh_stage() as stage:
        specimen = capture(stage)
        for name, wait_seconds in (("taken at once", 0), ("each waiting 3 s", 2.5)):
            pairs = [
                [cost(stage, specimen, rate, wait_seconds, each) for each in (RELEASE, HEADROOM)]
                for _ in range(ROUNDS)
            ]
            added, baseline = (
                median(ours - theirs for theirs, ours in pairs),
                median(each[0] for each in pairs),
            )
            title = f"{rate:,} tasks a second, {name}: CPU added"
            judge(title, added, "millicores", under=50, baseline=f"to {baseline:.0f}")


if __name__ == "__main__":
    for each in sys.argv[1:] or ["5000"]:
        run(int(each))
