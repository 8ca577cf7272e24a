"""What the webhook makes of one pod. It does no I/O, so a dry run or a preview has nothing to leave out."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from headroom.inject.annotations import in_terms_of_annotations, misspellings, settings_of
from headroom.inject.changes import Changes
from headroom.inject.choosing import wish_of, workers_of
from headroom.inject.documents import Manifest
from headroom.inject.limit_ranges import Limit
from headroom.inject.other_kinds import JOBS
from headroom.inject.settings import FOR_SCALED_OBJECT, InjectSettings
from headroom.inject.sidecar import NAME, make_secrets_optional
from headroom.inject.wiring import DEFAULT_GRACE_SECONDS, Wiring
from headroom.inject.workloads import Workload
from heartbeat.errors import UsageError
from heartbeat.pod_metadata import (
    APP,
    DEFAULT_KIND,
    INJECT,
    INJECTED,
    KIND,
    LEFT_OUT,
    NOTE,
    PREFIX,
    SKIPPED,
    STATUS,
    PodMetadata,
)

_FOR_INJECT_ALONE = {PREFIX + name.replace("_", "-") for name in (*FOR_SCALED_OBJECT, "max_unavailable")}
_NAMING_AN_AGGREGATOR = {f"{PREFIX}key-prefix", f"{PREFIX}redis-url-secret"}
_UNSURE = (
    f'it may run a worker, but its command does not plainly start one: set {INJECT} to "true" or "false"'
)
_LONGEST_NOTE = 2000


Defaults = Callable[[Workload], InjectSettings]
"""Gives the settings of a pod's app. Raises UsageError."""


class Decision(NamedTuple):
    """A pod as it is to be made, and the warnings for whoever makes it."""

    pod: Manifest
    warnings: list[str]


def decide(
    pod: Manifest, defaults_for: Defaults, *, in_labelled_namespace: bool, limits: Sequence[Limit] = ()
) -> Decision:
    """Wire a pod that asks for it. One that cannot be wired gets only a note, of all that it needs."""
    workload = Workload(pod)
    warnings = list(misspellings(workload.annotations))
    more = list[str]()
    needs = list[str]()
    try:
        wish = wish_of(workload)
        if wish is False or not (wish or in_labelled_namespace) or has_sidecar(workload):
            return Decision(pod, warnings)
        metadata = PodMetadata.model_validate(pod["metadata"])
        containers = workload.pod.containers
        if not (
            wish or any(not each.runs_only_conditionally(kind) for each in containers for kind in each.kinds)
        ):
            if not any(each.may_run_worker(metadata.workload) for each in containers):
                return Decision(pod, warnings)
            needs.append(_UNSURE)
        settings = _settings(workload, defaults := defaults_for(workload))
        needs += _needs(workload, metadata, settings, defaults)
        wired = Workload(_copy(pod))
        wiring = Wiring(wired, workers_of(wired, (), settings), settings, more.append, limits)
        needs += wiring.obstacles
    except UsageError as error:
        needs.append(re.sub(r"^Pod/\S* ?", "", str(error)))
    if needs:
        warnings += [in_terms_of_annotations(f"no sidecar was added: {each}") for each in needs]
        return _noted(_copy(pod), warnings, {STATUS: SKIPPED})
    wiring.apply(Changes(wired.manifest), pool=settings.pool or metadata.workload)
    make_secrets_optional(wired.manifest["spec"], settings)
    marks = {
        STATUS: INJECTED,
        KIND: settings.kind * (settings.kind != DEFAULT_KIND),
        APP: defaults.app,
        LEFT_OUT: in_terms_of_annotations("; ".join(wiring.left_out))[:_LONGEST_NOTE],
    }
    return _noted(wired.manifest, [*warnings, *map(in_terms_of_annotations, more)], marks)


def has_sidecar(workload: Workload) -> bool:
    """Whether it was wired by `inject`, by hand, or by an earlier call for this same pod."""
    pod = workload.pod
    for each in (*pod.init_containers, *pod.containers):
        words = [*each.command, *each.args]
        signs = [*words, *(variable.name for variable in each.env), each.image]
        if each.name == NAME or ("sidecar" in words and NAME in " ".join(signs).lower()):
            return True
    return False


def _settings(workload: Workload, defaults: InjectSettings) -> InjectSettings:
    # The API server has filled in the default, so only another value is known to be the pod's own.
    if workload.pod.termination_grace_period_seconds not in (None, DEFAULT_GRACE_SECONDS):
        defaults = defaults.model_copy(update={"grace_seconds": None})
    own = {key: each for key, each in workload.annotations.items() if key not in _FOR_INJECT_ALONE}
    return settings_of(own, defaults)


def _needs(
    workload: Workload, metadata: PodMetadata, settings: InjectSettings, defaults: InjectSettings
) -> Iterator[str]:
    """What keeps the webhook from wiring a pod, beyond what would keep `inject` from it."""
    if metadata.owner.kind == "Job":
        yield JOBS
    if workload.pod.host_network and f"{PREFIX}port" not in workload.annotations:
        yield "on the host's network the sidecar's port may be taken: choose one with --port"
    if settings.kind != defaults.kind and not workload.annotations.keys() & _NAMING_AN_AGGREGATOR:
        yield (
            f"its aggregator serves {defaults.kind}: list a {settings.kind} app for its namespace, "
            "or name an aggregator of that kind with --key-prefix"
        )


def _noted(pod: Manifest, warnings: list[str], marks: Mapping[str, str]) -> Decision:
    own: dict[str, Any] = pod["metadata"].get("annotations") or {}
    ours = {**marks, NOTE: "; ".join(warnings)[:_LONGEST_NOTE]}
    pod["metadata"]["annotations"] = {key: text for key, text in own.items() if key != NOTE} | {
        key: text for key, text in ours.items() if text
    }
    return Decision(pod, warnings)


def _copy(pod: Manifest) -> Manifest:
    """Several times quicker than deepcopy."""
    return dict(json.loads(json.dumps(pod, default=str)))
