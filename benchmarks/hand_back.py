"""How long a tapped worker's drain takes to hand back many tasks with an ETA."""

import json
import sys
import uuid

from benchmarks.bench import fresh_stage, judge, slowest_command, time_until
from heartbeat.store import batches
from tests.support.stage import eventually


def run(tasks: int) -> None:
    with fresh_stage(under="/dev/shm") as stage:
        stage.send(0, countdown=1800)
        message, ids = json.loads(stage.redis.rpop("celery")), [str(uuid.uuid4()) for _ in range(tasks)]
        text = json.dumps(message).replace(message["headers"]["id"], "ID")
        for batch in batches(ids):
            stage.redis.lpush(
                "celery",
                *(
                    text.replace(message["properties"]["delivery_tag"], "ID").replace("ID", each)
                    for each in batch
                ),
            )
        pod = stage.tapped_pod(grace=120)
        eventually(lambda: pod.tally("scheduled"), [tasks], seconds=300)
        stage.redis.config_resetstat()
        drain = pod.start_drain()
        seconds = time_until(lambda: stage.redis.llen("celery"), tasks)
        judge(f"{tasks:,} tasks back in their queue, from the hook's start", seconds, "s", under=3)
        milliseconds, command = slowest_command(stage.redis)
        judge("  p99 of the slowest command", milliseconds, "ms", under=5, baseline=command)
        assert (drain.wait(60), pod.worker.wait(60), stage.queued_ids(), stage.redis.hlen("unacked")) == (
            0,
            0,
            ids,
            0,
        )


if __name__ == "__main__":
    run(int(sys.argv[1]) if sys.argv[1:] else 20_000)
