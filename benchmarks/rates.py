"""The 30 s rates against a ledger, read every second through a scale-in, a restart and a purge."""

import time
from collections import defaultdict
from statistics import median

from benchmarks.bench import fresh_stage, show
from tests.support.stage import LATE, eventually
from tests.support.traffic import Traffic

STREAMS = {"50 ms tasks": (30, 0.05), "60 s tasks": (1, 60), "overloaded, purged": (10, 0.5)}
MODES = ("MessageRate", "DeliverGetRate")


def main() -> None:
    errors = defaultdict(list)
    with fresh_stage() as stage:
        aggregator = stage.aggregator()
        leaving = stage.pod("-c 4 -Q q0")
        stage.pod("-c 4 -Q q0", config=LATE)
        stage.pod("-P threads -c 100 -Q q1")
        stage.pod("-c 3 -Q q2")
        eventually(lambda: [aggregator.queue("slots", name=f"q{n}") for n in range(3)], [[8], [100], [3]])
        traffic = [
            stage.enter_context(Traffic(stage.ledger, *each, queue=f"q{n}"))
            for n, each in enumerate(STREAMS.values())
        ]
        events = {
            10: leaving.delete,
            20: lambda: stage.pod("-c 4 -Q q0"),
            30: lambda: stage.redis.delete("q2"),
        }
        time.sleep(32)
        for second in range(70):
            events.get(second, lambda: None)()
            for number, name in enumerate(STREAMS):
                for mode, truth in zip(MODES, traffic[number].true_rates(30), strict=True):
                    errors[name, mode].append(
                        abs(aggregator.value(queue=f"q{number}", mode=mode, value="1") / truth - 1)
                    )
            time.sleep(1)
    for (name, mode), each in errors.items():
        show(f"{name}: {mode}", f"median error {median(each):.1%}, worst {max(each):.1%}")


if __name__ == "__main__":
    main()
