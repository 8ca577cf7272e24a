"""TargetWait against its targets in the simulator, over five seeds.

    python -m benchmarks.targets [--check] FOLDER

FOLDER holds azure-llm-conv.csv and azure-llm-code.csv: docs/reference/performance.md gives their source.
"""

import argparse
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from headroom.local.processes import HEADROOM

ROW = "  {policy:18} {setting:21} {pod_hours:7.2f} h, p95 {p95_wait_seconds:.1f} s, {tasks_per_second}/s"


def simulate(flags: list[str]) -> dict[str, dict]:
    return {
        each["policy"]: each
        for each in json.loads(subprocess.check_output([*HEADROOM, "simulate", "--json", *flags]))
    }


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--check", action="store_true", help="exit with 1 if a target is missed")
    options = parser.parse_args()
    cases = {
        "daily wave": ["--scenario=daily-wave", "--target-wait=5"],
        "conv": [f"--trace={options.folder / 'azure-llm-conv.csv'}", "--target-wait=5"],
        "code": [f"--trace={options.folder / 'azure-llm-code.csv'}", "--target-wait=30"],
        "saturated database": ["--scenario=saturated-database", "--target-wait=5"],
    }
    with ThreadPoolExecutor(2) as threads:
        results = dict(zip(cases, threads.map(simulate, cases.values()), strict=True))

    wave, conv, code, saturated = (results[name]["headroom"] for name in cases)
    best_load, load = (
        results["daily wave"]["load-formula-best"],
        results["saturated database"]["load-formula"],
    )
    met = {
        "daily wave": wave["p95_wait_seconds"] <= 5 and wave["pod_hours"] <= best_load["pod_hours"],
        "conv": conv["p95_wait_seconds"] <= 5 and conv["pod_hours"] <= 20,
        "code": code["p95_wait_seconds"] <= 30 and code["pod_hours"] <= 27,
        "saturated database": saturated["tasks_per_second"] >= 0.99 * load["tasks_per_second"]
        and saturated["pod_hours"] < load["pod_hours"] / 2,
    }
    for name, policies in results.items():
        print(f"{name}: {'met' if met[name] else 'MISSED'}")
        for each in policies.values():
            print(ROW.format(**each))
    return int(options.check and not all(met.values()))


if __name__ == "__main__":
    raise SystemExit(main())
