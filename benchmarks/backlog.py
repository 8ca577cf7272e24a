"""What a steady sample costs beside a large backlog, and how long our commands hold Redis."""

import json
import time
from itertools import count

from benchmarks.bench import anonymous_mib, fresh_stage, judge, millicores, show, slowest_command, time_until
from tests.support.queued import message

SECONDS = 30
_tags = count()


def queue(stage, tasks: int, size: int = 500, name: str = "celery") -> None:
    text = json.dumps(json.loads(message("TAG")) | {"body": "A" * size})
    step = max(1, 2**20 // size)
    for first in range(0, tasks, step):
        stage.redis.lpush(
            name, *(text.replace("TAG", str(next(_tags))) for _ in range(min(step, tasks - first)))
        )


def schedule(stage, tasks: int, size: int = 500) -> None:
    """As a worker holds tasks with an ETA."""
    task = {"body": "A" * size, "headers": {"task": "work", "eta": "2999-01-01T00:00:00+00:00"}}
    entry, step = json.dumps([task, "", "celery"]), max(1, 2**20 // size)
    for first in range(0, tasks, step):
        tags = [next(_tags) for _ in range(min(step, tasks - first))]
        stage.redis.hset("unacked", mapping=dict.fromkeys(tags, entry))
        stage.redis.zadd("unacked_index", {tag: time.time() + tag / 1e6 for tag in tags})


def steady_cost(queued: int, scheduled: int, size: int = 500) -> float:
    """Of the aggregator and Redis together, while a task comes and one goes each second."""
    name = f"{queued:,} queued, {scheduled:,} scheduled, {size:,} B"
    with fresh_stage() as stage:
        queue(stage, queued, size)
        schedule(stage, scheduled, size)
        stage.redis.config_resetstat()
        aggregator = stage.aggregator()
        read = lambda: (aggregator.value(), aggregator.queue("scheduled"))  # noqa: E731
        seconds = time_until(read, (100 * queued, [scheduled]), 300)
        time.sleep(SECONDS)
        with millicores(aggregator.process.pid, stage.server.pid) as cpu:
            for _ in range(SECONDS):
                queue(stage, 1, size)
                stage.redis.rpop("celery")
                time.sleep(1)
        show(name, f"aggregator {cpu[0]:.1f} millicores, Redis {cpu[1]:.1f}; first answer in {seconds:.1f} s")
        milliseconds, command = slowest_command(stage.redis, besides=("lpush", "rpop"))
        judge("  p99 of the slowest command, from the start", milliseconds, "ms", under=5, baseline=command)
    return sum(cpu)


def idle_cost(size: int) -> float:
    """Of the aggregator and Redis together, for ten queues that each keep one message."""
    with fresh_stage() as stage:
        names = [f"queue-{number}" for number in range(10)]
        for name in names:
            queue(stage, 1, size, name)
        aggregator = stage.aggregator()
        time_until(lambda: [aggregator.value(queue=name) for name in names], [100] * len(names))
        time.sleep(2 * SECONDS)
        stage.redis.config_resetstat()
        with millicores(aggregator.process.pid, stage.server.pid) as cpu:
            time.sleep(2 * SECONDS)
        sent = stage.redis.info("stats")["total_net_input_bytes"] / (2000 * SECONDS)
        costs = f"aggregator {cpu[0]:.1f} millicores, Redis {cpu[1]:.1f}; {sent:.0f} kB/s sent"
        show(f"ten idle messages of {size:,} B", f"{costs}; {anonymous_mib(aggregator.process.pid):.0f} MiB")
        milliseconds, command = slowest_command(stage.redis)
        judge("  p99 of the slowest command", milliseconds, "ms", under=5, baseline=command)
    return sum(cpu)


def main() -> None:
    show("the large idle messages, to the small", f"{idle_cost(20_000_000) / idle_cost(500):.2f} times")
    small, large = steady_cost(900, 100), steady_cost(1_000_000, 100_000)
    judge("a steady sample of the large backlog, to the small", large / small, "times", under=2)
    steady_cost(200, 200, 2**20)


if __name__ == "__main__":
    main()
