"""The folder that the sidecar shares with the worker's container. Standard library only.

prestop      the worker's preStop hook (prestop.sh)
workers      for that hook: each worker's pid, start time and signals
drain        asks for a drain; its modification time says when
doorbell     a pipe, by which the hook and the taps wake the sidecar
signalled-*  one for each worker that has had its warm signal; whoever creates it sends the signal
powerless    the sidecar may not signal some worker, so the hook is to, at once
released     the worker's hook may return
drained      the drain is over; holds its outcome
ready        for a file readiness probe
stuck        for a file liveness probe
tap/         the tap, for the worker's PYTHONPATH
tapped/      each tap's journal
tap-order    tells the taps to drain
tap-fit      tells them to fit their prefetch
tap-revoked  the revocations that a new worker has not heard
tap-notices  the tasks that the taps are to park, and the queues that a policy limits
timeouts     each Sidekiq process's -t
endings      what the workers with no tap have lost, and have at stake
"""

import fcntl
import os
import stat
import uuid
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from heartbeat.errors import HeadroomError
from sidecar.tap.headroom_tap import DOORBELL, FOLDER, clock, journal

DEFAULT_PORT = 8790
HOOK = "prestop"
REQUEST = "drain"
TAP = "tap"
EARLY = "-early"
"""Marks a signal to a worker that is still starting. It may be swallowed, so it is not the warm signal."""

# OpenTelemetry puts its own sitecustomize first and runs no other, but it does call this entry point.
_TAP_METADATA = {
    "METADATA": "Metadata-Version: 2.1\nName: headroom-tap\nVersion: 1\n",
    "entry_points.txt": "[opentelemetry_pre_instrument]\nheadroom_tap = headroom_tap:arm\n",
}


class DrainTerms(NamedTuple):
    """Which workers a drain covers, and when they should push back what they are still running."""

    containers_until: float
    """A container that started later is a restart: the pod is staying."""
    workers_until: float
    """Until then, a worker that a supervisor starts in a covered container is drained too."""
    push_back_at: float


def default_path(port: int = DEFAULT_PORT) -> Path:
    """The run directory of a sidecar that is given none."""
    return Path(os.environ.get("TMPDIR", "/tmp"), f"headroom-{port}")


def _open_pipe(path: Path) -> int:
    path.unlink(missing_ok=True)
    os.mkfifo(path)
    path.chmod(0o666)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


class RunDir:
    """The run directory, which one sidecar at a time owns."""

    def __init__(self, path: Path, *, prefetch: str = "keep") -> None:
        """Take the folder over, from an earlier run of this pod's sidecar if there was one."""
        self._path = path
        self._request = path / REQUEST
        self.journals = path / FOLDER
        self._written: dict[str, str | None] = {}
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path / "lock", os.O_CREAT | os.O_RDWR, 0o644)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._write(HOOK, files("sidecar").joinpath("prestop.sh").read_text("utf-8"), mode=0o755)
            self.doorbell = _open_pipe(path / DOORBELL)
            (path / journal.FIT).touch() if prefetch == "fit" else (path / journal.FIT).unlink(
                missing_ok=True
            )
            self._lay_out_tap()
            if not (path / "uid").exists():
                self._write("uid", uuid.uuid4().hex)
            self.uid = (path / "uid").read_text("utf-8")
            self.created_at = min(clock.from_wall((path / "uid").stat().st_mtime), clock.now())
        except BlockingIOError:
            raise HeadroomError(f"another sidecar is using {path}: give each its own --run-dir") from None
        except OSError as error:
            raise HeadroomError(
                f"cannot write to {path} ({error.strerror}): set --run-dir to a writable volume"
            ) from None

    def set_file(self, name: str, text: str | None) -> None:
        """Make a file hold this text, or not exist. A full volume is ignored: it must not stop a drain."""
        if name not in self._written or self._written[name] != text:
            self._written.pop(name, None)
            with suppress(OSError):
                if text is None:
                    (self._path / name).unlink(missing_ok=True)
                else:
                    self._write(name, text)
                self._written[name] = text

    def drain_requested_at(self) -> float | None:
        """The time of day at which a drain was last asked for, if it has been."""
        try:
            return self._request.stat().st_mtime
        except OSError:
            return None

    def forget_drain(self, *, requested_at: float | None) -> None:
        """Remove the request of that time, but not a newer one."""
        if self.drain_requested_at() == requested_at:
            self._request.unlink(missing_ok=True)
        # The hook removes the markers itself, so what we last wrote says nothing about them.
        self._written.clear()

    def signal_once(self, claim: str, send: Callable[[], bool]) -> bool:
        """Send a signal, unless this sidecar, an earlier one or the hook has. Returns whether we did.

        The claim stands only if the signal was delivered, so that the hook can still try.
        """
        path = self._path / f"signalled-{claim}"
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            return False
        except OSError:
            pass  # A drain with no record beats no drain.
        if not (is_delivered := send()):
            with suppress(OSError):
                path.unlink()
        return is_delivered

    def has_signalled(self, worker_id: str) -> bool:
        """Whether a worker has had its warm signal.

        One that is exiting otherwise looks like one that is starting.
        """
        return (self._path / f"signalled-{worker_id}").exists()

    def forget_signal(self, worker_id: str) -> None:
        """Remove the claims for a worker that has gone."""
        for name in (worker_id, worker_id + EARLY):
            with suppress(OSError):
                (self._path / f"signalled-{name}").unlink()

    def read_file(self, name: str) -> bytes:
        """What an earlier run of this sidecar left in a file, if anything."""
        with suppress(OSError):
            return (self._path / name).read_bytes()
        return b""

    def _lay_out_tap(self) -> None:
        self.journals.mkdir(exist_ok=True)
        # A pod's volume is open to all its users and nobody else. Any other folder keeps messages private.
        self.journals.chmod(0o777 if self._path.stat().st_mode & stat.S_IWOTH else 0o770)
        source = files("sidecar.tap")
        modules = [each.name for each in (source / "headroom_tap").iterdir() if each.name.endswith(".py")]
        names = [*(f"headroom_tap/{module}" for module in modules), "sitecustomize.py"]
        texts = {f"headroom_tap-1.dist-info/{name}": text for name, text in _TAP_METADATA.items()}
        for name, text in (texts | {name: (source / name).read_text("utf-8") for name in names}).items():
            (self._path / TAP / name).parent.mkdir(parents=True, exist_ok=True)
            self._write(f"{TAP}/{name}", text)

    def _write(self, name: str, text: str, *, mode: int = 0o644) -> None:
        """Replace a file in one step, since the hook may be reading it."""
        draft = self._path / "draft"
        draft.write_text(text, "utf-8")
        draft.chmod(mode)
        draft.replace(self._path / name)

    def is_written(self, name: str) -> bool:
        """Whether the last text that was given for this file has been written."""
        return self._written.get(name) is not None
