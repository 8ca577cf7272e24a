"""Keeps each app of a replica running, apart from the others, as their file and their Secrets change."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aggregator.app import run_app
from aggregator.apps_file import ListedApp, chosen_app, read_apps
from aggregator.model.apps import App
from aggregator.settings import AggregatorSettings, SharedSettings
from aggregator.web.site import ShownApp
from heartbeat.apps import CURRENT_APP
from heartbeat.errors import HeadroomError, UsageError
from heartbeat.outages import FAILURES, Outage
from heartbeat.waiting import is_set_within

log = logging.getLogger(__name__)
_FILE_SECONDS = 2.0
"""The pause between looks at the file."""
_SECRET_SECONDS, _RETRY_SECONDS = 30.0, 5.0
"""The pause between looks at an app's Secrets: while it runs, and while it cannot."""
_START_SECONDS = 30.0
"""The longest that a new replica is unready for one app that is slow to start."""


class _Kept(NamedTuple):
    listed: ListedApp
    stop: asyncio.Event
    task: asyncio.Task[None]


class Apps:
    """The apps of one replica: those of --apps, or the one that the flags describe."""

    def __init__(self, settings: SharedSettings) -> None:
        """Raises UsageError if the file is wrong."""
        self._settings, self._began_at = settings, time.monotonic()
        self._kept: dict[str, _Kept] = {}
        self._stores: dict[str, object] = {}
        """By app: its Redis and key prefix."""
        self._has_started = False
        self.outage = Outage(log, "take in the changed file of apps")
        self.shown: dict[str, ShownApp] = {}
        if isinstance(settings, AggregatorSettings):
            self.shown[""] = ShownApp(App(kind=settings.kind))
        else:
            self._show(self._read())

    def why_unready(self) -> str | None:
        """Why this replica should leave KEDA to another. An app's trouble counts only if all have some."""
        own = [each.latest for each in self.shown.values() if not each.about.served_at]
        is_slow = time.monotonic() - self._began_at > _START_SECONDS
        self._has_started |= is_slow or not any(each.is_starting for each in own)
        reasons = [each.why_unready for each in own]
        return next(filter(None, reasons), None) if all(reasons) or not self._has_started else None

    async def run(self, stop: asyncio.Event) -> None:
        """Run the apps until told to stop. Only a lone app's crash is raised, and ends the process."""
        if isinstance(self._settings, AggregatorSettings):
            await run_app(self._settings, self.shown[""], stop)
            return
        while True:
            with self.outage.noting(UsageError):
                await self._follow(self._read())
            if await is_set_within(stop, _FILE_SECONDS):
                await self._follow({})
                return

    def _read(self) -> Mapping[str, ListedApp]:
        """The apps of the file, each checked as far as it can be without its Secrets."""
        listed = read_apps(self._settings.apps or Path())
        if self._settings.app:
            own = chosen_app(listed, self._settings.app)
            listed = {**listed, own.about.name: own._replace(about=own.about._replace(served_at=""))}
            listed = {
                name: each if name == own.about.name else _elsewhere(each) for name, each in listed.items()
            }
        if self.shown.keys() != listed.keys() or any(
            each.listed != listed[name] for name, each in self._kept.items()
        ):
            _check(listed, self._settings)
        return listed

    def _show(self, listed: Mapping[str, ListedApp]) -> None:
        for name in self.shown.keys() - listed.keys():
            del self.shown[name]
        for name, each in listed.items():
            app = self.shown.get(name) or self.shown.setdefault(name, ShownApp(each.about))
            others = (other.about.namespaces for other in listed.values() if other is not each)
            app.about, app.shared_namespaces = each.about, set[str]().union(*others)

    async def _follow(self, listed: Mapping[str, ListedApp]) -> None:
        """Stop the apps that have changed or gone, and start those that are new."""
        gone = [
            self._kept.pop(name) for name, each in list(self._kept.items()) if each.listed != listed.get(name)
        ]
        for each in gone:
            each.stop.set()
        await asyncio.gather(*(each.task for each in gone))
        self._show(listed)
        for name, each_app in listed.items():
            if name not in self._kept and not each_app.about.served_at:
                stop = asyncio.Event()
                self._kept[name] = _Kept(each_app, stop, asyncio.create_task(self._keep(each_app, stop)))

    async def _keep(self, listed: ListedApp, stop: asyncio.Event) -> None:
        """Run one app until told to stop. Whatever goes wrong, it only starts again."""
        CURRENT_APP.set(name := listed.about.name)
        app, outage = self.shown[name], Outage(log, "start this app")
        while not stop.is_set():
            try:
                settings = listed.settings(flags := await listed.resolved_flags(), self._settings)
                _claim(self._stores, name, settings)
                outage.end()
                async with asyncio.TaskGroup() as group:
                    group.create_task(run_app(settings, app, restart := asyncio.Event()))
                    await _until_changed(listed, flags, stop)
                    restart.set()
            except Exception as error:
                if not (isinstance(error, (HeadroomError, *FAILURES)) or outage.description):
                    log.exception("the app has crashed, and starts again")
                app.latest.withdraw(outage.note(error))
                await is_set_within(stop, _RETRY_SECONDS)
            finally:
                self._stores.pop(name, None)


def _elsewhere(listed: ListedApp) -> ListedApp:
    """An app as the aggregators of another one see it."""
    return listed._replace(
        about=listed.about._replace(served_at=listed.about.served_at or "the release's own Service")
    )


def _check(listed: Mapping[str, ListedApp], shared: SharedSettings) -> None:
    """Raises UsageError if two apps share their state, or all have wrong flags. One alone fails by itself."""
    stores, errors = dict[str, object](), []
    for name, each in listed.items():
        if not each.has_outside_values:
            try:
                settings = each.settings(each.flags, shared)
            except UsageError as error:
                errors.append(error)
            else:
                _claim(stores, name, settings)
    if len(errors) == len(listed):
        raise errors[0]


def _claim(stores: dict[str, object], name: str, settings: AggregatorSettings) -> None:
    """Note where an app keeps its state. Raises UsageError if another keeps its own there."""
    store = settings.redis.identity, settings.key_prefix
    if other := next((each for each, theirs in stores.items() if theirs == store), None):
        raise UsageError(f"the apps {other} and {name} have the same Redis and key-prefix: give one its own")
    stores[name] = store


async def _until_changed(listed: ListedApp, flags: Mapping[str, str], stop: asyncio.Event) -> None:
    """Wait until an app is told to stop, or its Secrets change. While they cannot be read, it carries on."""
    while not await is_set_within(stop, _SECRET_SECONDS):
        with suppress(OSError):
            if await listed.resolved_flags() != flags:
                log.info("its Secrets have changed, so it starts again")
                return
