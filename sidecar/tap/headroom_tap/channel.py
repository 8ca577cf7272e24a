"""What the tap needs of the channel that a worker consumes from, whichever the broker.

A channel tells of deliveries on the worker's main thread, and is drained from the tap's own.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Protocol, Sequence

from .task import Task


class Listener(NamedTuple):
    """What a channel tells of."""

    receive: Callable[[Any, str, object], Task | None]
    """A delivery: the message, its queue, and a tag that it keeps if it is queued again."""
    hold_again: Callable[[Task], None]
    """A task that was lent to its queue is about to be this worker's again."""
    let_go: Callable[[Task | None, bool], None]
    """The broker no longer holds a task for this worker, and whether it is queued again."""
    taken_back: Callable[[Task], None]
    """The broker has requeued a task unasked."""
    dropped: Callable[[Task, Any], None]
    """kombu has fetched this message and failed to record it, so that only we have it."""


class Channel(Protocol):
    """One connection's channel. Each list of tasks comes oldest first."""

    held: dict[object, Task]
    """By delivery tag: what the broker has given to this worker, and still keeps."""
    broker: str
    """Where it is connected, as in redis://HOST:PORT/DATABASE, with no login."""
    broker_id: str
    """What that server calls itself, if it says."""
    poll_seconds: float
    """For how long a poll may go on taking tasks after the worker has died."""
    is_lost: bool
    can_lend: bool
    """Whether a task can go back to its queue and still be fetched again, out of turn, by this worker."""

    @property
    def overheld(self) -> Sequence[str]:
        """The queues whose tasks it holds for about as long as the broker allows, where only it can tell."""

    @property
    def is_fetching(self) -> bool:
        """Whether a poll is under way, which would fetch the first task that we put back."""

    @property
    def must_end_poll(self) -> bool:
        """Whether a poll is under way that the worker must see to its end before it exits."""

    @property
    def needs_a_turn(self) -> bool:
        """Whether there is room for a task, and none is fetched until the event loop wakes."""

    @property
    def unfilled(self) -> int:
        """The free slots that have queued tasks, on a broker where our way of fetching is the slower."""

    def limit_intake(self, on_delivery: Callable[[], None]) -> None:
        """From now on, fetch only while `set_room` has given room."""

    def set_room(self, room: int, ahead: int, *, may_poll: bool) -> None:
        """Say how many more tasks the worker can start now, and how many beyond those it soon could."""

    def free_intake(self, worker_consumer: Any) -> None:
        """End the limit."""

    def stop_intake(self) -> None:
        """Fetch nothing more."""

    def hand_back(self, tasks: list[Task]) -> None:
        """Put held tasks back in their queues for good."""

    def lend(self, tasks: list[Task]) -> None:
        """Put held tasks at the head of their queues, until `take_back`."""

    def take_back(self, task: Task) -> bool:
        """Fetch a lent task again, unless another worker has. Returns whether it is ours."""

    def lose(self) -> None:
        """Note that the connection has failed."""

    def tidy(self, *, is_last: bool = False) -> None:
        """Do what a lost connection or a refused write has left undone. `is_last` comes at the exit."""

    def copy_of(self, message: Any) -> bytes:
        """A message as JSON, in the form in which it can be requeued."""

    def size_of(self, message: Any) -> int:
        """The size of a message's body."""


def broker_errors(consumer: Any) -> tuple[type[Exception], ...]:
    """The errors of a broker that is down or refuses a write, which may pass.

    redis-py raises ValueError for a connection that the main thread closes while ours reads it.
    """
    return (*consumer.connection_errors, *consumer.channel_errors, ValueError)
