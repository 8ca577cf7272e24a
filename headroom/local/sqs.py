"""A stand-in for Amazon SQS on loopback: moto's server."""

import sys
from importlib.util import find_spec

from headroom.local.processes import LOOPBACK, Processes, free_port, is_listening, wait_until
from heartbeat.errors import HeadroomError

TRANSPORT_OPTIONS = {"region": "us-east-1", "is_secure": False, "wait_time_seconds": 2}
"""kombu's own polls last 10 s, and a drain waits for the last of them."""
_PACKAGES = ("moto", "flask", "flask_cors", "pycurl")


def require_moto() -> None:
    """Raise HeadroomError unless moto's server and kombu's SQS transport can run."""
    if not all(map(find_spec, _PACKAGES)):
        raise HeadroomError(f"the demo's SQS is moto's server: pip install {' '.join(_PACKAGES)}")


def start_sqs(processes: Processes) -> int:
    """Start it, wait until it listens, and return its port."""
    port = free_port()
    processes.start("sqs", [sys.executable, "-m", "headroom.local.moto_server", f"-H{LOOPBACK}", f"-p{port}"])
    wait_until(lambda: is_listening(port), "moto to listen", seconds=90)
    return port


def sqs_url(port: int) -> str:
    """Its broker URL. The dummy keys keep botocore from looking for real ones."""
    return f"sqs://dummy:dummy@{LOOPBACK}:{port}"
