"""Keeps a fault in the tap from reaching the worker."""

from __future__ import annotations

from typing import Any, Callable


def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method switch the tap off, and not raise, if anything in it fails. Its object has a `tap`."""

    def run(part: Any, *arguments: object) -> Any:
        try:
            return method(part, *arguments) if part.tap.is_on else None
        except Exception as error:
            part.tap.switch_off(error)
        return None

    return run
