"""`headroom status`: an aggregator's view of the fleet, in a terminal."""

import json
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from pydantic import Field
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from headroom.api import ApiSettings, fetch
from headroom.flags import read_settings
from headroom.logs import printable
from headroom.status_tables import diagnosed, render
from headroom.terminal import show, terminal
from heartbeat.errors import HeadroomError, UsageError
from heartbeat.settings import ENV_PREFIX

_REFRESH_SECONDS = 2
"""The pause between screens with --watch: one heartbeat, since nothing changes faster."""
_MOST_QUEUES, _MOST_DIAGNOSES = 15, 3
"""The queues and diagnoses that --watch shows: about what fits on one screen."""


class StatusSettings(ApiSettings):
    """The flags of `headroom status`."""

    # HEADROOM_WATCH is the aggregator's, and this is often run in its pod.
    watch_: bool = Field(
        False,
        validation_alias=f"{ENV_PREFIX}STATUS_WATCH",
        description="keep the tables up to date; its variable is HEADROOM_STATUS_WATCH",
    )


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Print the status once, or keep it up to date."""
    settings = read_settings(StatusSettings, parser, arguments)
    if settings.watch_ and settings.json_:
        raise UsageError("--watch draws tables: leave out --json")
    if settings.watch_:
        _watch(settings)
    elif settings.json_:
        print(json.dumps(_status(settings), indent=2))
    else:
        show(render(_status(settings), width=terminal().width))
    return 0


def _status(settings: StatusSettings) -> dict[str, Any]:
    return fetch(settings, "queues") | fetch(settings, "workers")


def _watch(settings: StatusSettings) -> None:
    with Live(console=(console := terminal()), screen=console.is_terminal, auto_refresh=False) as live:
        for frame in _frames(settings, console):
            if console.is_terminal:
                live.update(frame, refresh=True)
            else:
                console.print(frame)


def _frames(settings: StatusSettings, console: Console) -> Iterator[Group]:
    """One screen after another. The last good view stays through an outage, and is called stale."""
    view, read_at = Group(), "never"
    while True:
        try:
            status = _status(settings)
            diagnoses = fetch(settings, "diagnoses")["diagnoses"]
        except HeadroomError as error:
            heading = Text(printable(f"STALE, last read {read_at}: {error}"), "bold red")
        else:
            # A screen cannot scroll, so what matters most comes first.
            status["queues"] = sorted(status["queues"], key=lambda each: -(each["load"] or 0))[:_MOST_QUEUES]
            view = Group(diagnosed(diagnoses, most=_MOST_DIAGNOSES), render(status, width=console.width))
            read_at = time.strftime("at %X")
            heading = Text(f"Live, read {read_at}", "bold")
        hidden = len(console.render_lines(Group(heading, Text(), view))) - console.height
        cut = f"{hidden} lines do not fit: without --watch, it prints them all"
        yield Group(heading, Text(cut if console.is_terminal and hidden > 0 else "", "dim"), view)
        time.sleep(_REFRESH_SECONDS)
