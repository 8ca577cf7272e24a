"""Pods deleted at random moments under load: through the drain, and with a plain SIGTERM to their shell."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from benchmarks.bench import fresh_stage, show
from headroom.local.processes import wait_until
from tests.support.stage import LATE, eventually, in_shell
from tests.support.traffic import Traffic

POOLS = ("prefork", "threads", "gevent", "solo")
AT_ONCE = 4


def run(deletions: int, *, with_hook: bool) -> None:
    with fresh_stage() as stage:

        def live_and_die(number: int) -> str:
            random = Random(number)
            pod = stage.pod(f"-P {POOLS[number % 4]} -c 2", wrap=in_shell, config=random.choice([{}, LATE]))
            wait_until(lambda: pod.probe("healthz")[0] == 200, "the sidecar")
            if not with_hook:
                stage.processes.kill(pod.sidecar)
            time.sleep(random.uniform(0, 4))
            pod.delete(with_hook=with_hook)
            return pod.log("sidecar")

        stage.aggregator()
        with Traffic(stage.ledger, 6, 0.8), ThreadPoolExecutor(AT_ONCE) as threads:
            logs = list(threads.map(live_and_die, range(deletions)))
        stranded = stage.redis.hlen("unacked")
        stage.bare_worker("-P threads -c 200")
        eventually(
            lambda: (stage.redis.llen("celery"), stage.redis.hlen("unacked")), (0, stranded), seconds=120
        )
        time.sleep(3)
        balance = stage.ledger.balance()
        show(
            f"{deletions} {'drains' if with_hook else 'plain SIGTERMs'}, {balance.sent} tasks",
            f"lost {balance.lost - stranded}, stranded {stranded}, duplicated {balance.duplicated}",
        )
        if with_hook:
            show(
                "drains reported as finished", str(sum("every running task finished" in log for log in logs))
            )


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    run(count, with_hook=True)
    run(count, with_hook=False)
