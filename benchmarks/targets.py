"""TargetWait against its targets in the simulator, over five seeds.

    python -m benchmarks.targets [--check] [FOLDER]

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

TRACES = {"conv": 5, "code": 30}
"""Each with its wait target."""
OVER_THE_BEST = {
    **dict.fromkeys(("hourly", "quarter-hourly", "long-tasks", "mixed", "heavy-tail", "tiny", *TRACES), 1.03),
    **dict.fromkeys(("quick-and-slow", "priority", "weighted"), 1.05),
}
"""The aim for each workload's pod-hours, as a multiple of the best rival's in hindsight with no prefetch."""
POD_HOURS = {
    "hourly": 24.1,
    "quarter-hourly": 21.5,
    "long-tasks": 147.5,
    "mixed": 22.5,
    "heavy-tail": 22.6,
    "tiny": 3.35,
    "conv": 16.9,
    "code": 21.5,
    "quick-and-slow": 29.4,
    "priority": 18.4,
    "weighted": 21.0,
}
"""What --check allows: the last release's pod-hours, or for a pool of several queues, its aim."""
ON_SQS = ("quarter-hourly", "heavy-tail", "tiny")
"""The workloads that --check also runs with late counts."""
WITH_PREFETCH = ("mixed", "heavy-tail")
"""The workloads that --check also runs with no tap, where only the measured wait leads to enough pods."""


class Case(NamedTuple):
    name: str
    flags: list[str]
    wait: float
    queue_targets: dict

    def run(self, *flags):
        [row] = json.loads(subprocess.check_output([*HEADROOM, "simulate", "--json", *self.flags, *flags]))
        name = max(row["queues"], key=lambda name: row["queues"][name] / self.target(name))
        p95, target = row["queues"][name], self.target(name)
        text = f"{row['pod_hours']:.1f} h, p95 {p95:.1f} of {target:g} s" + f" on {name}" * bool(
            self.queue_targets
        )
        return Figures(row["pod_hours"], p95 <= target, text)

    def target(self, queue):
        return self.queue_targets.get(queue, self.wait)


class Figures(NamedTuple):
    pod_hours: float
    is_met: bool
    text: str


def cases(folder):
    for name in POD_HOURS:
        if scenario := SCENARIOS.get(name):
            yield Case(name, [f"--scenario={name}"], scenario.target_wait, dict(scenario.queue_targets))
        elif folder:
            flags = [f"--trace={folder / f'azure-llm-{name}.csv'}", f"--target-wait={TRACES[name]}"]
            yield Case(name, [*flags, "--task-seconds=10"], TRACES[name], {})


def show(case, what, text, is_met=True):
    print(f"{case.name:15} {what:30} {text}{'' if is_met else ': MISSED'}", flush=True)
    return is_met


def check(case):
    hours, is_met, text = case.run("--policy=headroom", "--tap")
    is_met = show(case, "with the tap", text, is_met and hours <= POD_HOURS[case.name])
    if case.name in ON_SQS:
        late = case.run("--policy=headroom", "--tap", "--count-lag-seconds=60", "--seeds=2")
        is_met &= show(case, "with counts 60 s late", late.text, late.is_met)
    if case.name in WITH_PREFETCH:
        plain = case.run("--policy=headroom")
        is_met &= show(case, "with prefetch, by default", plain.text, plain.is_met)
    return is_met


def compare(case):
    ours = case.run("--policy=headroom", "--tap")
    show(case, "with the tap", ours.text, ours.is_met)
    rivals = []
    for policy in ("load-formula-best", "fixed-fleet-best"):
        rivals.append(rival := case.run(f"--policy={policy}", "--prefetch-multiplier=0"))
        show(case, policy, rival.text, rival.is_met)
    ratio, aim = (
        ours.pod_hours / min(each.pod_hours for each in rivals if each.is_met),
        OVER_THE_BEST[case.name],
    )
    show(case, "ours over the best", f"{ratio:.3f} of {aim}", ratio <= aim)
    others = [("separate pools", "--policy=separate-pools", "--tap")] * bool(case.queue_targets)
    for what, *flags in others or [("with prefetch, by default", "--policy=headroom")]:
        show(case, what, (figures := case.run(*flags)).text, figures.is_met)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--check", action="store_true", help="run none of the rivals, and fail on a miss")
    options = parser.parse_args()
    with ThreadPoolExecutor(2) as threads:
        met = list(threads.map(check if options.check else compare, cases(options.folder)))
    return int(options.check and not all(met))


if __name__ == "__main__":
    raise SystemExit(main())
