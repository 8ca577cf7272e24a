"""The aggregator beside a large fleet: its cost, its answers' latency, and its load on Redis."""

import json
import math
import multiprocessing
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import quantiles
from threading import Event, Thread

import grpc

from aggregator.keda import externalscaler_pb2 as wire
from aggregator.keda.server import SERVICE
from benchmarks import plain_reader
from benchmarks.bench import anonymous_mib, fresh_stage, judge, millicores, show, slowest_command
from benchmarks.generator import QUEUES, SLOTS, capture, load_beat, record, replay
from headroom.local.http import get
from headroom.local.keda import KedaClient
from headroom.local.processes import free_port, is_listening, wait_until

CALLS_A_SECOND, SECONDS, SETTLE_SECONDS, BASELINE_SECONDS = 50, 30, 30, 10
"""KEDA and the HPA together make about 30 calls a second for 200 triggers."""
SCRAPE_SECONDS, POLL_SECONDS = 15, 2
RECORDED_SECONDS = 2 * BASELINE_SECONDS + SETTLE_SECONDS + SECONDS + 20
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


def baselines(stage) -> tuple[float, list[float]]:
    """The plain reader's CPU, and the latencies of a server that answers with a constant."""
    constant = stage.processes.start(
        "constant", [sys.executable, "-c", CONSTANT_SERVER, str(port := free_port())]
    )
    with running(plain_reader.read, stage.url) as reader, closing(KedaClient(port)) as client:
        wait_until(lambda: is_listening(port), "the baseline")
        time.sleep(BASELINE_SECONDS / 2)
        with millicores(reader.pid) as cpu:
            latencies, _ = open_loop(client.channel, BASELINE_SECONDS)
    stage.processes.kill(constant)
    return cpu[0], latencies


def measure(stage, recording: Path, size: int, *, is_bare: bool) -> None:
    stage.redis.flushall()
    load_beat(stage)
    with running(replay, stage.url, recording) as fleet:
        plain, constant = baselines(stage)
        aggregator, stop, ages = stage.aggregator(), Event(), []
        Thread(target=look_on, args=(stage, aggregator.http_port, stop, ages), daemon=True).start()
        open_loop(aggregator.keda.channel, SETTLE_SECONDS)
        stage.redis.config_resetstat()
        ages.clear()
        with millicores(aggregator.process.pid, stage.server.pid) as cpu:
            latencies, errors = open_loop(aggregator.keda.channel, SECONDS)
        stop.set()
        slowest, command = slowest_command(stage.redis)
        mib, queues = anonymous_mib(aggregator.process.pid), aggregator.api("queues")["queues"]
        assert fleet.is_alive(), "the recording ran out"
        stage.processes.kill(aggregator.process)
    seen = sum(each["slots"] for each in queues) / SLOTS, sum(each["deliver_rate"] or 0 for each in queues)
    show(
        f"{size:,} {'workers with no sidecar' if is_bare else 'tapped pods'}",
        "it sees {:,.0f}, starting {:,.0f} tasks a second".format(*seen),
    )
    is_large = size > SIZES[0]
    judge(
        "  CPU",
        cpu[0],
        "millicores",
        under=1000 if is_large else 250,
        baseline=f"the plain reader: {plain:.0f}",
    )
    judge("  CPU, to the plain reader's", cpu[0] / plain, "times", under=1.5 if is_bare else 2)
    judge("  anonymous memory", mib, "MiB", under=300)
    judge("  oldest snapshot", max(ages), "s", under=2)
    judge("  GetMetrics, p99", p99(latencies), "ms", under=25, baseline=f"a constant: {p99(constant):.1f}")
    judge("  calls that failed", errors, "", under=1)
    judge("  p99 of the slowest command", slowest, "ms", under=5, baseline=command)
    show("  Redis's CPU, with the fleet's own commands", f"{cpu[1]:.0f} millicores")


def main() -> None:
    """Each argument is a number of pods, or of workers with no sidecar, as in bare:10000."""
    with fresh_stage() as stage:
        specimen, recording = capture(stage), stage.folder / "recording"
        for each in sys.argv[1:] or [*map(str, SIZES), "bare:10000"]:
            size, is_bare = int(each.removeprefix("bare:")), each.startswith("bare:")
            record(stage, specimen, size, RECORDED_SECONDS, recording, is_bare=is_bare)
            measure(stage, recording, size, is_bare=is_bare)


def p99(seconds: list[float]) -> float:
    return 1000 * quantiles(seconds, n=100)[-1]


if __name__ == "__main__":
    main()
