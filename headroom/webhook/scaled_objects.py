"""What the webhook makes of a ScaledObject: it fills in what is absent, and refuses what would scale wrongly.

It sets only fields that the manifest leaves out, and never touches a list, so Argo CD sees no drift.
"""

import asyncio
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple

from aggregator.kubernetes.api import are_names, connect_to_kubernetes, has_token
from aggregator.model.apps import App, app_for
from aggregator.model.errors import BadTriggerError
from aggregator.model.scaled_object import ExternalTrigger, ScaledObject, scaled_object_of
from aggregator.model.trigger import Mode, app_named_by, parse_trigger, read_keys
from headroom.inject.documents import Manifest
from headroom.inject.guards import scheduler_problem
from headroom.inject.scaling import FIRST_COOLDOWN_SECONDS, behaviour, fallback
from headroom.inject.workloads import Workload, value_at
from heartbeat.errors import UsageError
from heartbeat.pod_metadata import PREFIX, PodMetadata

_ANY_NUMBER_OF_PODS = 10_000
"""For a scale-up policy that allows all pods at once, whatever the maximum is later changed to."""
_FILLED = f"{PREFIX}filled"
"""The annotation that has the fields which the webhook set, as JSON, so that they follow a later edit."""
_ANNOTATIONS = ("metadata", "annotations")
_BEHAVIOUR = ("spec", "advanced", "horizontalPodAutoscalerConfig", "behavior")
_PLACES = {"fallback": ("spec",), "scaleUp": _BEHAVIOUR, "scaleDown": _BEHAVIOUR}
"""Where each field is whose value depends on the rest of the ScaledObject."""
_WORKLOADS = {"Deployment": "deployments", "StatefulSet": "statefulsets"}
_PATIENCE_SECONDS = 2.0
"""Within the API server's wait for the webhook."""


class Review(NamedTuple):
    """A ScaledObject as it is to be stored, and the reasons not to store it."""

    manifest: Manifest
    problems: list[str]
    may_have_any_size: bool


def review_of(
    manifest: Manifest, old: Manifest | None, namespace: str, apps: Sequence[App], host: str
) -> Review | None:
    """Review a ScaledObject. None if it does not ask this release, has opted out, or keeps its spec."""
    scaled_object = scaled_object_of(manifest)
    metadata = PodMetadata.model_validate(manifest["metadata"])
    triggers = [each for each in scaled_object.triggers if each.asks(host, [app.name for app in apps])]
    # KEDA's own changes, such as to its finalizer, must never be held up.
    if (
        not triggers
        or metadata.has_opted_out
        or metadata.deletion_timestamp
        or (old and old.get("spec") == manifest["spec"])
    ):
        return None
    modes, problems = [], list[str]()
    for trigger in triggers:
        try:
            problems += _routing_problems(trigger, namespace, apps, host)
            if mode := _mode_of(trigger):
                problems += scaled_object.wrong_metric_types(trigger, mode)
            modes.append(mode)
        except (BadTriggerError, ValueError) as error:
            problems.append(str(error))
    if (manifest["spec"].get("fallback") or {}).get("replicas") == 0:
        problems.append(
            "with a fallback of 0 replicas, an outage takes a busy pool to zero: give it 1, or none"
        )
    written = _without_filled(manifest)
    filled = written if scaled_object.has_formula else _filled(written, scaled_object, modes)
    return Review(filled, problems, (scaled_object.least, scaled_object.most) != (1, 1))


async def problems_of_target(review: Review, namespace: str) -> list[str]:
    """Why a ScaledObject's workload must not be scaled. None, if that cannot be read or is not there yet."""
    target = review.manifest["spec"]["scaleTargetRef"]
    kinds, name = _WORKLOADS.get(target.get("kind") or "Deployment"), str(target["name"])
    if kinds and review.may_have_any_size and has_token() and are_names([namespace, name]):
        with suppress(OSError, UsageError):
            async with asyncio.timeout(_PATIENCE_SECONDS), connect_to_kubernetes() as api:
                found = await api.get(f"apis/apps/v1/namespaces/{namespace}/{kinds}/{name}")
            if problem := scheduler_problem((workload := Workload(found)).pod):
                return [f"{workload} cannot be scaled: {problem}"]
    return []


def _routing_problems(
    trigger: ExternalTrigger, namespace: str, apps: Sequence[App], host: str
) -> Iterator[str]:
    """Why a trigger would not reach its app's aggregators. Raises ValueError if it has no app."""
    app = app_for(namespace, app_named_by(trigger.metadata), apps, key="the trigger's `app`")
    elsewhere = [each.served_at for each in apps if each.served_at.startswith(f"{trigger.service}.")]
    if host and elsewhere != [app.served_at] * bool(app.served_at):
        address = app.served_at or f"{host}:6000"
        yield f"the app {app.name} is not served at that address: set scalerAddress to {address}"


def _mode_of(trigger: ExternalTrigger) -> Mode | None:
    """A trigger's mode, unless it rests on a variable that only KEDA reads. Raises BadTriggerError."""
    read_keys(metadata := trigger.metadata)
    if not (stand_ins := {key: "1" for key in metadata if key.endswith("FromEnv")}):
        return parse_trigger(metadata).mode
    with suppress(BadTriggerError):  # Any name or number gives the same mode.
        return parse_trigger({**metadata, **stand_ins}).mode
    return None


def _filled(written: Manifest, scaled_object: ScaledObject, modes: Sequence[Mode | None]) -> Manifest:
    spec = (filled := deepcopy(written))["spec"]
    spec.setdefault("initialCooldownPeriod", FIRST_COOLDOWN_SECONDS)
    wanted = {"fallback": fallback(scaled_object.least, scaled_object.most)}
    # Any other trigger but a cron relies on the HPA to hold its pods.
    if modes == [Mode.TARGET_WAIT] * sum(each.get("type") != "cron" for each in spec["triggers"]):
        wanted |= behaviour(_ANY_NUMBER_OF_PODS)
    absent = {name: value for name, value in wanted.items() if name not in _made(filled, _PLACES[name])}
    for name, value in absent.items():
        _made(filled, _PLACES[name])[name] = value
        _made(filled, _ANNOTATIONS)[_FILLED] = json.dumps(absent)
    return filled


def _without_filled(manifest: Manifest) -> Manifest:
    """A copy without the fields that still have the values which the webhook gave them."""
    written, record = deepcopy(manifest), {}
    with suppress(ValueError, TypeError):
        record = dict(json.loads((value_at(written, _ANNOTATIONS) or {}).pop(_FILLED, "{}")))
    for name, place in _PLACES.items():
        if name in record and value_at(written, (*place, name)) == record[name]:
            del _made(written, place)[name]
    return written


def _made(manifest: Manifest, path: Sequence[str]) -> Manifest:
    """The mapping at a path, made if it is absent."""
    for key in path:
        manifest[key] = manifest.get(key) or {}
        manifest = manifest[key]
    return manifest
