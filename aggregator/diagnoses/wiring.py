"""Diagnoses of how the pods are wired: to which broker, whether they are seen, and whether KEDA calls."""

from collections.abc import Iterable, Iterator

from aggregator.diagnoses.diagnosis import Diagnosis, fault, pods_by, some_pods, warning
from aggregator.model.apps import App
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import KEDA_SECONDS, WATCH
from heartbeat.models import UNSEEN_SECONDS

_FIRST_CALL_SECONDS = 60.0
_TO_BE_SEEN = (
    "if its Python is outside /usr, set celery-headroom/image-pythonpath to load the tap; "
    "or set celery-headroom/pids: shared, if nothing in the pod needs to be PID 1"
)


def of_wiring(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Diagnoses of workers on another broker, and of those that their sidecars cannot see."""
    for broker, pods in pods_by(snapshot.fleet, lambda shape: shape.other_brokers):
        problem = (
            f"its worker uses {broker}, which is not this aggregator's broker and database, "
            "so it is not counted, judged or recovered here"
        )
        yield fault(
            "other-broker",
            pods,
            problem,
            "correct --broker-url, or make it an app of its own, with its own --key-prefix",
        )
    blind = snapshot.fleet.pods_where(lambda shape: shape.is_blind and not shape.is_silent)
    if blind := [each for each in blind if each.at - each.born_at > UNSEEN_SECONDS and not each.drain]:
        problem = (
            "its sidecar sees no worker, so only its preStop hook drains one, "
            "its probes pass whatever happens, "
            f"and its {snapshot.kind.task}s are known only from its own heartbeats"
        )
        yield warning("unseen", some_pods(blind), problem, _TO_BE_SEEN)


def of_keda(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Diagnoses of a KEDA that has stopped calling, or has never called about pods in a cluster."""
    asked = [each for each in snapshot.registrations if each.scaled_object != WATCH]
    listened = snapshot.now - snapshot.listening_since
    if (
        not asked
        and listened > _FIRST_CALL_SECONDS
        and any(each.namespace and each.is_ours for each in snapshot.fleet.shapes)
    ):
        fix = "add a ScaledObject when you are ready, or see that KEDA runs and reaches port 6000"
        yield warning("not-scaled", "aggregator", "KEDA has not called, so nothing is scaled", fix)
    elif asked and min(listened, *(snapshot.now - each.asked_at for each in asked)) > KEDA_SECONDS:
        fix = "unless the ScaledObjects were deleted or paused, see that KEDA runs and reaches port 6000"
        yield warning("not-scaled", "aggregator", "KEDA has stopped calling, so nothing is scaled", fix)


def of_apps_elsewhere(apps: Iterable[App]) -> Iterator[Diagnosis]:
    """A warning for each app that has aggregators of its own, since this one knows nothing of it."""
    for each in apps:
        if host := each.served_at.partition(":")[0]:
            yield warning("not-checked", f"app {each.name}", "it has other aggregators", f"ask {host}")
