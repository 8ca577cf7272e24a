"""Diagnoses that are particular to Sidekiq."""

from collections.abc import Iterator

from aggregator.diagnoses.diagnosis import Diagnosis, fault, some, warning
from aggregator.model.snapshot import Snapshot

_FIRST_BEAT_SECONDS = 5.0
"""A process is ready a moment before its first heartbeat has been read."""


def of_sidekiq(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Diagnoses of an aggregator that looks in another place than Sidekiq writes to."""
    fix = snapshot.kind.to_be_heard
    if not (snapshot.fleet.groups or snapshot.fleet.has_sidecars or snapshot.pools or snapshot.queues):
        yield warning("nothing-seen", "aggregator", "it has no sign of any process, sidecar or queue", fix)
    groups = (each for each in snapshot.fleet.groups if each.setup.is_ready and not each.setup.is_heard)
    born_by = snapshot.now - _FIRST_BEAT_SECONDS
    unheard = {each.name for group in groups for each in group.workers if (each.started_at or 0) < born_by}
    if unheard:
        yield fault(
            "broker-prefix",
            some("worker", unheard),
            "its sidecar says that it is fetching, and Redis has no Sidekiq heartbeat from it",
            fix,
        )
