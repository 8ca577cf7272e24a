"""What the webhook makes of one pod. It does no I/O, so a dry run has nothing to leave out."""

import json
import re
from typing import Any, NamedTuple

from headroom.inject.annotations import in_terms_of_annotations, misspellings, settings_of
from headroom.inject.changes import Changes
from headroom.inject.choosing import wish_of, workers_of
from headroom.inject.documents import Manifest
from headroom.inject.other_kinds import JOBS
from headroom.inject.settings import FOR_SCALED_OBJECT, InjectSettings
from headroom.inject.sidecar import NAME
from headroom.inject.wiring import DEFAULT_GRACE_SECONDS, Wiring
from headroom.inject.workloads import Container, Workload
from heartbeat.errors import UsageError
from heartbeat.pod_metadata import (
    DEFAULT_KIND,
    INJECT,
    INJECTED,
    KIND,
    NOTE,
    PREFIX,
    SKIPPED,
    STATUS,
    PodMetadata,
)
from heartbeat.settings import ENV_PREFIX

_NO_SHELL = re.compile("distroless|chainguard")
"""Images whose names say that they have no sh, which a wrapped command and the liveness probe need."""
_MAY_BE_WORKER = re.compile("celery|sidekiq", re.IGNORECASE)
_NO_WORKER = re.compile(r"\b(beat|flower|inspect|control|events|status|purge|shell|call)\b")
"""Celery's other subcommands."""
_FOR_INJECT_ALONE = {PREFIX + name.replace("_", "-") for name in (*FOR_SCALED_OBJECT, "max_unavailable")}
_NAMING_AN_AGGREGATOR = {f"{PREFIX}key-prefix", f"{PREFIX}redis-url-secret"}
_LONGEST_NOTE = 2000


class Decision(NamedTuple):
    """A pod as it is to be made, and the warnings for whoever makes it."""

    pod: Manifest
    warnings: list[str]


def decide(pod: Manifest, defaults: InjectSettings, *, in_labelled_namespace: bool) -> Decision:
    """Wire a pod that asks for it. One that cannot be wired gets only a note."""
    workload = Workload(pod)
    warnings = list(misspellings(workload.annotations))
    try:
        wish = wish_of(workload)
        if wish is False or not (wish or in_labelled_namespace) or _has_sidecar(workload):
            return Decision(pod, warnings)
        containers = workload.pod.containers
        if not (wish or any(not each.may_pass_over(kind) for each in containers for kind in each.kinds)):
            if not any(map(_may_run_worker, containers)):
                return Decision(pod, warnings)
            raise UsageError(
                f'its command does not plainly start a worker: set {INJECT} to "true" or "false"'
            )
        (wired, more), status = _with_the_tap_if_safe(workload, defaults), INJECTED
    except UsageError as error:
        cause = re.sub(r"^Pod/\S* ?", "", str(error))
        wired, more, status = _copy(pod), [f"no sidecar was added: {cause}"], SKIPPED
    warnings += map(in_terms_of_annotations, more)
    annotations = {
        key: text for key, text in (wired["metadata"].get("annotations") or {}).items() if key != NOTE
    }
    note = {NOTE: "; ".join(warnings)[:_LONGEST_NOTE]} if warnings else {}
    wired["metadata"]["annotations"] = annotations | {STATUS: status} | note
    return Decision(wired, warnings)


def _has_sidecar(workload: Workload) -> bool:
    """Whether it was wired by `inject`, by hand, or by an earlier call for this same pod."""
    for each in (*workload.pod.init_containers, *workload.pod.containers):
        words = [*each.command, *each.args]
        signs = [*words, *(variable.name for variable in each.env), str(getattr(each, "image", ""))]
        if each.name == NAME or ("sidecar" in words and NAME in " ".join(signs).lower()):
            return True
    return False


def _may_run_worker(container: Container) -> bool:
    """Whether it has a framework's name in it, and is not plainly beat, Flower or the like."""
    line = " ".join([*container.command, *container.args])
    is_other = container.celery_commands and not container.kinds and _NO_WORKER.search(line)
    return bool(_MAY_BE_WORKER.search(f"{container.name} {line}")) and not is_other


def _with_the_tap_if_safe(workload: Workload, defaults: InjectSettings) -> Decision:
    metadata, spec = PodMetadata.model_validate(workload.manifest["metadata"]), workload.pod
    if metadata.owner.kind == "Job":
        raise UsageError(JOBS)
    if spec.host_network and f"{PREFIX}port" not in workload.annotations:
        raise UsageError("on the host's network the sidecar's port may be taken: choose one with --port")
    inferred: dict[str, Any] = {}
    if any(_NO_SHELL.search(str(getattr(each, "image", ""))) for each in workers_of(workload, (), defaults)):
        inferred[f"{PREFIX}shell"] = "false"
    # The API server has filled in the default, so only another value is known to be the pod's own.
    if spec.termination_grace_period_seconds not in (None, DEFAULT_GRACE_SECONDS):
        defaults = defaults.model_copy(update={"grace_seconds": None})
    annotations = inferred | {
        key: each for key, each in workload.annotations.items() if key not in _FOR_INJECT_ALONE
    }
    settings = settings_of(annotations, defaults)
    if settings.kind != defaults.kind and not annotations.keys() & _NAMING_AN_AGGREGATOR:
        raise UsageError(
            f"this webhook's aggregator serves {defaults.kind}: install a release for {settings.kind}, "
            "or name an aggregator of that kind with --key-prefix"
        )
    try:
        return _wired(workload, settings, settings.pool or metadata.workload)
    except UsageError as error:
        if not settings.tap or f"{PREFIX}tap" in annotations:
            raise
        untapped = settings_of(annotations | {f"{PREFIX}tap": "false"}, defaults)
        pod, warnings = _wired(workload, untapped, settings.pool or metadata.workload)
        return Decision(pod, [f"the tap is left out: {str(error).partition(': ')[2]}", *warnings])


def _wired(original: Workload, settings: InjectSettings, pool: str) -> Decision:
    workload, warnings = Workload(_copy(original.manifest)), list[str]()
    wiring = Wiring(workload, workers_of(workload, (), settings), settings, warnings.append)
    wiring.apply(Changes(workload.manifest), pool=pool)
    # Otherwise a Secret that has not reached this namespace would keep the worker from starting.
    variables = workload.manifest["spec"]["initContainers" if settings.native else "containers"][-1]["env"]
    for each in variables:
        each.get("valueFrom", {}).get("secretKeyRef", {})["optional"] = True
    if secret := settings.redis_url_secret:
        variables.append({"name": f"{ENV_PREFIX}REDIS_URL_SECRET", "value": ":".join(secret)})
    if settings.kind != DEFAULT_KIND:
        metadata = workload.manifest["metadata"]
        metadata["annotations"] = (metadata.get("annotations") or {}) | {KIND: settings.kind}
    return Decision(workload.manifest, warnings)


def _copy(pod: Manifest) -> Manifest:
    """Several times quicker than deepcopy."""
    return dict(json.loads(json.dumps(pod)))
