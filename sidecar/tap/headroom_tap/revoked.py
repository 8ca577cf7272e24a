"""Takes up the revocations that this worker started too late to hear, and passes on those of its tasks."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Iterable

from celery.worker import state

from .journal import REVOKED
from .notices import WatchedFile
from .task import Task

MOST_PASSED_ON = 2000
"""Bounds the journal's status. The aggregator hears every revocation by itself."""


class Revoked:
    """The tap's part in keeping revocations."""

    def __init__(self, run_dir: str) -> None:
        self.file = WatchedFile(os.path.join(run_dir, REVOKED))
        self._known: object = None
        self.held: dict[str, float] = {}
        """The id and the ETA of each task that was revoked while this worker held it."""

    def load(self) -> None:
        """Add the sidecar's revocations to Celery's own. Only the worker's main thread may."""
        with suppress(OSError), open(self.file.path, "rb") as file:
            for line in file:
                with suppress(ValueError, TypeError, AttributeError):
                    revocation = json.loads(line)
                    if isinstance(revocation, str):
                        state.revoked.add(revocation)
                        continue
                    for header, stamps in revocation.items():
                        known = state.revoked_stamps.get(header) or []
                        state.revoked_stamps[header] = [
                            *known,
                            *(each for each in stamps if each not in known),
                        ]

    def look(self, held: Iterable[Task], *, is_draining: bool) -> None:
        """Note the held tasks that have been revoked. A full set keeps its size, so a drain looks again."""
        if (known := (len(state.revoked), is_draining)) != self._known:
            self._known = known
            found = {
                each.id: each.due_at
                for each in list(held)
                if not each.started_at and each.id in state.revoked
            }
            self.held = dict(list({**self.held, **found}.items())[-MOST_PASSED_ON:])
