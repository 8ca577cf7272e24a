"""Workers in objects that `inject` cannot wire, which it names and does not pass over."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from headroom.inject.documents import Manifest
from headroom.inject.workloads import Container, Workload
from heartbeat.kinds import KINDS

JOBS = (
    "a Job's pod is not scaled in, and so has no drain: for long tasks use a Deployment "
    "with a grace period that outlasts them, and the aggregator's marks against eviction"
)
JOB_KINDS = ("ScaledJob", "Job", "CronJob")


def unsupported_worker(manifest: Manifest) -> str | None:
    """What to say about an object of any other kind, if it plainly runs a worker."""
    if not any(each.kinds for each in _containers(manifest)):
        return None
    kind = manifest.get("kind")
    advice = JOBS if kind in JOB_KINDS else "the webhook can inject its pods"
    return f"{kind}/{manifest['metadata']['name']} runs a worker, and a {kind} is not supported; {advice}"


def _containers(value: Any) -> Iterator[Container]:
    """Whatever has a command or args, at any depth, since each operator has a layout of its own."""
    if isinstance(value, dict) and ("command" in value or "args" in value):
        words = {
            key: [each] if isinstance(each := value.get(key), str) else each for key in ("command", "args")
        }
        with suppress(ValidationError):
            yield Container.model_validate({"name": ""} | words)
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _containers(child)


def other_framework(workload: Workload, kind: str) -> str | None:
    """What to say about a workload whose workers are all of another kind than is being injected."""
    kinds = {one for each in workload.pod.containers for one in each.kinds}
    if not kinds or kind in kinds:
        return None
    return (
        f"it runs {KINDS[min(kinds)].name}, which needs --kind {min(kinds)}, and an aggregator of that kind"
    )
