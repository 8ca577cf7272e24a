"""The throughput of very short tasks under `--prefetch fit`, beside `keep`, in alternating batches."""

import signal
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.bench import judge
from headroom.local.processes import Processes
from tests.support.rabbit import RabbitServer
from tests.support.stage import Stage

ROUNDS, BATCH, TASK_SECONDS = 3, 500, 0.01


def tasks_a_second(stage, pod, queue):
    """The worker is stopped while the batch is sent, so that sending takes none of its CPU."""
    before = stage.count("finished")
    pod.worker.send_signal(signal.SIGSTOP)
    stage.send(TASK_SECONDS, BATCH, queue=queue)
    pod.worker.send_signal(signal.SIGCONT)
    stage.wait_for("finished", before + BATCH)
    ends = [each.at for each in stage.ledger.entries("finished")[before:]]
    return (BATCH - 1) / (max(ends) - min(ends))


def run(pool, rabbit):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, Stage(Path(folder), rabbit) as stage:
        pods = {
            mode: stage.tapped_pod(f"-P {pool} -c 4 -Q {mode}", sidecar=[f"--prefetch={mode}"])
            for mode in ("keep", "fit")
        }
        rounds = [
            [tasks_a_second(stage, pod.ready(), mode) for mode, pod in pods.items()] for _ in range(ROUNDS)
        ]
    keep, fit = map(median, zip(*rounds, strict=True))
    name = f"{'RabbitMQ' if rabbit else 'Redis'}, {pool}: throughput lost"
    judge(name, 100 * (1 - fit / keep), "%", under=5, baseline=f"{keep:.0f} tasks a second with keep")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        for broker in (lambda: None, lambda: RabbitServer(processes).rabbit):
            rabbit = broker()
            for each in sys.argv[1:] or ("prefork", "threads", "gevent"):
                run(each, rabbit)
