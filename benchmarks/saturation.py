"""How often the planner misjudges tasks that have turned slow, in the simulator.

    python -m benchmarks.saturation [FIRST]

Either a database is saturated and more pods do not help, or the tasks are longer and need them. FIRST is
the first seed.
"""

import sys
from concurrent.futures import ProcessPoolExecutor

from tests.support.simulated import is_cut_back, runs_away

SEEDS = 20
SATURATED = (5, 10, 40), (5, 10, 46), (8, 2, 12), (2, 30, 48)
"""Tasks a second, their seconds, and the slots that the database serves at full speed."""
LONGER = (8, 0.5, 3), (3, 1, 12), (5, 2, 8), (2, 5, 60), (3, 10, 20), (3, 10, 30), (1, 10, 120), (0.7, 30, 90)
"""Tasks a second, and their seconds before and after."""


def main() -> None:
    first = int(sys.argv[1]) if sys.argv[1:] else 0
    with ProcessPoolExecutor(2) as processes:
        for what, fails, loads in (("runs away", runs_away, SATURATED), ("is cut back", is_cut_back, LONGER)):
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
