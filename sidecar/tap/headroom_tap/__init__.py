"""Headroom's tap. It does nothing until this process starts a Celery worker.

__init__  waits for that
hooks     follows each task
channels  knows each broker
drain     hands tasks back, and ends the worker
fit       holds only what is about to start, on RabbitMQ through `subscriptions`
facts     describes the worker
activity  sums up the tasks that start and end
journal   writes the files that the sidecar reads
"""

import os
import sys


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
    """Say that the tap has switched itself off, and why."""
    say(f"switched off, and the worker runs on without it ({type(error).__name__}: {error})")


class _ImportWatcher:
    """Waits for Celery's worker to be imported.

    Importing it ourselves would get ahead of gevent's patches.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None, /) -> None:
        if name == "celery.apps.worker":
            try:
                from celery.signals import celeryd_after_setup

                celeryd_after_setup.connect(_attach)
            except Exception as error:
                say_off(error)


def _attach(instance: object, **_: object) -> None:
    try:
        from .hooks import Tap

        Tap(instance, run_dir=os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    except Exception as error:
        say_off(error)
