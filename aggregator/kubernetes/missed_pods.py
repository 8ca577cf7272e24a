"""Finds the running pods that should have a sidecar and have none that is heard from, or lack a part."""

from collections.abc import Collection, Mapping, Sequence, Set
from datetime import datetime

from aggregator.kubernetes.api import connect_to_kubernetes
from aggregator.model.pod import pool_in
from aggregator.model.snapshot import Snapshot
from aggregator.runtime.replica import Replica
from heartbeat.pod_metadata import (
    APP,
    DEFAULT_KIND,
    INJECTED,
    KIND,
    LEFT_OUT,
    NOTE,
    SKIPPED,
    STATUS,
    PodMetadata,
)

LIST_SECONDS = 30.0
"""The pause between lists of the pods. Each replica makes its own, since `doctor` may ask any of them."""
_START_SECONDS = 120.0
"""The time allowed for a new pod's images to be pulled, and for its sidecar to be heard."""

_UNHEARD = "its sidecar is not heard from: see that its namespace has the Redis Secret, and can reach Redis"
_PASSED_OVER = "it was made before its label, or while the webhook was down: restart it"


class MissedPods:
    """The job that lists the pods, and what it last found."""

    def __init__(self, replica: Replica, namespaces: Sequence[str], app: str = "") -> None:
        self._replica, self.namespaces, self._app = replica, namespaces, app
        self.uids: Set[str] = set()
        """The UIDs of the running pods whose sidecars are heard."""
        self.found: Mapping[str, str] = {}
        """Why each pod has no sidecar that is heard, by NAMESPACE/NAME, in the form "cause: fix"."""
        self.notes: Mapping[str, str] = {}
        """What the webhook left out of each pod that has a sidecar, by NAMESPACE/NAME."""

    async def work(self) -> None:
        """List the running pods, and note those whose sidecar is missing or not heard."""
        snapshot, found, failures = self._replica.latest.current(), {}, []
        if snapshot.warming_up:  # Sidecars may be about to be heard again.
            return
        uids = set()
        notes = {}
        heard = {each.address for each in snapshot.fleet.pods.values() if each.identity}
        pools = {(each.namespace, each.pool or "") for each in snapshot.fleet.shapes if each.is_ours}
        async with connect_to_kubernetes() as api:
            for namespace in self.namespaces:
                try:
                    async for pod in api.pods(namespace, fieldSelector="status.phase=Running"):
                        is_heard = (pod.namespace, pod.name) in heard
                        uids.update([pod.uid] * is_heard)
                        is_ours = not self._app or pod.annotations.get(APP, self._app) == self._app
                        if is_ours and not is_heard and (why := why_missed(pod, pools, snapshot)):
                            found[f"{pod.namespace}/{pod.name}"] = why
                        elif is_heard and (note := pod.annotations.get(LEFT_OUT)):
                            notes[f"{pod.namespace}/{pod.name}"] = str(note)
                except OSError as error:  # One namespace must not hide the others.
                    failures.append(error)
        self.found, self.notes, self.uids = found, notes, uids
        if failures:
            raise failures[0]


def why_missed(pod: PodMetadata, pools: Collection[tuple[str, str]], snapshot: Snapshot) -> str | None:
    """Why a pod that should send heartbeats sends none, or None if it is not meant to.

    `pools` has the namespace and name of each pool that is heard from.
    """
    status = pod.annotations.get(STATUS)
    if pod.deletion_timestamp or pod.has_opted_out:
        return None
    if status == SKIPPED:
        return str(pod.annotations.get(NOTE, "")).replace("no sidecar was added: ", "")
    born_at = datetime.fromisoformat(pod.creation_timestamp).timestamp() if pod.creation_timestamp else 0
    is_settled = snapshot.now - born_at > _START_SECONDS
    if status == INJECTED:
        is_ours = str(pod.annotations.get(KIND, DEFAULT_KIND)).lower() == snapshot.kind.name.lower()
        return _UNHEARD if is_settled and is_ours else None
    # A worker that sends heartbeats of its own shows that its pod has started.
    is_bare_worker = pod.name in snapshot.fleet.bare_hosts
    pool = pool_in(pod.namespace, pod.workload, snapshot.pools)
    is_meant = pod.asks_for_injection or (pod.namespace, pool) in pools
    return _PASSED_OVER if is_meant and (is_settled or is_bare_worker) else None
