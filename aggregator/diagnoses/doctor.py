"""All the diagnoses of one replica, the worst first."""

from collections.abc import Iterator

from aggregator.board import Board
from aggregator.diagnoses import fleet, queues
from aggregator.diagnoses.diagnosis import Diagnosis, Severity, fault, some, warning
from aggregator.errors import UnavailableError
from aggregator.keda.refusals import Refusals
from aggregator.kubernetes.marker import Marker
from aggregator.settings import AggregatorSettings
from aggregator.skips import Skips
from aggregator.snapshot import Snapshot
from heartbeat.redis_address import RedisAddress


def diagnose(snapshot: Snapshot, *, key_prefix: str, visibility_timeout: float | None) -> Iterator[Diagnosis]:
    if snapshot.warming_up:
        yield warning(
            "warming-up", "aggregator", "it has only just started reading", "ask again in a few seconds"
        )
        return
    yield from fleet.of_prefixes(snapshot, key_prefix=key_prefix)
    yield from queues.of_queues(snapshot)
    yield from queues.of_triggers(snapshot)
    yield from fleet.of_pools(snapshot, visibility_timeout=visibility_timeout)
    yield from fleet.of_pods(snapshot)
    yield from fleet.of_workers(snapshot)
    if snapshot.parked:
        problem = f"{snapshot.parked} were cut off, and wait for a decision"
        yield warning(
            "parked", "parked tasks", problem, "see `headroom parked list`, and requeue or drop them"
        )


class Doctor:
    def __init__(
        self, settings: AggregatorSettings, board: Board, skips: Skips, marker: Marker, refusals: Refusals
    ) -> None:
        self._refusals = refusals
        self._board = board
        self._skips = skips
        self._marker = marker
        self._key_prefix = settings.key_prefix
        is_redis = isinstance(settings.broker, RedisAddress)
        self._visibility_timeout = settings.transport_options.visibility_timeout if is_redis else None

    def diagnose(self) -> list[Diagnosis]:
        found = [*self._of_snapshot(), *self._of_this_replica()]
        return sorted(found, key=lambda each: each.severity is not Severity.FAULT)

    def _of_snapshot(self) -> Iterator[Diagnosis]:
        try:
            snapshot = self._board.current()
        except UnavailableError as error:
            fix = "check --redis-url and --broker-url, their passwords, and any NetworkPolicy"
            yield fault("unreachable", "aggregator", str(error), fix)
        else:
            yield from diagnose(
                snapshot, key_prefix=self._key_prefix, visibility_timeout=self._visibility_timeout
            )

    def _of_this_replica(self) -> Iterator[Diagnosis]:
        for scaled_object, reason in self._refusals.current().items():
            fix = "mend its metadata; this is shown for five minutes after KEDA last sent it"
            yield fault("bad-trigger", f"trigger {scaled_object}", reason, fix)
        fix = "list the namespace in the chart's deletionCost.namespaces, which adds the Role"
        if refused := self._marker.refused:
            problem = "the aggregator may not patch pods there, so a busy one may go before an idle one"
            yield warning("deletion-cost", some("namespace", refused), problem, fix)
        if outage := self._marker.outage.description:
            fix = "it needs a way to Kubernetes' API, its token, and no policy against patching pods"
            yield warning("deletion-cost", "aggregator", outage, fix)
        for kind, count in self._skips.counts.copy().items():
            yield warning(
                "skipped",
                "aggregator",
                f"it has skipped {count} malformed {kind}s",
                "its log names the first",
            )
