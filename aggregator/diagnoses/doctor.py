"""All the diagnoses of one replica, the worst first."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from aggregator.diagnoses.diagnosis import Diagnosis, Severity, fault, warning
from aggregator.diagnoses.fleet import of_long_tasks, of_pods, of_pools, of_workers
from aggregator.diagnoses.kubernetes import of_beat, of_kubernetes_jobs, of_unprotected_pools
from aggregator.diagnoses.memory import of_memory
from aggregator.diagnoses.queues import of_queues, of_triggers
from aggregator.diagnoses.safety import of_eviction, of_safety
from aggregator.diagnoses.scaled_objects import of_scaled_objects
from aggregator.diagnoses.waits import of_waits
from aggregator.diagnoses.wiring import of_keda, of_wiring
from aggregator.keda.refusals import Refusals
from aggregator.kubernetes.jobs import KubernetesJobs
from aggregator.model.errors import UnavailableError
from aggregator.model.snapshot import Snapshot
from aggregator.planner.inputs import counted
from aggregator.runtime.eviction import EvictionPolicy
from aggregator.runtime.jobs import Jobs
from aggregator.runtime.malformed import NOT_JSON_EVENT
from aggregator.runtime.replica import Replica

Check = Callable[[Snapshot], Iterable[Diagnosis]]
_SKIPPED_SECONDS = 3600
"""Malformed input is told of for this long after the last of its kind."""


def diagnose(snapshot: Snapshot, of_kind: Check) -> Iterator[Diagnosis]:
    """What is wrong with a snapshot's fleet. `of_kind` adds what is particular to its kind of worker."""
    if snapshot.warming_up:
        yield warning(
            "warming-up", "aggregator", "it has only just started reading", "ask again in a few seconds"
        )
        return
    for check in (
        of_safety,
        of_wiring,
        of_kind,
        of_queues,
        of_triggers,
        of_waits,
        of_pools,
        of_memory,
        of_beat,
        of_pods,
        of_workers,
        of_long_tasks,
        of_keda,
    ):
        yield from check(snapshot)
    if snapshot.parked:
        problem = (
            f"a decision is needed on {counted(snapshot.parked, snapshot.kind.task)}, cut off while running"
        )
        yield warning(
            "parked", "parked tasks", problem, "see `headroom parked list`, and requeue or drop them"
        )
    for problem in snapshot.failed_reads:
        yield warning(
            "unread", "aggregator", problem, "scaling goes on meanwhile; check the user's permissions"
        )


def unreachable(why: str) -> Diagnosis:
    """The diagnosis of an app that has no snapshot."""
    fix = "check --redis-url and --broker-url, their passwords, and any NetworkPolicy"
    return fault("unreachable", "aggregator", why, fix)


def of_refusals(refusals: Refusals) -> Iterator[Diagnosis]:
    """Diagnoses of the triggers that have been refused lately."""
    for scaled_object, reason in refusals.current().items():
        fix = "mend its metadata; this is shown for five minutes after KEDA last sent it"
        yield fault("bad-trigger", f"trigger {scaled_object}", reason, fix)


@dataclass(frozen=True)
class Doctor:
    """Diagnoses the latest snapshot, and this replica's own jobs."""

    replica: Replica
    of_kind: Check
    jobs: Jobs
    refusals: Refusals
    kubernetes: KubernetesJobs
    servers: Sequence[EvictionPolicy]
    """The state Redis, and then any other that is the broker."""

    def diagnose(self, snapshot: Snapshot | None = None) -> list[Diagnosis]:
        """Every diagnosis of this snapshot or the latest, with the faults before the warnings."""
        try:
            snapshot = snapshot or self.replica.latest.current()
            found = [*diagnose(snapshot, self.of_kind), *of_unprotected_pools(snapshot, self.kubernetes)]
            found += of_scaled_objects(snapshot, self.kubernetes)
            found = [replace(each, fix=snapshot.kind.fixes.get(each.kind, each.fix)) for each in found]
        except UnavailableError as error:
            found = [unreachable(str(error))]
        return sorted(
            [*found, *self._of_this_replica()], key=lambda each: each.severity is not Severity.FAULT
        )

    def _of_this_replica(self) -> Iterator[Diagnosis]:
        for server in self.servers:
            yield from of_eviction(server, has_state=server is self.servers[0])
        for problem in self.jobs.crashes:
            yield fault(
                "crashed", "aggregator", problem, "this is a bug: report it, with the log's traceback"
            )
        yield from of_refusals(self.refusals)
        yield from of_kubernetes_jobs(self.kubernetes)
        malformed = self.replica.store.malformed
        for kind, where in malformed.recent(_SKIPPED_SECONDS).items():
            if where != NOT_JSON_EVENT:  # That has a diagnosis of its own.
                problem = f"it has skipped {malformed.counts[kind]} malformed {kind}s; the last: {where}"
                yield warning("skipped", "aggregator", problem, "find what writes them")
