"""A sorted collection of times, which counts those up to a moment without walking through them."""

from bisect import bisect_left, bisect_right, insort


class SortedTimes:
    """Times in order. One may be there more than once."""

    def __init__(self) -> None:
        self._times: list[float] = []

    def __len__(self) -> int:
        return len(self._times)

    def add(self, time: float) -> None:
        """Add a time."""
        insort(self._times, time)

    def remove(self, time: float) -> None:
        """Remove a time that is there, once."""
        del self._times[bisect_left(self._times, time)]

    def until(self, time: float) -> int:
        """How many are at or before this time."""
        return bisect_right(self._times, time)
