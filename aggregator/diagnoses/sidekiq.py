"""Diagnoses that are particular to Sidekiq."""

from collections.abc import Iterator

from aggregator.diagnoses.diagnosis import Diagnosis, fault, some, warning
from aggregator.model.snapshot import Snapshot
from heartbeat.models import State

_FIRST_BEAT_SECONDS = 5.0
"""A process is ready a moment before its first heartbeat has been read."""


def of_sidekiq(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Diagnoses of an aggregator that looks in another place than Sidekiq writes to."""
    fix = snapshot.kind.to_be_heard
    if not (snapshot.workers or snapshot.pods or snapshot.pools or snapshot.queues):
        yield warning("nothing-seen", "aggregator", "it has no sign of any process, sidecar or queue", fix)
    ready = [each for each in snapshot.workers if each.state is State.READY and each.report]
    unheard = {
        each.name
        for each in ready
        if not each.own_heartbeat and each.report and each.report.age_seconds > _FIRST_BEAT_SECONDS
    }
    if unheard:
        yield fault(
            "broker-prefix",
            some("worker", unheard),
            "its sidecar says that it is fetching, and Redis has no heartbeat of its",
            fix,
        )
