"""Keeps account of what the ends of workers with no journal have cost, for the heartbeat to tell.

The account is also in the run directory, with what each live worker has at stake. A sidecar that is killed
along with its workers, as when the whole pod runs out of memory, thus tells of them when it starts again.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter, ValidationError

from heartbeat.models import Ending, Outcome
from sidecar.run_dir import RunDir
from sidecar.workers.kind import WorkerView

log = logging.getLogger(__name__)

UNSEEN = Outcome(unknown=1, estimated=True, reason="its tap was off, and the sidecar could not see its tasks")
_FILE = "endings"
_KEEP_SECONDS = 3600.0
"""An ending is in every heartbeat for this long, which outlasts an outage of Redis or the aggregator."""
_MOST_ENDINGS = 50
"""The most endings in one heartbeat. Older ones have been told many times over."""


@dataclass(slots=True)
class _Account:
    endings: dict[str, tuple[float, Ending]] = field(default_factory=dict)
    """The recent endings by id, each with its time."""
    at_stake: dict[str, Ending] = field(default_factory=dict)


_ACCOUNT = TypeAdapter(_Account)


class Endings:
    """The pod's recent endings."""

    def __init__(self, run_dir: RunDir) -> None:
        self._run_dir = run_dir
        self._account = _Account()
        with suppress(ValidationError):
            self._account = _ACCOUNT.validate_json(run_dir.read_file(_FILE))
        self._inherited = self._account.at_stake

    def note(self, worker: WorkerView, cause: str, outcome: Outcome, now: float, *, part: str = "") -> None:
        """Note the end of a worker, or of a part of it. A later note of the same one corrects it."""
        self._add(_ending(worker, cause, outcome, part), now)

    def update(self, workers: Sequence[WorkerView], now: float) -> tuple[Ending, ...]:
        """Take the live workers that have no journal. Returns the endings for this heartbeat."""
        account, cause = self._account, "its worker ended while its sidecar was down"
        account.at_stake = {each.origin.id: _ending(each, cause, each.at_stake) for each in workers}
        for worker_id in self._inherited.keys() - account.at_stake.keys() - account.endings.keys():
            ending = self._inherited[worker_id]
            if self._run_dir.drain_request():  # The hook may have drained it by itself.
                ending = replace(ending, outcome=Outcome(unknown=ending.outcome.unfinished, estimated=True))
            self._add(ending, now)
        self._inherited = {}
        recent = list(account.endings.items())[-_MOST_ENDINGS:]
        account.endings = {name: each for name, each in recent if abs(now - each[0]) < _KEEP_SECONDS}
        self._run_dir.set_file(_FILE, _ACCOUNT.dump_json(account).decode())
        return tuple(replace(each, age_seconds=round(now - at, 2)) for at, each in account.endings.values())

    def note_unseen(self, outcome: Outcome, now: float) -> None:
        """Note the end of a worker that could not be seen."""
        self._add(Ending("unseen", "a worker", 0, "its worker has ended or been drained", outcome), now)

    def _add(self, ending: Ending, now: float) -> None:
        at, before = self._account.endings.get(ending.id, (now, None))
        if ending != before and (before or ending.outcome.unfinished):
            log.warning("%s: %s (%s)", ending.node, ending.cause, ending.outcome)
            self._account.endings[ending.id] = at, ending


def _ending(worker: WorkerView, cause: str, outcome: Outcome, part: str = "") -> Ending:
    return Ending(worker.origin.id + part, worker.reading.node.value or "", worker.origin.pid, cause, outcome)
