"""The aggregator beside a large fleet: its cost, its answers' latency, and its load on Redis.

The last release is measured on the same recording in the same run, since machines differ and so do hours.
"""

import json
import math
import multiprocessing
import os
import re
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median, quantiles
from threading import Event, Thread
from typing import NamedTuple

import grpc

from aggregator.keda import externalscaler_pb2 as wire
from aggregator.keda.server import SERVICE
from benchmarks import plain_reader
from benchmarks.bench import anonymous_mib, fresh_stage, judge, millicores, show, slowest_command
from benchmarks.generator import QUEUES, SLOTS, capture, load_beat, record, replay
from headroom.local.http import get
from headroom.local.keda import KedaClient
from headroom.local.processes import free_port, is_listening, wait_until
from tests.released.installs import NEW, Install, Release

CALLS_A_SECOND, SECONDS, SETTLE_SECONDS, BASELINE_SECONDS = 50, 30, 30, 10
"""KEDA and the HPA together make about 30 calls a second for 200 triggers."""
SCRAPE_SECONDS, POLL_SECONDS = 15, 2
HEAD_START_SECONDS = 15
"""The fleet is at work for this long before an aggregator starts."""
RECORDED_SECONDS = HEAD_START_SECONDS + SETTLE_SECONDS + SECONDS + 15
SIZES = 5000, 10_000, 20_000
_PROCESSES = multiprocessing.get_context("spawn")
CONSTANT_SERVER = f"""
import asyncio, sys, grpc
async def answer(request, context): return b""
async def main():
    handlers = {{"GetMetrics": grpc.unary_unary_rpc_method_handler(answer)}}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler({SERVICE!r}, handlers)])
    server.add_insecure_port(f"127.0.0.1:{{sys.argv[1]}}")
    await server.start()
    await server.wait_for_termination()
asyncio.run(main())
"""
TIMED_SAMPLES = """
import sys, time
from aggregator.sampling.sampler import Sampler
from headroom.cli import main
async def timed(sampler, sample=Sampler.sample):
    began_at, used = time.time(), time.process_time()
    snapshot = await sample(sampler)
    print("sampled at", began_at, "in", time.process_time() - used, flush=True)
    return snapshot
Sampler.sample = timed
sys.exit(main())
"""
STILL_SECONDS = 4, 9
"""After the traffic stops: from when the last of it has been taken in, until just before pods are stale."""


class Figures(NamedTuple):
    millicores: float
    mib: float
    age_seconds: float
    p99_ms: float
    failed_calls: int
    still_share: float
    """The CPU of a sample in which nothing has changed, over that of one in which half of the pods have."""
    slowest_command: tuple[float, str]
    redis_millicores: float
    seen: str


def trigger(number: int) -> dict[str, str]:
    return {"queue": f"queue-{number}", "pool": f"pool-{number}", "targetWaitSeconds": "10"}


def open_loop(channel: grpc.Channel, seconds: float) -> tuple[list[float], int]:
    """Each call is timed from when it was due, so that a stall counts against all that it holds up."""
    call, latencies, futures = channel.unary_unary(f"/{SERVICE}/GetMetrics"), [], []
    refs = (wire.ScaledObjectRef(name=str(each), scalerMetadata=trigger(each)) for each in range(QUEUES))
    requests = [
        wire.GetMetricsRequest(scaledObjectRef=each, metricName="it").SerializeToString() for each in refs
    ]
    began_at = time.perf_counter()
    for number in range(int(seconds * CALLS_A_SECOND)):
        due_at = began_at + number / CALLS_A_SECOND
        time.sleep(max(0, due_at - time.perf_counter()))
        futures.append(call.future(requests[number % QUEUES], timeout=10))
        futures[-1].add_done_callback(lambda _, due_at=due_at: latencies.append(time.perf_counter() - due_at))
    errors = sum(each.exception() is not None for each in futures)
    return latencies, errors


def look_on(stage, port: int, stop: Event, ages: list[float]) -> None:
    """Scrape as Prometheus does, poll as an open dashboard does, and note how old the snapshot gets."""

    def repeat(path: str, seconds: float) -> None:
        while not stop.wait(seconds):
            get(port, path)

    for each in (("/metrics", SCRAPE_SECONDS), ("/view", POLL_SECONDS)):
        Thread(target=repeat, args=each, daemon=True).start()
    while not stop.wait(0.1):
        # A plan bears the time at which its snapshot began to be read.
        plans = stage.redis.hrandfield("headroom:plans", 1, withvalues=True)
        ages.append(time.time() - json.loads(plans[1])["at"] if plans else math.inf)


@contextmanager
def running(target, *arguments):
    (process := _PROCESSES.Process(target=target, args=arguments, daemon=True)).start()
    try:
        yield process
    finally:
        process.kill()


def baselines(stage, recording: Path) -> tuple[float, list[float]]:
    """The plain reader's CPU, and the latencies of a server that answers with a constant."""
    command = [sys.executable, "-c", CONSTANT_SERVER, str(port := free_port())]
    constant = stage.processes.start("constant", command)
    with (
        replaying(stage, recording),
        running(plain_reader.read, stage.url) as reader,
        closing(KedaClient(port)) as client,
    ):
        wait_until(lambda: is_listening(port), "the baseline")
        time.sleep(BASELINE_SECONDS / 2)
        with millicores(reader.pid) as cpu:
            latencies, _ = open_loop(client.channel, BASELINE_SECONDS)
    stage.processes.kill(constant)
    return cpu[0], latencies


def replaying(stage, recording: Path):
    stage.redis.flushall()
    load_beat(stage)
    return running(replay, stage.url, recording)


def measure(stage, recording: Path, install: Install) -> Figures:
    with replaying(stage, recording) as fleet:
        time.sleep(HEAD_START_SECONDS)
        aggregator = stage.aggregator(program=(*install.python, "-c", TIMED_SAMPLES))
        stop, ages = Event(), []
        Thread(target=look_on, args=(stage, aggregator.http_port, stop, ages), daemon=True).start()
        open_loop(aggregator.keda.channel, SETTLE_SECONDS)
        stage.redis.config_resetstat()
        ages.clear()
        with millicores(aggregator.process.pid, stage.server.pid) as cpu:
            latencies, errors = open_loop(aggregator.keda.channel, SECONDS)
        stop.set()
        slowest, mib = slowest_command(stage.redis), anonymous_mib(aggregator.process.pid)
        queues = aggregator.api("queues").get("queues", [])
        assert fleet.is_alive(), "the recording ran out"
    stopped_at = time.time()
    time.sleep(STILL_SECONDS[1] + 1)
    stage.processes.kill(aggregator.process)
    still = sample_seconds(aggregator.log(), *(stopped_at + each for each in STILL_SECONDS))
    share = still / sample_seconds(aggregator.log(), stopped_at - SECONDS, stopped_at)
    pods, rate = (
        sum(each["slots"] for each in queues) / SLOTS,
        sum(each["deliver_rate"] or 0 for each in queues),
    )
    seen = f"it sees {pods:,.0f}, starting {rate:,.0f} tasks a second"
    return Figures(cpu[0], mib, max(ages), p99(latencies), errors, share, slowest, cpu[1], seen)


def sample_seconds(log: str, since: float, until: float) -> float:
    """The median CPU time of the samples that began between two times."""
    found = re.findall(r"^sampled at (\S+) in (\S+)$", log, re.MULTILINE)
    return median([float(used) for at, used in found if since <= float(at) <= until] or [math.nan])


def compare(stage, recording: Path, size: int, release: Release, *, is_bare: bool) -> None:
    plain, constant = baselines(stage, recording)
    old, new = (measure(stage, recording, each) for each in (release, NEW))

    def row(name: str, field: str, unit: str, under: float) -> None:
        judge(
            f"  {name}",
            getattr(new, field),
            unit,
            under=under,
            baseline=f"released: {getattr(old, field):.4g}",
        )

    show(f"{size:,} {'workers with no sidecar' if is_bare else 'tapped pods'}", new.seen)
    most_share = 0.45 if is_bare else 1 / 3 if size <= SIZES[0] else math.inf
    row("CPU", "millicores", "millicores", min(1000, most_share * old.millicores))
    row("anonymous memory", "mib", "MiB", 100 if is_bare else 300)
    row("oldest snapshot", "age_seconds", "s", 2)
    row("GetMetrics, p99", "p99_ms", "ms", 25)
    row("calls that failed", "failed_calls", "", 1)
    if not is_bare:
        row("a sample with no change, to one with half changed", "still_share", "times", 0.1)
    slowest, command = new.slowest_command
    judge("  p99 of the slowest command", slowest, "ms", under=5, baseline=command)
    show("  the plain reader's CPU", f"{plain:.0f} millicores")
    show("  p99 of a server that answers with a constant", f"{p99(constant):.1f} ms")
    show("  Redis's CPU, with the fleet's own commands", f"{new.redis_millicores:.0f} millicores")


def main() -> None:
    """Each argument is a number of pods, or of workers with no sidecar, as in bare:10000."""
    release = Release(os.environ.get("RELEASED") or sys.exit("run it with `make bench BENCH=fleet`"))
    with fresh_stage() as stage:
        specimen, recording = capture(stage), stage.folder / "recording"
        for each in sys.argv[1:] or [*map(str, SIZES), "bare:10000"]:
            size, is_bare = int(each.removeprefix("bare:")), each.startswith("bare:")
            record(stage, specimen, size, RECORDED_SECONDS, recording, is_bare=is_bare)
            compare(stage, recording, size, release, is_bare=is_bare)


def p99(seconds: list[float]) -> float:
    return 1000 * quantiles(seconds, n=100)[-1]


if __name__ == "__main__":
    main()
