"""Diagnoses of the ScaledObjects in an app's namespaces, where they may be read."""

from collections.abc import Iterator
from contextlib import suppress

from aggregator.diagnoses.diagnosis import Diagnosis, fault, some, warning
from aggregator.kubernetes.jobs import KubernetesJobs
from aggregator.model.apps import is_listed
from aggregator.model.errors import BadTriggerError
from aggregator.model.pod import pool_in
from aggregator.model.scaled_object import ExternalTrigger, ScaledObject
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import KEDA_SECONDS, app_named_by, parse_trigger

_NEW_SECONDS = 60.0
"""KEDA asks about a new ScaledObject, and a new aggregator, within this long."""


def of_scaled_objects(snapshot: Snapshot, jobs: KubernetesJobs) -> Iterator[Diagnosis]:
    """Diagnoses of ScaledObjects that are not asked about or scale wrongly, and of pools with none."""
    if snapshot.warming_up:
        return
    if outage := jobs.reading.description:
        yield warning("kubernetes", "aggregator", outage, "it needs a way to Kubernetes' API")
    asked = {
        each.scaled_object for each in snapshot.registrations if snapshot.now - each.asked_at < KEDA_SECONDS
    }
    for each in snapshot.scaled_objects.values():
        if triggers := _own_triggers(each, snapshot, jobs, is_asked=each.name in asked):
            yield from _of_one(each, triggers, snapshot, is_asked=each.name in asked)
    targets = {
        (each.namespace, pool_in(each.namespace, each.target, snapshot.pools))
        for each in snapshot.scaled_objects.values()
    }
    for name, pool in snapshot.pools.items():
        namespaces = {shape.namespace for shape, _ in snapshot.fleet.shapes_of([name])}
        bare = [
            each
            for each in namespaces
            if is_listed(each, jobs.scaled_objects.readable) and (each, name) not in targets
        ]
        if bare and not (pool.runs_beat or _is_named(name, snapshot)):
            problem = f"it has no ScaledObject in {some('namespace', bare)}, so nothing scales it"
            yield warning(
                "no-scaled-object", f"pool {name}", problem, "add one beside its workload, if it is to scale"
            )


def _is_named(pool: str, snapshot: Snapshot) -> bool:
    """Whether a trigger names a pool that is called otherwise than its workload."""
    return any(each.trigger.pool == pool for each in snapshot.registrations)


def _own_triggers(
    scaled_object: ScaledObject, snapshot: Snapshot, jobs: KubernetesJobs, *, is_asked: bool
) -> list[ExternalTrigger]:
    """A ScaledObject's triggers that are meant for this app, though their address may be wrong."""
    app, namespace = jobs.app, scaled_object.namespace
    pods = snapshot.fleet.shapes_of([pool_in(namespace, scaled_object.target, snapshot.pools)])
    is_for_our_pods = is_asked or any(shape.namespace == namespace for shape, _ in pods)
    return [
        each
        for each in scaled_object.triggers
        if (is_for_our_pods and each.asks("", ()))
        or (
            each.asks(jobs.host, [app.name])
            and (app_named_by(each.metadata) == app.name or not is_listed(namespace, app.shared_namespaces))
        )
    ]


def _of_one(
    scaled_object: ScaledObject, triggers: list[ExternalTrigger], snapshot: Snapshot, *, is_asked: bool
) -> Iterator[Diagnosis]:
    subject = f"ScaledObject {scaled_object.name}"
    if scaled_object.is_paused:
        yield warning(
            "paused", subject, "it is paused, so its pool keeps its size", "take its annotation off"
        )
    elif (
        not is_asked and snapshot.now - max(scaled_object.created_at, snapshot.listening_since) > _NEW_SECONDS
    ):
        fix = "check its scalerAddress, and `kubectl describe` it"
        yield fault("not-asked", subject, "KEDA is not asking about it, so it scales nothing", fix)
    for each in triggers:
        with suppress(BadTriggerError):  # That has a diagnosis of its own, once KEDA asks.
            for problem in scaled_object.wrong_metric_types(each, parse_trigger(each.metadata).mode):
                yield fault("metric-type", subject, *problem.split(": ", 1))
