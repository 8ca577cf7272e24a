"""Finds who has not been heard for a while, without looking at those who have."""

from itertools import takewhile
from typing import Generic, TypeVar

Key = TypeVar("Key")


class Deadlines(Generic[Key]):
    """When each key was last renewed, in that order."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._renewed_at: dict[Key, float] = {}

    def renew(self, key: Key, at: float) -> None:
        """Start a key's time again."""
        self._renewed_at.pop(key, None)
        self._renewed_at[key] = at

    def overdue(self, now: float) -> list[Key]:
        """Remove and return the keys whose time is up. So are those from before the clock went back."""
        keys = list(takewhile(lambda key: abs(now - self._renewed_at[key]) > self._seconds, self._renewed_at))
        for key in keys:
            del self._renewed_at[key]
        return keys
