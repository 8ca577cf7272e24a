"""TargetWait against its targets in the simulator, over five seeds.

    python -m benchmarks.targets [--check] [--rivals] [FOLDER]

FOLDER holds azure-llm-conv.csv and azure-llm-code.csv: docs/reference/performance.md gives their source.
"""

import argparse
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from headroom.local.processes import HEADROOM
from headroom.simulation.workloads import SCENARIOS

POD_HOURS = {
    "hourly": 28,
    "quarter-hourly": 25,
    "long-tasks": 160,
    "mixed": 25,
    "heavy-tail": 25.5,
    "tiny": 3.5,
}
TRACES = {"conv": (5, 17), "code": (30, 22)}
"""Each with its wait target, and the most pod-hours."""
PREFETCH_ALLOWANCE = 1.5


class Case(NamedTuple):
    name: str
    flags: list[str]
    wait: float
    pod_hours: float


def simulate(flags):
    return json.loads(subprocess.check_output([*HEADROOM, "simulate", "--json", *flags]))


def cases(folder):
    for name, most in POD_HOURS.items():
        yield Case(name, [f"--scenario={name}"], SCENARIOS[name].target_wait, most)
    for name, (wait, most) in TRACES.items() if folder else ():
        yield Case(name, [f"--trace={folder / f'azure-llm-{name}.csv'}", f"--target-wait={wait}"], wait, most)


def ours(case):
    [row] = simulate([*case.flags, "--policy=headroom"])
    is_met = row["p95_wait_seconds"] <= case.wait and row["pod_hours"] <= case.pod_hours
    hours, p95 = row["pod_hours"], row["p95_wait_seconds"]
    figures = f"{hours:.1f} of {case.pod_hours:.4g} h, p95 {p95:.1f} of {case.wait:g} s"
    print(f"{case.name:30} {figures:42} {'met' if is_met else 'MISSED'}", flush=True)
    return is_met


def rivals(case):
    for multiplier in (4, 0):
        for policy in ("keda-list-length", "load-formula-best", "fixed-fleet-best"):
            [row] = simulate(
                [*case.flags, f"--policy={policy}", f"--prefetch-multiplier={multiplier}", "--seeds=1"]
            )
            figures = f"{row['pod_hours']:.1f} h, p95 {row['p95_wait_seconds']:.1f} s"
            print(f"{case.name:15} prefetch {multiplier} {policy:18} {figures}", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--check", action="store_true", help="run only the tap's rows, and fail on a miss")
    parser.add_argument("--rivals", action="store_true", help="run the other policies instead, on one seed")
    options = parser.parse_args()
    plain = list(cases(options.folder))
    tapped = [each._replace(flags=[*each.flags, "--tap"]) for each in plain]
    prefetching = [
        Case(f"{name}, with prefetch", [*flags, "--scale-down-seconds=30"], wait, PREFETCH_ALLOWANCE * most)
        for name, flags, wait, most in plain
        if name != "long-tasks"
    ]
    with ThreadPoolExecutor(2) as threads:
        if options.rivals:
            list(threads.map(rivals, plain))
            return 0
        met = list(threads.map(ours, tapped + prefetching * (not options.check)))
    return int(options.check and not all(met))


if __name__ == "__main__":
    raise SystemExit(main())
