"""The names that kombu gives to keys and channels."""

from bisect import bisect
from dataclasses import dataclass

from pydantic import Field

from heartbeat.redis_address import SentinelOptions


class TransportOptions(SentinelOptions):
    """Those of Celery's broker_transport_options that find the master or change the names."""

    global_keyprefix: str = ""
    sep: str = Field("\x06\x16", min_length=1)
    priority_steps: tuple[int, ...] = Field((0, 3, 6, 9), min_length=1, max_length=256)
    unacked_key: str = "unacked"
    unacked_index_key: str = "unacked_index"
    fanout_prefix: bool | str = True
    fanout_patterns: bool = True
    visibility_timeout: float = Field(3600, gt=0)


@dataclass(frozen=True, slots=True)
class Layout:
    """The names of kombu's keys and channels, under one set of transport options."""

    options: TransportOptions
    database: int
    has_sentinels: bool = False

    def key(self, name: str) -> str:
        """A name with the global prefix."""
        return self.options.global_keyprefix + name

    def lists(self, queue: str) -> list[str]:
        """A queue's lists, one for each priority level."""
        return [self._list(queue, step) for step in dict.fromkeys(self.options.priority_steps)]

    def list_for(self, queue: str, priority: int = 0) -> str:
        """The list that a queue's messages of this priority go to."""
        steps = self.options.priority_steps
        return self._list(queue, steps[bisect(steps, priority) - 1])

    def bindings(self, exchange: str) -> str:
        """The set that holds an exchange's bindings."""
        return self.key(f"_kombu.binding.{exchange}")

    def channels(self, exchange: str, routing_key: str = "") -> set[str]:
        """The pub/sub channels of an exchange.

        Behind Sentinel there are two, since kombu before 5.4 leaves "{db}" in the name.
        """
        prefix = "/{db}." if self.options.fanout_prefix is True else self.options.fanout_prefix or ""
        topic = f"/{routing_key}" if routing_key and self.options.fanout_patterns else ""
        prefixes = [prefix.replace("{db}", str(self.database)), *[prefix] * self.has_sentinels]
        return {self.key(each + exchange + topic) for each in prefixes}

    def _list(self, queue: str, step: int) -> str:
        return self.key(f"{queue}{self.options.sep}{step}" if step else queue)

    @property
    def held_keys(self) -> list[str]:
        """The hash of held tasks, and its index by delivery time."""
        return [self.key(self.options.unacked_key), self.key(self.options.unacked_index_key)]
