"""Which workloads and containers hold the workers."""

import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from headroom.inject.settings import InjectSettings
from headroom.inject.workloads import Container, Workload
from heartbeat.errors import UsageError
from heartbeat.kinds import KINDS
from heartbeat.pod_metadata import INJECT, NO, PREFIX, YES
from heartbeat.settings import split_names, unquote

CONTAINERS = f"{PREFIX}containers"
_WORKERS_NAME = re.compile("worker|celery|sidekiq")


class Choice(NamedTuple):
    """A workload to inject, and its containers that run workers."""

    workload: Workload
    workers: Sequence[Container]


def choose(
    workloads: Sequence[Workload], earlier: Mapping[Workload, Collection[str]], settings: InjectSettings
) -> list[Choice]:
    """The workloads and containers to inject. `earlier` has those that had been injected before."""
    chosen = named(workloads, settings) or [
        each for each in workloads if wish_of(each) or (each in earlier and wish_of(each) is None)
    ]
    if not chosen:
        chosen = [_lone_worker([each for each in workloads if wish_of(each) is None], settings)]
    choices = [Choice(each, workers_of(each, earlier.get(each, ()), settings)) for each in chosen]
    if unused := set(settings.container) - {c.name for each in chosen for c in each.pod.containers}:
        raise UsageError(f"{_listed(chosen)} has no container {_listed(sorted(unused))}: correct --container")
    return choices


def named(workloads: Sequence[Workload], settings: InjectSettings) -> list[Workload]:
    """The workloads that --workload names. A pattern passes over servers, beat and what has opted out."""
    found = set()
    for pattern in map(str.lower, settings.workload):
        matches = [
            each
            for each in workloads
            if any(
                name == pattern or (fnmatchcase(name, pattern) and _suits_a_pattern(each, settings))
                for name in (each.name.lower(), str(each).lower())
            )
        ]
        if not matches:
            raise UsageError(f"--workload {pattern} is not in the input, which has {_listed(workloads)}")
        found.update(matches)
    return [each for each in workloads if each in found]


def _suits_a_pattern(workload: Workload, settings: InjectSettings) -> bool:
    """Whether it surely runs a worker. Where a site and its workers share a script, its name tells."""
    kind = kind_of(workload, settings)
    may_serve = any(each.may_serve_instead(kind) for each in workload.pod.containers)
    is_worker = has_worker(workload, settings) and (not may_serve or _WORKERS_NAME.search(workload.name))
    return bool(is_worker) and wish_of(workload) is not False


def wish_of(workload: Workload) -> bool | None:
    """Whether its labels and annotations ask for injection, or against it."""
    if (value := workload.annotations.get(INJECT)) is None:
        return True if workload.annotations.get(CONTAINERS) else None
    if (word := unquote(str(value)).lower()) not in (*YES, *NO):
        raise UsageError(f'{workload} has {INJECT}: {str(value)[:100]}, which should be "true" or "false"')
    return word in YES


def _lone_worker(workloads: Sequence[Workload], settings: InjectSettings) -> Workload:
    if settings.container:
        likely = [
            each for each in workloads if {c.name for c in each.pod.containers} & set(settings.container)
        ]
    else:
        likely = [each for each in workloads if has_worker(each, settings)]
    if len(likely) == 1:
        return likely[0]
    if not workloads:
        raise UsageError(
            "the input has no Deployment, StatefulSet, Rollout or Pod to inject: is it the right file?"
        )
    name = KINDS[settings.kind].name
    problem = f"each may run a {name} worker" if likely else f"none plainly runs a {name} worker"
    raise UsageError(
        f"of {_listed(likely or workloads)}, {problem}: choose with --workload NAME,NAME "
        f'or the annotation {INJECT}: "true"'
    )


def workers_of(workload: Workload, earlier: Collection[str], settings: InjectSettings) -> list[Container]:
    """The containers that run a workload's workers. Raises UsageError if that is not plain."""
    containers = {each.name: each for each in workload.pod.containers}
    annotated = split_names(str(workload.annotations.get(CONTAINERS) or ""))
    if names := set(annotated or settings.container or earlier):
        found = [each for name, each in containers.items() if name in names]
        if len(found) < max(1, len(annotated)):
            raise UsageError(
                f"{workload} has no container {_listed(sorted(names - containers.keys()))}, "
                f"only {_listed(list(containers))}: "
                f"correct {CONTAINERS if annotated else '--container'}"
            )
        return found
    likely = [each for each in containers.values() if each.kinds or len(containers) == 1]
    likely = likely or [each for each in containers.values() if each.may_run_worker()]
    if len(likely) != 1 and not (likely and all(each.kinds for each in likely)):
        raise UsageError(
            f"{workload} has the containers {_listed(list(containers))}: name those that run workers "
            f"with --container NAME,NAME or the annotation {CONTAINERS}"
        )
    return likely


def _listed(items: Sequence[object], most: int = 20) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return (", ".join(map(str, items[:most])) or "no workload") + more


def kind_of(workload: Workload, settings: InjectSettings) -> str:
    """The kind of worker that a workload is to be injected for."""
    return unquote(str(workload.annotations.get(f"{PREFIX}kind") or settings.kind)).lower()


def has_worker(workload: Workload, settings: InjectSettings) -> bool:
    """Whether a workload plainly runs a worker of the kind that it is to be injected for."""
    kind = kind_of(workload, settings)
    return any(kind in each.kinds for each in workload.pod.containers)
