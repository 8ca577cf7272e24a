"""The folder that the sidecar shares with the worker's container. Standard library only.

prestop      the worker's preStop hook (prestop.sh)
bin/         a shell for that hook and the liveness probe, so that the worker's image needs none
workers      for that hook: each worker's pid, start time and signals
search       for its own search: the sidecar's PID namespace, and Sidekiq's signals
hook/        what the worker's user writes, and the sidecar's removes, which the volume's sticky bit forbids:
  drain        asks for a drain. Its time says when. Each request adds a line: the seconds of grace that were
               gone, and then the id of the container that asks, unless it asks for the whole pod
  doorbell     a pipe, by which the hook and the taps wake the sidecar
  signalled-*  one for each worker that has had its warm signal; whoever creates it sends the signal
  waiting      renewed while the hook waits for workers that it has found by itself; under a shell, their pids
  forced       the hook has had to stop a worker that was not idle
powerless    the sidecar may not signal some worker, so the hook is to, at once
released     the worker's hook may return
drained      the drain is over; holds its outcome
ready        for a file readiness probe
stuck        for a file liveness probe
stuck-ID     the same for one container, in a pod that has several
tap/         the tap, for the worker's module path
tapped/      each tap's journal
tap-order    tells the taps to drain
tap-fit      tells them to fit their prefetch
tap-revoked  the revocations that a new worker has not heard
tap-notices  the tasks that the taps are to park, and the queues that a policy limits
timeouts     each Sidekiq process's -t
endings      what the workers with no tap have lost, and have at stake
"""

import fcntl
import math
import os
import stat
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from heartbeat.errors import HeadroomError
from sidecar.tap.headroom_tap import DOORBELL, FOLDER, clock, journal

DEFAULT_PORT = 8790
HOOK = "prestop"
REQUEST = "hook/drain"
SHELL = "bin/sh"
LAID_OUT = "uid"
"""The last file that is put in place."""
TAP = "tap"
EARLY = "-early"
"""Marks a signal to a worker that is still starting. It may be swallowed, so it is not the warm signal."""
_BUSYBOX = Path(sys.prefix, "libexec/busybox")
"""A static BusyBox, which Headroom's image has. Without it, the hook uses the worker's own programs."""
_APPLETS = ("sh", "sleep", "rm", "tr", "readlink")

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
    push_back_at: Mapping[str, float]
    """By the id of each container that has asked, or WHOLE_POD. No other container is covered."""


class DrainRequest(NamedTuple):
    """What the hooks have asked for."""

    at: float
    """The time of day of the latest request."""
    grace_spent: Mapping[str, int]
    """By the id of each container that has asked, or WHOLE_POD: the seconds that its own hook took first."""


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
            self._lay_out_hook()
            self.doorbell = _open_pipe(path / DOORBELL)
            (path / journal.FIT).touch() if prefetch == "fit" else (path / journal.FIT).unlink(
                missing_ok=True
            )
            self._lay_out_tap()
            if not (path / LAID_OUT).exists():
                self._write(LAID_OUT, uuid.uuid4().hex.encode())
            self.uid = (path / LAID_OUT).read_text("utf-8")
            self.created_at = min(clock.from_wall((path / LAID_OUT).stat().st_mtime), clock.now())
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
                    self._write(name, text.encode())
                self._written[name] = text

    def drain_request(self) -> DrainRequest | None:
        """What has been asked for, if a drain has. An empty file gives an empty `grace_spent`."""
        try:
            at = self._request.stat().st_mtime
        except OSError:
            return None
        lines = (
            each.partition(" ") for each in self.read_file(REQUEST).decode(errors="replace").splitlines()
        )
        spent = {asker: int(seconds[:9]) if seconds.isdecimal() else 0 for seconds, _, asker in lines}
        return DrainRequest(at, spent)

    def hook_marked_at(self, name: str) -> float:
        """When the hook last wrote one of its marks, by the tap's clock."""
        try:
            return clock.from_wall((self._path / "hook" / name).stat().st_mtime)
        except OSError:
            return -math.inf

    def guide_search(self, signals: str) -> None:
        """Leave what the hook needs to find and drain workers by itself."""
        with suppress(OSError):
            self.set_file("search", f"{Path('/proc/self/ns/pid').readlink()} {signals}\n")

    def forget_drain(self, request: DrainRequest | None) -> None:
        """Remove this request, unless another has come since."""
        if self.drain_request() == request:
            self._request.unlink(missing_ok=True)
        # The hook removes the markers itself, so what we last wrote says nothing about them.
        self._written.clear()

    def signal_once(self, claim: str, send: Callable[[], bool]) -> bool:
        """Send a signal, unless this sidecar, an earlier one or the hook has. Returns whether we did.

        The claim stands only if the signal was delivered, so that the hook can still try.
        """
        path = self._path / f"hook/signalled-{claim}"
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
        return (self._path / f"hook/signalled-{worker_id}").exists()

    def forget_signal(self, worker_id: str) -> None:
        """Remove the claims for a worker that has gone."""
        for name in (worker_id, worker_id + EARLY):
            with suppress(OSError):
                (self._path / f"hook/signalled-{name}").unlink()

    def read_file(self, name: str) -> bytes:
        """What an earlier run of this sidecar left in a file, if anything."""
        with suppress(OSError):
            return (self._path / name).read_bytes()
        return b""

    def _share(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        # A pod's volume is open to all its users and nobody else. Any other folder keeps messages private.
        folder.chmod(0o777 if self._path.stat().st_mode & stat.S_IWOTH else 0o770)

    def _lay_out_hook(self) -> None:
        self._share(self._request.parent)
        self._write(HOOK, files("sidecar").joinpath("prestop.sh").read_bytes(), mode=0o755)
        self.set_file("workers", self.read_file("workers").decode())
        (folder := (self._path / SHELL).parent).mkdir(exist_ok=True)
        links = {"sh": "/bin/sh", "sleep": "/bin/sleep"}
        if _BUSYBOX.exists():
            self._write("bin/busybox", _BUSYBOX.read_bytes(), mode=0o755)
            links = dict.fromkeys(_APPLETS, "busybox")
        for name, target in links.items():
            with suppress(FileExistsError):
                (folder / name).symlink_to(target)

    def _lay_out_tap(self) -> None:
        self._share(self.journals)
        source = files("sidecar.tap")
        modules = [each.name for each in (source / "headroom_tap").iterdir() if each.name.endswith(".py")]
        names = [*(f"headroom_tap/{module}" for module in modules), "sitecustomize.py"]
        texts = {f"headroom_tap-1.dist-info/{name}": text for name, text in _TAP_METADATA.items()}
        for name, text in (texts | {name: (source / name).read_text("utf-8") for name in names}).items():
            (self._path / TAP / name).parent.mkdir(parents=True, exist_ok=True)
            self._write(f"{TAP}/{name}", text.encode())

    def _write(self, name: str, content: bytes, *, mode: int = 0o644) -> None:
        """Replace a file in one step, since the hook may be reading it."""
        draft = (self._path / name).with_name("draft")  # Beside it, as the tap may be a volume of its own.
        draft.write_bytes(content)
        draft.chmod(mode)
        draft.replace(self._path / name)

    def is_written(self, name: str) -> bool:
        """Whether the last text that was given for this file has been written."""
        return self._written.get(name) is not None
