"""Runs the aggregator's jobs side by side, so that a failure in one leaves the rest running."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from aggregator.model.errors import UnavailableError
from heartbeat.outages import FAILURES, Outage
from heartbeat.waiting import cancel

log = logging.getLogger(__name__)


def on_the_tick(moment: float, tick_seconds: float) -> float:
    """The tick of the clock that is nearest to a moment.

    The jobs of all apps so wake together, which takes half the CPU of waking for each by itself.
    """
    return round(moment / tick_seconds) * tick_seconds if tick_seconds else moment


class Jobs:
    """The running jobs. Each is one step, repeated until `aclose`."""

    def __init__(self) -> None:
        self._tasks: list[asyncio.Task[None]] = []
        self._logged: set[tuple[Outage, type[Exception]]] = set()
        self._crashes: dict[Outage, str] = {}

    @property
    def crashes(self) -> list[str]:
        """The jobs that are down on an error which is Headroom's own, each with that error."""
        return [text for outage, text in self._crashes.copy().items() if text == outage.description]

    def start(self, outage: Outage, step: Callable[[], Awaitable[object]], *, pause_seconds: float) -> None:
        """Repeat a step, with a pause after each turn. Its failures are logged once, through `outage`."""
        self._tasks.append(asyncio.create_task(self._repeat(outage, step, pause_seconds), name=outage.doing))

    async def aclose(self) -> None:
        """Stop every job."""
        await cancel(*self._tasks)

    async def _repeat(self, outage: Outage, step: Callable[[], Awaitable[object]], pause: float) -> None:
        while True:
            try:
                await step()
            except UnavailableError:
                self._crashes.pop(outage, None)  # It has no snapshot to work on, or is another replica's job.
            except FAILURES as error:
                outage.note(error)
            except Exception as error:
                if (outage, type(error)) not in self._logged:
                    self._logged.add((outage, type(error)))
                    log.exception("the job to %s has crashed, and starts again", outage.doing)
                self._crashes[outage] = outage.note(error)
            else:
                outage.end()
            await asyncio.sleep(on_the_tick(time.monotonic() + pause, min(pause, 1)) - time.monotonic())
