"""Child processes that do not outlive their owner, and the ports that they listen on."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import psutil

from heartbeat.errors import HeadroomError
from heartbeat.settings import ENV_PREFIX

LOOPBACK = "127.0.0.1"
HEADROOM = (sys.executable, "-m", "headroom")
REDIS_SERVER = os.environ.get("REDIS_SERVER", "redis-server")

T = TypeVar("T")
Child = subprocess.Popen[bytes]


class Processes:
    """Children that end with this context. Each leads a session, as a container does, and logs to a file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._children: list[Child] = []
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        for child in self._children[::-1]:
            self.kill(child)

    def start(self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Child:
        """Start a child, whose log has this name."""
        if self._closed:
            raise HeadroomError(f"{name} was started too late")
        # The user's own settings could point a child at a real broker.
        theirs = ENV_PREFIX, "CELERY_", "KCS_", "AWS_"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
        inherited["AWS_EC2_METADATA_DISABLED"] = "true"
        child = self._spawn(command, inherited | dict(env or {}), self.folder / f"{name}.log")
        self._children.append(child)
        return child

    def _spawn(self, command: Sequence[str | Path], env: Mapping[str, str], log: Path) -> Child:
        with log.open("ab") as output:
            return subprocess.Popen(
                command,
                env=env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def stop(self, child: Child, grace_seconds: float) -> None:
        """End a child as a kubelet ends a container: by SIGTERM, and by SIGKILL after the grace period."""
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(grace_seconds)
        self.kill(child)

    def kill(self, child: Child) -> None:
        """Kill a child and all that it started.

        It does so only once, since the pid may later be another's.
        """
        if child not in self._children:
            return
        self._children.remove(child)
        descendants = []
        with suppress(psutil.Error):
            descendants = psutil.Process(child.pid).children(recursive=True) if child.poll() is None else []
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()  # It may not lead its session yet.
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        child.wait()

    def log(self, name: str) -> str:
        """All that the children of this name have printed."""
        return (self.folder / f"{name}.log").read_text("utf-8", errors="replace")

    def start_redis(self, port: int, *options: str) -> Child:
        """Start a Redis on loopback, and wait until it listens."""
        if not shutil.which(REDIS_SERVER):
            raise HeadroomError(
                "redis-server is not on PATH: install it with `apt install redis-server`, "
                "`brew install redis` or `conda install -c conda-forge redis-server`"
            )
        server = self.start(
            "redis", [REDIS_SERVER, "--bind", LOOPBACK, "--port", str(port), "--save", "", *options]
        )
        wait_until(lambda: is_listening(port), "Redis to listen")
        return server


def kill_descendants() -> None:
    """Kill all that this process has started. Ctrl-C can come after a fork, and before its child is noted."""
    for descendant in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            descendant.kill()


def free_port() -> int:
    """A port that is left in TIME_WAIT, where a server can bind it but the kernel gives it to nobody else."""
    with socket.create_server((LOOPBACK, 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])


def is_listening(port: int) -> bool:
    """Whether a port of loopback takes connections."""
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def wait_until(condition: Callable[[], T | None], what: str, seconds: float = 45) -> T:
    """Wait for a condition's first true value, and return it. Raises HeadroomError in the end."""
    give_up_at = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > give_up_at:
            raise HeadroomError(f"gave up waiting for {what} after {seconds:g} s")
        time.sleep(0.1)
    return result
