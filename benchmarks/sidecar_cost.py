"""The sidecar beside a busy 8-slot worker, against the release, its imports and `celery inspect ping`."""

import os
import resource
import subprocess
import sys
import time
from statistics import mean, median

from benchmarks.bench import anonymous_mib, fresh_stage, judge, millicores, show, spread
from headroom.local.ledger import CELERY
from headroom.local.processes import is_listening, wait_until
from tests.released.installs import NEW, Release
from tests.support.stage import celery, supervisord
from tests.support.traffic import Traffic

SECONDS, SOAK_SECONDS, STARTS = 60, 300, 41
PROBES = ("startupz", "readyz", "livez")
IMPORTS = """
import aiohttp.web, psutil, redis.asyncio
from pydantic import BaseModel
from pydantic_settings import BaseSettings
print(flush=True)
input()
"""


def probe_for(pod, seconds: int) -> None:
    for _ in range(seconds // 5):
        assert all(pod.probe(name)[0] for name in PROBES)
        time.sleep(5)


def imports_alone() -> tuple[float, float]:
    began_at = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", IMPORTS], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        figures = time.perf_counter() - began_at, anonymous_mib(process.pid)
        process.communicate(b"\n")
    return figures


def starts(stage, pod) -> float:
    """Each beside one of the baseline. Returns the baseline's memory."""
    ours, baselines = [], []
    for _ in range(STARTS):
        stage.processes.kill(pod.sidecar)
        baselines.append(imports_alone())
        began_at, pod.sidecar = time.perf_counter(), pod.start_sidecar()
        while not (is_listening(pod.port) and pod.probe("healthz")[0] == 200):
            time.sleep(0.005)
        ours.append(time.perf_counter() - began_at)
    seconds, mib = map(median, zip(*baselines, strict=True))
    judge(
        "sidecar start to /healthz",
        median(ours),
        "s",
        under=1.2 * seconds,
        baseline=f"imports: {seconds:.2f} s",
    )
    return mib


def steady(stage, pod, state) -> None:
    began_at, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([*CELERY, "inspect", "ping"], env=stage.env(), check=True, capture_output=True)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    ping = f"inspect ping every 30 s: {1000 * used / 30:.0f}, and {time.perf_counter() - began_at:.1f} s each"
    with Traffic(stage.ledger, 3, 2):
        time.sleep(5)
        state.config_resetstat()
        with millicores(pod.sidecar.pid) as cpu:
            probe_for(pod, SECONDS)
        stats = state.info("all")
    judge("sidecar CPU, three probes every 5 s", cpu[0], "millicores", under=5, baseline=ping)
    # One of the reads is that of the statistics.
    trips = f"{stats['total_reads_processed'] - 1} for {stats['cmdstat_evalsha']['calls']} heartbeats"
    show("its round trips to Redis", trips)

    seconds = []
    for name in PROBES * 300:
        began_at = time.perf_counter()
        pod.probe(name)
        seconds.append(time.perf_counter() - began_at)
    show("a probe, on a new connection", spread(seconds))


def beside(release: Release) -> None:
    """Two pods of each at the same time, probed in turn so that none warms the CPU's cache for another."""
    with fresh_stage() as stage, Traffic(stage.ledger, 12, 2):
        pods = [stage.pod("-c 8", program=each.program).ready() for each in (release, NEW) * 2]
        time.sleep(5)
        with millicores(*(each.sidecar.pid for each in pods)) as cpu:
            for pod in pods * (2 * SECONDS // 5):
                assert all(pod.probe(name)[0] for name in PROBES)
                time.sleep(5 / len(pods))
        mib = [anonymous_mib(each.sidecar.pid) for each in pods]
    for name, figures, unit in (("CPU", cpu, "millicores"), ("anonymous memory", mib, "MiB")):
        judge(f"sidecar {name}, beside the release", mean(figures[1::2]), unit, under=mean(figures[::2]))


def soak(baseline_mib: float) -> None:
    """Each child is replaced after two tasks, and the worker every 20 s."""
    with fresh_stage() as stage, Traffic(stage.ledger, 5, 0.2):
        stage.aggregator()
        pod = stage.pod(command=supervisord(stage.folder, w=celery("-c 8 --max-tasks-per-child=2"))).ready()
        sizes = []
        for _ in range(SOAK_SECONDS // 20):
            probe_for(pod, 20)
            sizes.append(anonymous_mib(pod.sidecar.pid))
            [worker] = wait_until(lambda: pod.status()["workers"], "a worker")
            subprocess.run(["kill", "-QUIT", str(worker["pid"])], check=True)
    under, baseline = min(50, baseline_mib + 5), f"imports: {baseline_mib:.1f} MiB"
    judge("sidecar anonymous memory, at its most", max(sizes), "MiB", under=under, baseline=baseline)
    judge(
        f"its growth in a {SOAK_SECONDS} s soak, after the first minute",
        sizes[-1] - sizes[2],
        "MiB",
        under=0.5,
    )


def main() -> None:
    beside(Release(os.environ.get("RELEASED") or sys.exit("run it with `make bench BENCH=sidecar_cost`")))
    with fresh_stage() as stage:
        url, state = stage.another_redis()
        pod = stage.pod("-c 8", sidecar=[f"--redis-url={url}"]).ready()
        baseline_mib = starts(stage, pod)
        steady(stage, pod.ready(), state)
    soak(baseline_mib)


if __name__ == "__main__":
    main()
