"""The job that marks pods against voluntary eviction while they run long tasks, and clears the marks."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from aggregator.kubernetes.api import KubernetesApi, are_names, connect_to_kubernetes
from aggregator.kubernetes.costs import PATCHES_PER_SECOND
from aggregator.kubernetes.marks import RECORD, next_changes, runs_long_task
from aggregator.model.apps import is_listed
from aggregator.model.errors import UnavailableError
from aggregator.model.snapshot import Snapshot
from aggregator.runtime.replica import Replica
from aggregator.runtime.view_thread import in_view_thread
from heartbeat.pod_metadata import PodMetadata

PROTECT_SECONDS = 2.0
"""The pause between the protector's passes: one heartbeat. A pass with nothing to change makes no call."""
_SWEEP_SECONDS = 30.0
"""Between looks for marks that have lapsed, or that another replica has left."""
_TRIES = 5
"""How often `unmark` goes over the pods, since a patch fails if its pod has changed meanwhile."""

Needs = Mapping[tuple[str, str], bool | None]
"""By namespace and name: whether a pod has a long task, or None if it has fallen silent.

A pod that is not here may be another aggregator's, so its marks are left to lapse.
"""


class Protector:
    """Keeps the marks against eviction up to date.

    The lease holder sets and clears them. Every replica lets them lapse, even with no Redis.
    """

    def __init__(self, replica: Replica, namespaces: Sequence[str], *, most_seconds: float) -> None:
        self._replica, self._namespaces, self._most_seconds = replica, namespaces, most_seconds
        self._settled: Needs | None = None
        self._swept_at = -math.inf
        """When the marks were last all right."""

    async def work(self) -> None:
        """Bring the marks up to date, as far as one pass may."""
        needs = None
        with suppress(UnavailableError):
            if not (snapshot := self._replica.snapshot_if_leading()).warming_up:
                needs = await in_view_thread(self._needs, snapshot)
        marked = None if needs is None else {pod: need for pod, need in needs.items() if need is not False}
        if marked == self._settled and time.monotonic() - self._swept_at < _SWEEP_SECONDS:
            return
        self._settled, self._swept_at = marked, -math.inf
        async with connect_to_kubernetes() as api:
            outcomes = [await self._settle(api, each, needs) for each in self._namespaces]
        if failure := next((each for each in outcomes if isinstance(each, OSError)), None):
            raise failure
        if all(outcomes):
            self._swept_at = time.monotonic()

    def _needs(self, snapshot: Snapshot) -> Needs:
        # A StatefulSet's names come again, so the latest pod has the last word.
        pods = sorted(snapshot.fleet.pods_where(lambda shape: shape.namespace), key=lambda each: each.at)
        return {pod.address: None if pod.shape.is_silent else runs_long_task(pod, snapshot) for pod in pods}

    async def _settle(self, api: KubernetesApi, namespace: str, needs: Needs | None) -> bool | OSError:
        """Whether one namespace's marks are now right. Its failure must not hold up the others."""
        most = round(PATCHES_PER_SECOND * PROTECT_SECONDS)
        try:
            pods = {
                (each.namespace, each.name): each async for each in api.pods(namespace, labelSelector=RECORD)
            }
            unmarked = [
                key
                for key, need in (needs or {}).items()
                if need and key not in pods and is_listed(key[0], [namespace])
            ]
            for key in filter(are_names, unmarked[:most]):
                async for pod in api.pods(key[0], fieldSelector=f"metadata.name={key[1]}"):
                    pods[key] = pod
            due = [(pod, changes) for pod in pods.values() if (changes := self._changes(pod, needs))]
            done = [await api.amend_pod(pod, changes) for pod, changes in due[:most]]
        except OSError as error:
            return error
        return all(done) and len(due) < most

    def _changes(self, pod: PodMetadata, needs: Needs | None) -> Mapping[str, object]:
        is_needed = None if needs is None else needs.get((pod.namespace, pod.name))
        return next_changes(
            pod, is_needed=is_needed, now=self._replica.clock.now(), most_seconds=self._most_seconds
        )


async def unmark(namespaces: Sequence[str]) -> int:
    """Have every mark lapse now, so that no running aggregator sets it again. Returns the number of pods."""
    count = 0
    async with connect_to_kubernetes() as api:
        for _ in range(_TRIES):
            pods = [pod for each in namespaces async for pod in api.pods(each, labelSelector=RECORD)]
            due = [(pod, next_changes(pod, is_needed=None, now=0, most_seconds=0)) for pod in pods]
            done = [await api.amend_pod(pod, changes) for pod, changes in due if changes]
            count += sum(done)
            if all(done):
                return count
    raise OSError("some pods keep changing")
