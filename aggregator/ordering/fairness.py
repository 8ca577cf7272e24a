"""The order itself: shortest first, but never past a task that has waited long enough."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Protocol, TypeVar


class Waiting(Protocol):
    """A task, as far as its place in the order goes."""

    @property
    def seen_at(self) -> float:
        """When it was first seen in the queue."""

    @property
    def expected_seconds(self) -> float:
        """How long it is expected to run."""


W = TypeVar("W", bound=Waiting)
_EXPECTED = attrgetter("expected_seconds")


def arrange(tasks: Iterable[W], *, overdue_until: float) -> list[W]:
    """Sort tasks by expected duration, but move none ahead of one that was first seen by `overdue_until`."""
    arranged: list[W] = []
    stretch: list[W] = []
    for task in tasks:
        stretch.append(task)
        if task.seen_at <= overdue_until:
            arranged += sorted(stretch, key=_EXPECTED)
            stretch = []
    return arranged + sorted(stretch, key=_EXPECTED)
