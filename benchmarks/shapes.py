"""TargetWait on pools that are drawn at random, beside the best rival for each.

    python -m benchmarks.shapes [FIRST [COUNT]]

The planner's constants were chosen with the built-in scenarios in view. These pools show what it does on
others, and FIRST chooses a set that nobody has looked at.
"""

import math
import sys
from bisect import bisect_left
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import accumulate
from random import Random
from statistics import median

from aggregator.simulation.autoscaler import SCALE_DOWN_SECONDS, Behaviour
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.replay import Setup
from headroom.simulation.comparison import OURS, Comparison
from headroom.simulation.workloads import Beat, Scenario, Stream

SECONDS, WARM_UP_SECONDS, MOST_RATE = 9000, 3000, 4
SHAPES = "steady", "steady", "wave", "on and off", "on and off at random", "beat", "batches at random"


def sources_of(shape: str, random: Random, stream: Stream) -> list[Stream | Beat]:
    """A queue's traffic, of which `stream` is the peak."""
    period = random.choice([600, 900, 1800] if shape != "beat" else [60, 300, 600])
    switches = list(accumulate(random.uniform(300, 1200) for _ in range(SECONDS // 300)))
    shares = {
        "steady": lambda at: 1,
        "wave": lambda at: 0.55 - 0.45 * math.cos(math.pi * at / period),
        "on and off": lambda at: at % period > period / 3,
        "on and off at random": lambda at: bisect_left(switches, at) % 2,
    }
    if shape in shares:
        return [replace(stream, share=shares[shape])]
    if shape == "beat":
        tasks = max(3, round(stream.peak_rate * period / 3))
        return [Beat(period, tasks, 5, stream.task_seconds, queue=stream.queue)]
    batches = Beat(
        period / 3, max(3, round(stream.peak_rate * period / 18)), 10, stream.task_seconds, queue=stream.queue
    )
    return [replace(batches, is_punctual=False), replace(stream, share=lambda at: 0.5)]


def measure(number: int) -> tuple[float, float, str]:
    """One pool: our pod-hours over the best rival's, our worst p95 over its target, and its description."""
    random, sources, parts = Random(number), [], []
    waits = sorted(random.choices([5, 10, 30, 60, 300], k=random.choice([1, 1, 2, 3])))
    targets = dict(zip("abc", waits, strict=False))
    for queue, wait in targets.items():
        seconds, shape = random.choice([0.5, 2, 10, 30]), random.choice(SHAPES)
        rate = min(MOST_RATE, random.choice([4, 10, 30]) / seconds)
        sources += sources_of(shape, random, Stream(rate, task_seconds=seconds, queue=queue))
        parts.append(f"{shape}, {rate:.2g} a second of {seconds:g} s within {wait} s")
    weights = random.choice([(), (0, 0, 0), (4, 2, 1)])
    pods = PodShape(4, 30, 0, is_tapped=True, order=tuple(zip(targets, weights, strict=False)))
    rivals = Setup(pods, Behaviour(min_replicas=1), 3, warm_up_seconds=WARM_UP_SECONDS)
    behaviour = Behaviour(min_replicas=1, stabilization_seconds=SCALE_DOWN_SECONDS, scale_up_pods=100)
    comparison = Comparison(
        [Scenario(SECONDS, sources).arrivals(random)],
        ours=replace(rivals, behaviour=behaviour),
        rivals=rivals,
        targets=targets,
        clock_offset=0,
        on_replay=lambda: None,
    )
    ours, *others = map(comparison.result, (OURS, "fixed-fleet-best", "load-formula-best"))
    # Where neither rival meets the targets, the one that comes nearest stands.
    best = min(others, key=lambda each: (max(1, each.share_of(targets)), each.pod_hours)).pod_hours
    return ours.pod_hours / best, ours.share_of(targets), "; ".join(parts) + f"; weights {weights}"


def main() -> None:
    first, count = map(int, [*sys.argv[1:], *("0", "60")[len(sys.argv) - 1 :]])
    numbers = range(first, first + count)
    with ProcessPoolExecutor(2) as processes:
        results = list(processes.map(measure, numbers))
    for number, (cost, share, description) in zip(numbers, results, strict=True):
        print(f"{number:4} costs {cost:.2f}, p95 at {share:.2f} of its target: {description}")
    costs, shares = ([each[place] for each in results] for place in (0, 1))
    met = sum(each <= 1 for each in shares)
    print(f"{met} of {count} meet every target; the worst p95 is at {max(shares):.2f}")
    print(f"over the best rival: median {median(costs):.2f}, most {max(costs):.2f}")
    print(f"{sum(each > 1.05 for each in costs)} cost more than 1.05 times the best rival")


if __name__ == "__main__":
    main()
