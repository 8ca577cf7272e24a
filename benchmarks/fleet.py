"""The aggregator beside a large fleet: its cost, its answers' latency, and its load on Redis."""

import json
import multiprocessing
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from statistics import median, quantiles
from threading import Thread

import grpc

from aggregator.keda import externalscaler_pb2 as wire
from aggregator.keda.server import SERVICE
from benchmarks.bench import anonymous_mib, fresh_stage, judge, millicores, show, slowest_command
from benchmarks.generator import Specimen, capture, generate
from headroom.local.keda import KedaClient
from headroom.local.processes import free_port, is_listening, wait_until
from heartbeat.models import BEAT_SECONDS
from tests.support.stage import eventually

QUEUES, CALLS_A_SECOND, SECONDS = 200, 100, 30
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


@dataclass
class Cost:
    millicores: float
    mib: float
    oldest_seconds: float
    latencies: list[float]
    baseline: list[float]
    errors: int
    round_trips_a_second: float
    slowest_command: tuple[float, str]
    redis_millicores: float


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


def reads_a_second(redis, since: float) -> float:
    """Each of Redis's reads is a round trip, or a part of a long one."""
    return redis.info("stats")["total_reads_processed"] / (time.monotonic() - since)


def measure(stage, specimen: Specimen, pods: int) -> Cost:
    stage.redis.flushall()
    fleet = _PROCESSES.Process(target=generate, args=(stage.url, specimen, pods, QUEUES), daemon=True)
    fleet.start()
    eventually(lambda: stage.redis.hlen("headroom:heartbeats"), pods, 60)
    stage.redis.config_resetstat()
    began_at = time.monotonic()
    time.sleep(10)
    generators_reads = reads_a_second(stage.redis, began_at)
    aggregator, port, ages = stage.aggregator(), free_port(), []
    constant = stage.processes.start("constant", [sys.executable, "-c", CONSTANT_SERVER, str(port)])
    try:
        eventually(
            lambda: sum(each["slots"] for each in aggregator.api("queues").get("queues", ())), 4 * pods, 120
        )
        open_loop(aggregator.keda.channel, 20)
        wait_until(lambda: is_listening(port), "the baseline")
        with closing(KedaClient(port)) as client:
            baseline, _ = open_loop(client.channel, SECONDS)

        def watch_age() -> None:
            """A plan bears the time at which its snapshot began to be read."""
            plan = stage.redis.hkeys("headroom:plans")[0]
            for _ in range(10 * SECONDS):
                ages.append(time.time() - json.loads(stage.redis.hget("headroom:plans", plan))["at"])
                time.sleep(0.1)

        stage.redis.config_resetstat()
        began_at = time.monotonic()
        (watcher := Thread(target=watch_age)).start()
        with millicores(aggregator.process.pid, stage.server.pid) as cpu:
            latencies, errors = open_loop(aggregator.keda.channel, SECONDS)
        watcher.join()
        round_trips = reads_a_second(stage.redis, began_at) - generators_reads - len(ages) / SECONDS
        slowest = slowest_command(stage.redis)
        mib = anonymous_mib(aggregator.process.pid)
        return Cost(cpu[0], mib, max(ages), latencies, baseline, errors, round_trips, slowest, cpu[1])
    finally:
        fleet.kill()
        stage.processes.kill(aggregator.process)
        stage.processes.kill(constant)


def p99(seconds: list[float]) -> float:
    return 1000 * quantiles(seconds, n=100)[-1]


def main() -> None:
    sizes = [int(each) for each in sys.argv[1:]] or [500, 5000]
    with fresh_stage() as stage:
        specimen = capture(stage)
        costs = {pods: measure(stage, specimen, pods) for pods in sizes}
    for pods, cost in costs.items():
        name, base = f"{pods:,} pods", 1000 * median(cost.baseline)
        judge(f"{name}: aggregator CPU", cost.millicores, "millicores", under=500)
        judge(f"{name}: its anonymous memory", cost.mib, "MiB", under=150)
        judge(f"{name}: oldest snapshot", cost.oldest_seconds, "s", under=2)
        latency = 1000 * median(cost.latencies)
        judge(
            f"{name}: GetMetrics, median",
            latency,
            "ms",
            under=1.5 * base,
            baseline=f"a constant: {base:.2f} ms",
        )
        judge(
            f"{name}: p99",
            p99(cost.latencies),
            "ms",
            under=25,
            baseline=f"a constant: {p99(cost.baseline):.1f} ms",
        )
        judge(f"{name}: calls that failed", cost.errors, "", under=1)
        judge(
            f"{name}: p99 of the slowest command",
            cost.slowest_command[0],
            "ms",
            under=5,
            baseline=cost.slowest_command[1],
        )
        trips = cost.round_trips_a_second
        show(
            f"{name}: its round trips", f"{trips:.0f} a second, {trips * BEAT_SECONDS / pods:.2f} a heartbeat"
        )
        show(f"{name}: Redis's CPU", f"{cost.redis_millicores:.0f} millicores")
    if len(sizes) > 1:
        growth = costs[sizes[-1]].millicores / costs[sizes[0]].millicores
        judge(
            f"CPU at {sizes[-1]:,} pods, to that at {sizes[0]:,}", growth, "times", under=sizes[-1] / sizes[0]
        )


if __name__ == "__main__":
    main()
