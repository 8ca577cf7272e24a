"""Frees our keys from values of the wrong type, whoever wrote them."""

from aggregator.runtime.store import StateStore
from heartbeat.connection import load_script

_KEEP_SECONDS = 86400
"""What is set aside is kept for a day, for its owner to find."""


async def set_aside_wrong_types(store: StateStore) -> None:
    """Rename any key of ours that holds another type than we write, which would fail every command on it."""
    types = store.keys.types()
    names = [name for key in types for name in (key, f"{key}:set-aside")]
    script = load_script(store.redis, __package__, "repair.lua")
    for key in await script(names, [_KEEP_SECONDS, *types.values()]):
        store.malformed.note("key", f"{key.decode()!r} had another type, and now ends in :set-aside")
