"""How much is read at a time, and the scripts that read it."""

import time
from importlib.resources import files

from redis.asyncio import Redis

from heartbeat.connection import load_script

PAGE_MESSAGES = 200
"""With PAGE_BYTES, this keeps one call to about a millisecond of Redis's time."""
PAGE_BYTES = 256 * 1024
"""A call stops reading once it has passed this size."""


class Scripts:
    """The Lua scripts that read and reorder the broker's messages."""

    def __init__(self, redis: Redis, *, summary: tuple[str, str] = (__package__, "without_body.lua")) -> None:
        """`summary` is the package and name of the script that cuts a queued message down."""
        package = "aggregator.brokers.redis"
        self.locate_list = load_script(redis, package, "bookmark.lua", "locate_list.lua")
        self.digest_oldest = load_script(redis, package, "bookmark.lua", "digest_oldest.lua")
        self.read_list = redis.register_script(
            "".join(
                files(place).joinpath(name).read_text("utf-8")
                for place, name in (summary, (package, "bookmark.lua"), (package, "read_list.lua"))
            )
        )
        self.read_window = load_script(redis, package, "without_body.lua", "window.lua", "read_window.lua")
        self.reorder = load_script(redis, package, "window.lua", "reorder.lua")
        self.list_held = load_script(redis, package, "list_held.lua")
        self.read_held = load_script(redis, package, "without_body.lua", "read_held.lua")


class TimeBudget:
    """The time that one sample may spend on reading messages. The rest wait for the next sample."""

    def __init__(self, seconds: float) -> None:
        self._ends_at = time.monotonic() + seconds

    @property
    def spent(self) -> bool:
        """Whether the time is up."""
        return time.monotonic() >= self._ends_at
