"""The throughput of very short tasks under `--prefetch fit`, beside `keep`, in alternating batches."""

import os
import signal
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.bench import judge
from headroom.local.processes import Processes
from tests.support.rabbit import RabbitServer
from tests.support.stage import Stage

ROUNDS = 3
BATCHES = {"Redis": (500, 0.01), "RabbitMQ": (500, 0.01), "SQS": (40, 0.5)}
"""A batch's size, and its tasks' seconds. moto is too slow for shorter ones."""


def tasks_a_second(stage, pod, queue, batch, seconds):
    """The worker is stopped while the batch is sent, so that sending takes none of its CPU."""
    before = stage.count("finished")
    pod.worker.send_signal(signal.SIGSTOP)
    stage.send(seconds, batch, queue=queue)
    pod.worker.send_signal(signal.SIGCONT)
    stage.wait_for("finished", before + batch)
    ends = [each.at for each in stage.ledger.entries("finished")[before:]]
    return (batch - 1) / (max(ends) - min(ends))


def run(pool, broker, rabbit):
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        Stage(Path(folder), rabbit, on_sqs=broker == "SQS") as stage,
    ):
        pods = {
            mode: stage.tapped_pod(f"-P {pool} -c 4 -Q {mode}", sidecar=[f"--prefetch={mode}"])
            for mode in ("keep", "fit")
        }
        rounds = [
            [tasks_a_second(stage, pod.ready(), mode, *BATCHES[broker]) for mode, pod in pods.items()]
            for _ in range(ROUNDS)
        ]
    keep, fit = map(median, zip(*rounds, strict=True))
    name = f"{broker}, {pool}: throughput lost"
    judge(name, 100 * (1 - fit / keep), "%", under=5, baseline=f"{keep:.3g} tasks a second with keep")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        for broker in os.environ.get("BROKERS", ",".join(BATCHES)).split(","):
            rabbit = RabbitServer(processes).rabbit if broker == "RabbitMQ" else None
            for each in sys.argv[1:] or ("prefork", "threads", "gevent"):
                run(each, broker, rabbit)
