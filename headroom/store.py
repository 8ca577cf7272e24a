"""How the operator's commands reach Headroom's state."""

import asyncio
from argparse import ArgumentParser
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from aggregator.apps_file import ListedApp, chosen_app, read_apps
from aggregator.runtime.malformed import MalformedInput
from aggregator.runtime.store import StateStore
from headroom.flags import read_settings, value_of
from heartbeat.connection import connect
from heartbeat.errors import HeadroomError, UsageError
from heartbeat.keys import Keys
from heartbeat.outages import FAILURES, explain
from heartbeat.settings import StoreSettings

S = TypeVar("S", bound=StoreSettings)


@asynccontextmanager
async def open_store(settings: StoreSettings) -> AsyncIterator[StateStore]:
    """Connect to the state Redis. Any failure inside becomes a HeadroomError."""
    try:
        async with connect(settings.redis) as redis:
            yield StateStore(redis, Keys(settings.key_prefix), MalformedInput())
    except FAILURES as error:
        raise HeadroomError(f"cannot use Redis ({explain(error)}): check --redis-url") from None


def read_store_settings(
    settings: type[S], parser: ArgumentParser, arguments: Sequence[str], *, app: str | None = None
) -> S:
    """A command's settings, with the Redis of the app that --app names in --apps, unless one is given."""
    parser.add_argument(
        "--apps", metavar="FILE", help="the aggregator's file of apps, in place of --redis-url"
    )
    parser.add_argument("--app", help="the app to act on, where --apps lists several")
    if not (apps := listed_apps(arguments)):
        if value_of("app", arguments, or_variable=False):
            raise UsageError("--app needs --apps FILE, which is set in the aggregator's own pod")
        return read_settings(settings, parser, arguments)
    try:
        flags = asyncio.run(chosen_app(apps, app or value_of("app", arguments)).resolved_flags())
    except OSError as error:
        raise HeadroomError(f"cannot read the app's settings ({error})") from None
    usual = {name: each.default for name, each in StoreSettings.model_fields.items()}
    return read_settings(
        settings, parser, arguments, **usual | {key: flags[key] for key in usual.keys() & flags.keys()}
    )


def listed_apps(arguments: Sequence[str]) -> Mapping[str, ListedApp]:
    """The apps of --apps, if that is to say where the state is."""
    path = value_of("apps", arguments)
    is_wanted = "--help" not in arguments and not value_of("redis_url", arguments, or_variable=False)
    return read_apps(Path(path)) if path and is_wanted else {}
