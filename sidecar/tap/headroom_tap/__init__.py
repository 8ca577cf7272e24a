"""Headroom's tap. It does nothing until this process starts a Celery worker.

__init__  waits for that
hooks     follows the worker's event loop, and runs the tap's own thread
runs      follows each task through the execution pool, with `children` and `child` for prefork
channel   follows the broker: `redis_channel` with `unacked`, `amqp_channel` with `subscriptions`,
          or `sqs_channel` with `sqs_queues`
drain     hands tasks back, and ends the worker
fit       holds only what is about to start, on the `queues` where that is harmless
facts     describes the worker
usage     measures the worker, with `meter` for each task and `cgroup` for its container
journal   writes the files that the sidecar reads, with `activity` summed up
notices   takes up what the sidecar has learned, as `revoked` does for revocations
"""

import os
import sys

POD_RUN_DIR = "/run/headroom"
_HOME = os.path.dirname(os.path.dirname(__file__))
RUN_DIR = POD_RUN_DIR if _HOME.endswith(".zip") else os.path.dirname(_HOME)
"""The tap is loaded from RUN_DIR/tap, or in an injected pod from a mount in place of pythonXY.zip."""
FOLDER = "tapped"
DOORBELL = "hook/doorbell"
"""The pipe in RUN_DIR that wakes the sidecar."""
OFF = ".off"
"""The suffix of the file in FOLDER that says why a tap is off. It is locked while that worker lives."""


def arm() -> None:
    """Attach the tap to any Celery worker that this process later starts."""
    if _ImportWatcher not in sys.meta_path:
        sys.meta_path.insert(0, _ImportWatcher)


def say(text: str) -> None:
    """Write a line to standard error.

    Celery's logging may not be set up, or may take it for a task's output.
    """
    try:  # noqa: SIM105 (contextlib would be imported by every Python in the container)
        os.write(2, f"headroom tap: {' '.join(text.split())}\n".encode(errors="replace"))
    except OSError:
        pass


def say_off(error: Exception) -> None:
    """Tell the log and the sidecar that the tap has switched itself off, and why."""
    # The text of any other error could quote a task's arguments.
    is_ours = isinstance(error, (OSError, NotImplementedError, OverflowError))
    cause = f"{type(error).__name__}: {error}" if is_ours else f"{type(error).__name__}, {_place_of(error)}"
    say(f"switched off, and the worker runs on without it ({cause})")
    try:
        import fcntl

        os.makedirs(folder := os.path.join(RUN_DIR, FOLDER), exist_ok=True)
        path = os.path.join(folder, os.urandom(6).hex())
        file = os.open(path, os.O_CREAT | os.O_WRONLY, 0o644)
        os.fchmod(file, 0o644)
        fcntl.flock(file, fcntl.LOCK_EX)
        os.rename(path, path + OFF)
        os.write(file, cause.encode(errors="replace"))
    except (OSError, ImportError):
        pass


class _ImportWatcher:
    """Waits for Celery's worker to be imported.

    Importing it ourselves would get ahead of gevent's patches.
    """

    @staticmethod
    def find_spec(fullname: str, path: object = None, target: object = None) -> None:
        if fullname == "celery.apps.worker":
            try:
                from celery.signals import celeryd_after_setup

                celeryd_after_setup.connect(_attach)
            except Exception as error:
                say_off(error)


def _attach(instance: object, **_: object) -> None:
    try:
        from .hooks import Tap

        Tap(instance, RUN_DIR)
    except Exception as error:
        say_off(error)


def _place_of(error: Exception) -> str:
    step = error.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    return (
        f"at {os.path.basename(step.tb_frame.f_code.co_filename)}:{step.tb_lineno}" if step else "somewhere"
    )
