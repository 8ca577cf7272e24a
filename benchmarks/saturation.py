"""How often the planner misjudges tasks that have turned slow, in the simulator.

    python -m benchmarks.saturation [FIRST]

Either a database is saturated and more pods do not help, or the tasks are longer and need them. FIRST is
the first seed.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.support.simulated import is_cut_back, is_cut_back_by_a_batch, runs_away

SEEDS = 20
ONE_QUEUE = ([(5, 10, 5)], 40), ([(5, 10, 5)], 46), ([(8, 2, 5)], 12), ([(2, 30, 5)], 48)
"""Each queue's tasks a second, their seconds and its target; then the slots that the database serves."""
SEVERAL_QUEUES = (
    ([(2.5, 10, 5)] * 2, 40),
    ([(5, 2, 5), (2, 20, 120)], 40),
    ([(4, 1, 5), (3, 5, 30), (1, 30, 300)], 40),
    ([(0.8, 10, 5)] * 6, 38),
)
UNEVEN = ([(5, 10, 5)], 40, 1.1), ([(5, 10, 5)], 40, 1.5), ([(8, 2, 5)], 12, 1.2), ([(2, 30, 5)], 48, 1.1)
"""The same, with the sigma of the tasks' durations."""
LONGER = (8, 0.5, 3), (3, 1, 12), (5, 2, 8), (2, 5, 60), (3, 10, 20), (3, 10, 30), (1, 10, 120), (0.7, 30, 90)
"""Tasks a second, and their seconds before and after."""
HARD_TO_TELL = (5, 2, 8, 1.5), (3, 10, 20, 1.5), (3, 10, 30, 1.2), (0.5, 60, 150)
"""The same, for tasks that are uneven or few."""
BATCHES = (1, 1, 20, 10), (5, 0.5, 5, 10), (2, 2, 60, 25), (10, 0.2, 2, 20)
"""Tasks a second and their seconds, the seconds of a batch's tasks, and the pool's maximum."""
SLOWED = LONGER + HARD_TO_TELL


def main() -> None:
    first = int(sys.argv[1]) if sys.argv[1:] else 0
    with ProcessPoolExecutor(2) as processes:
        for what, fails, loads in (
            ("of one queue runs away", runs_away, ONE_QUEUE),
            ("of several queues runs away", runs_away, SEVERAL_QUEUES),
            ("of uneven tasks runs away", runs_away, UNEVEN),
            ("at its maximum stays there", partial(runs_away, maximum=3.5), ONE_QUEUE),
            ("is cut back", is_cut_back, LONGER),
            ("of uneven or few tasks is cut back", is_cut_back, HARD_TO_TELL),
            ("at its maximum is cut back", partial(is_cut_back, maximum=0.8), SLOWED),
            ("at its maximum steps down", partial(is_cut_back, maximum=0.8, to=0.78), SLOWED),
            ("with a batch is cut back", is_cut_back_by_a_batch, BATCHES),
        ):
            for is_tapped in (True, False):
                runs = [
                    processes.submit(fails, *load, seed=seed, is_tapped=is_tapped)
                    for load in loads
                    for seed in range(first, first + SEEDS)
                ]
                failed, how = sum(each.result() for each in runs), "the tap" if is_tapped else "prefetch"
                print(f"with {how}, a pool {what} in {failed} of {len(runs)} runs", flush=True)


if __name__ == "__main__":
    main()
