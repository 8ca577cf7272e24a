"""How long the webhook takes to answer, over TLS, for pods of an ordinary size."""

import json
import ssl
import tempfile
import time
from contextlib import suppress
from http.client import HTTPSConnection
from pathlib import Path
from statistics import quantiles

import psutil

from headroom.local.processes import HEADROOM, LOOPBACK, Processes, free_port
from tests.support.certificates import Certificates

REVIEWS = 2000


def review(number, *, is_labelled):
    """A worker with 60 variables and 10 volumes, a second container, and annotations of its own."""
    volumes = [f"volume-{each}" for each in range(10)]
    worker = {
        "name": "worker",
        "command": ["sh", "-c", f"celery -A shop worker -Q queue-{number} --concurrency 4 --loglevel info"],
        "env": [{"name": f"SETTING_{each}", "value": "x" * 40} for each in range(60)],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in volumes],
    }
    spec = {
        "containers": [worker, {"name": "proxy", "args": ["proxy"]}],
        "volumes": [{"name": name, "emptyDir": {}} for name in volumes],
    }
    metadata = {
        "generateName": f"worker-{number}-",
        "labels": {"celery-headroom/inject": str(is_labelled).lower()},
        "annotations": {"celery-headroom/grace-seconds": str(60 + number), "prometheus.io/scrape": "true"},
    }
    return json.dumps({"request": {"uid": str(number), "object": {"metadata": metadata, "spec": spec}}})


def milliseconds(connection, body, *, is_patched):
    began = time.perf_counter()
    connection.request("POST", "/mutate", body)
    assert (b'"patch"' in connection.getresponse().read()) == is_patched
    return 1000 * (time.perf_counter() - began)


def main():
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        certificates, port = Certificates(Path(folder)), free_port()
        cert, key = certificates.server
        flags = f"--cert-file={cert}", f"--key-file={key}", f"--port={port}", f"--host={LOOPBACK}"
        server = processes.start(
            "webhook", [*HEADROOM, "webhook", "--image=i", "--redis-url=redis://r", *flags], {}
        )
        context = ssl.create_default_context(cafile=certificates.ca)
        context.check_hostname = False
        connection = HTTPSConnection(LOOPBACK, port, context=context)
        while connection.sock is None and server.poll() is None:
            with suppress(ConnectionError):
                time.sleep(0.1)
                connection.connect()
        for name, is_labelled in (("a pod that is passed over", False), ("a pod that is injected", True)):
            bodies = (review(number, is_labelled=is_labelled) for number in range(REVIEWS))
            cuts = quantiles(
                (milliseconds(connection, each, is_patched=is_labelled) for each in bodies), n=100
            )
            print(f"{name}: p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms")
        print(f"memory: {psutil.Process(server.pid).memory_info().rss / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
