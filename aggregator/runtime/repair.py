"""Frees our keys from values of the wrong type, whoever wrote them."""

from aggregator.runtime.store import StateStore
from heartbeat.connection import load_script

_KEEP_SECONDS = 86400
"""What is set aside is kept for a day, for its owner to find."""


async def set_aside_wrong_types(store: StateStore) -> frozenset[str]:
    """Rename any key of ours that holds another type than we write, which would fail every command on it.

    Returns the keys that hold nothing, and so need not be read.
    """
    types = store.keys.types()
    names = [name for key in types for name in (key, f"{key}:set-aside")]
    script = load_script(store.redis, __package__, "repair.lua")
    moved, empty = await script(names, [_KEEP_SECONDS, *types.values()])
    for key in moved:
        store.malformed.note("key", f"{key.decode()!r} had another type, and now ends in :set-aside")
    return frozenset(map(bytes.decode, empty))
