"""Shortest job first beside FIFO and an oracle, simulated and then on a real Redis with real workers."""

import json
import math
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import fmean, quantiles, stdev
from threading import Barrier
from typing import NamedTuple

from benchmarks.bench import fresh_stage, show
from headroom.local.lane import Lane
from headroom.simulation.jobs import Job, Workload, by_name, draw, sped_up
from tests.support.ordered_queue import OrderedQueue, Policy, at_load, by_payload

LESSONS, SPEED, OVERTAKE_SECONDS = 800, 10, 60
starting_line = Barrier(len(Policy), timeout=300)
"""The policies run side by side, once none is busy starting up."""


class Trial(NamedTuple):
    title: str
    workload: Workload
    load: float | None
    """None for all at once."""
    simulated: tuple[int, int]
    real: tuple[int, int]
    """Seeds, and tasks for each."""

    def jobs(self, seed: int, count: int) -> tuple[list[Job], list[Job]]:
        random = Random(seed)
        lessons, jobs = draw(self.workload, random, LESSONS), draw(self.workload, random, count)
        return lessons, at_load(jobs, random, self.load) if self.load else jobs


TRIALS = [
    Trial("Chronoq's workload, 200 at once", by_name, None, (200, 200), (10, 200)),
    Trial("Poisson at load 0.7", by_name, 0.7, (10, 3000), (1, 500)),
    Trial("Poisson at load 0.9", by_name, 0.9, (10, 3000), (1, 500)),
    Trial("Payload drives duration, 200 at once", by_payload, None, (30, 200), (2, 200)),
]


def simulate(policy: Policy, lessons: Sequence[Job], jobs: Sequence[Job]) -> list[float]:
    queue = OrderedQueue(policy, lessons, overtake_seconds=OVERTAKE_SECONDS)
    return [stay.completion_seconds for stay in queue.serve(jobs)]


def run(policy: Policy, lessons: Sequence[Job], jobs: Sequence[Job]) -> list[float]:
    """In the workload's own seconds."""
    lessons, jobs = sped_up(lessons, SPEED), sped_up(jobs, SPEED)
    with fresh_stage() as stage:
        flags = [f"--overtake-seconds={OVERTAKE_SECONDS / SPEED}"]
        flags += ["--order=q=active"] * (policy is not Policy.FIFO)
        flags += ["--no-ranker"] * (policy is not Policy.RANKER)
        if policy is Policy.ORACLE:
            # Each task's name gives its duration away, to within 5%.
            jobs = [job._replace(name=f"about{round(10 * math.log(job.seconds))}") for job in jobs]
            (stage.folder / "seeds.json").write_text(json.dumps({job.name: job.seconds for job in jobs}))
            flags.append("--seed-durations=seeds.json")
        stage.aggregator(*flags).ready()
        lane, names = Lane("q", stage.processes, stage.ledger), {job.name for job in lessons + jobs}
        if policy in (Policy.MEAN, Policy.RANKER):
            teacher = lane.start_worker(names, slots=8)
            lane.send(lessons)
            lane.finish()
            teacher.terminate()
            teacher.wait()
        lane.start_worker(names)
        time.sleep(3)
        starting_line.wait()
        lane.send(jobs)
        seconds = lane.finish()
        stage.assert_each_ran_once()
        return [SPEED * each for each in seconds]


def compare(trial: Trial, serve: Callable[..., list[float]], seeds: int, count: int, *, at_once: int) -> None:
    with ThreadPoolExecutor(at_once) as threads:
        runs = []
        for seed in range(seeds):
            futures = {policy: threads.submit(serve, policy, *trial.jobs(seed, count)) for policy in Policy}
            runs.append({policy: future.result() for policy, future in futures.items()})
    print(f"  {trial.title}; {seeds} x {count} tasks")
    for policy in Policy:
        pooled = [seconds for each in runs for seconds in each[policy]]
        figures = f"mean {fmean(pooled):.1f} s, p99 {quantiles(pooled, n=100)[-1]:.1f} s"
        show(f"    {policy}", f"{figures}, gain {gain(runs, policy, over=Policy.FIFO)}")
    show("    the ranker over the rolling mean", gain(runs, Policy.RANKER, over=Policy.MEAN))


def gain(runs: Sequence[dict[Policy, list[float]]], policy: Policy, *, over: Policy) -> str:
    gains = [1 - fmean(each[policy]) / fmean(each[over]) for each in runs]
    return f"{fmean(gains):.1%}" + (f" +- {stdev(gains):.1%}" if gains[1:] else "")


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["simulated", "real"]
    if "simulated" in wanted:
        print("Simulated")
        for trial in TRIALS:
            compare(trial, simulate, *trial.simulated, at_once=1)
    if "real" in wanted:
        print(f"Real, {SPEED} times faster")
        for trial in TRIALS:
            compare(trial, run, *trial.real, at_once=len(Policy))
