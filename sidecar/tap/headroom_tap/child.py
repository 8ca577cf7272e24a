"""Runs a task in a prefork child, and notes its end there.

The worker's main process hears of that end only when its event loop turns, which a frozen broker prevents.
"""

from __future__ import annotations

import os
from typing import Any, Callable

OUTCOMES = {"Retry": "retried", "Ignore": "ignored", "Reject": "rejected"}


def outcome_of(result: Any) -> tuple[str, float | None]:
    """How a task has ended and how long it took, from what Celery's tracer returns."""
    failed, value, seconds = result if isinstance(result, (tuple, list)) else (True, result, None)
    error = getattr(getattr(value, "type", None), "__name__", "") if failed else None
    return "succeeded" if error is None else OUTCOMES.get(error, "failed"), seconds


def run(path: str, place: int, mark: bytes, target: Callable[..., object], *details: object) -> object:
    """Call the tracer, and then write the mark, unless the task asks to be delivered again."""
    result = target(*details)
    try:
        if outcome_of(result)[0] != "rejected":
            file = os.open(path, os.O_WRONLY)  # Afresh, since a task may close any descriptor.
            try:
                os.pwrite(file, mark, place)
            finally:
                os.close(file)
    except Exception:
        pass
    return result
