"""Runs a task in a prefork child, and notes its end there.

The worker's main process hears of that end only when its event loop turns, which a frozen broker prevents.
"""

from __future__ import annotations

import os
from functools import partial
from typing import Any, Callable

from .meter import ProcessMeter

OUTCOMES = {"Retry": "retried", "Ignore": "ignored", "Reject": "rejected"}
_LIBRARIES = ("celery.exceptions", "billiard.exceptions", "gevent.timeout", "eventlet.timeout")
"""An app's own exception may have the name of one of theirs, or be derived from one."""
_METER = ProcessMeter()


def outcome_of(result: Any) -> tuple[str, float | None]:
    """How a task has ended and how long it took, from what Celery's tracer returns."""
    failed, _, seconds = result if isinstance(result, (tuple, list)) else (True, result, None)
    return OUTCOMES.get(error_of(result), "failed") if failed else "succeeded", seconds


def error_of(result: Any) -> str:
    """Which of Celery's or its pool's exceptions has ended a task, given that or the tracer's result."""
    value = result[1] if isinstance(result, (tuple, list)) else result
    kind = type(value) if isinstance(value, BaseException) else getattr(value, "type", None)
    bases = getattr(kind, "__mro__", ())
    return next((each.__name__ for each in bases if each.__module__.startswith(_LIBRARIES)), "")


def run(path: str, place: int, mark: bytes, target: Callable[..., object], *details: object) -> object:
    """Call the tracer, and then write the mark, unless the task asks to be delivered again.

    Returns the tracer's result, and what the task used. Its name is the first of the details.
    """
    result, usage = _METER.run(details[0], partial(target, *details))
    try:
        if outcome_of(result)[0] != "rejected":
            file = os.open(path, os.O_WRONLY)  # Afresh, since a task may close any descriptor.
            try:
                os.pwrite(file, mark, place)
            finally:
                os.close(file)
    except Exception:
        pass
    return result, usage
