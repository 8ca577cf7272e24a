"""Asks Kubernetes whether silent pods are gone, which is the proof that recovery waits for.

Pods of several clusters may share one Redis, and each cluster knows nothing of the others'. So a pod that is
not found counts as gone only if it was once seen in this cluster.
"""

import logging
import math
import time
from collections.abc import Mapping, Sequence

from aggregator.kubernetes.api import (
    ForbiddenError,
    KubernetesApi,
    are_names,
    cluster_id,
    connect_to_kubernetes,
)
from aggregator.kubernetes.missed_pods import MissedPods
from aggregator.model.account import KUBERNETES
from aggregator.model.apps import is_listed
from aggregator.runtime.replica import Replica
from aggregator.runtime.store import Records
from heartbeat.models import PodIdentity
from heartbeat.store import batches

log = logging.getLogger(__name__)
ASK_SECONDS = 5.0
"""The pause between questions about pods. Kubernetes takes a minute or more to give up on a node."""
_LOOKS_AT_ONCE = 20
"""The most new pods to look for in one pass. Those of a large fleet are found by the list of all pods."""
_SIGHTING_SECONDS = 4 * 3600
"""How long Redis keeps a sighting, for a replica that starts later. It is renewed after a quarter of that."""
_REFUSAL_SECONDS = 60.0
"""How long a namespace that has no Role for us is left alone."""


class GonePods:
    """Notes which pods are this cluster's, and which of those that are silent it no longer has.

    Every replica does so, since the lease holder may be in another cluster.
    """

    def __init__(self, replica: Replica, missed: MissedPods, gone: Records[str]) -> None:
        self._replica, self._missed = replica, missed
        self._gone = gone
        self._sighted_at: dict[str, float] = {}
        """By UID: when each pod's sighting was stored. Infinity for one that was not found."""
        self._refused_at: dict[str, float] = {}

    async def work(self) -> None:
        """Look for the new pods and the silent ones."""
        snapshot = self._replica.latest.current()
        silent = (
            {name: each.header.pod for name, each in snapshot.account.silences.items()}
            if snapshot.account
            else {}
        )
        heard = [
            each.identity
            for each in snapshot.fleet.pods.values()
            if each.identity and not each.shape.is_silent
        ]
        pods = {each.uid: each for each in (*silent.values(), *heard) if _is_real(each)}
        self._sighted_at = {uid: at for uid, at in self._sighted_at.items() if uid in pods}
        now, listed = time.monotonic(), self._missed.uids
        due = [uid for uid, at in self._sighted_at.items() if now - at > _SIGHTING_SECONDS / 4]
        due += [uid for uid in pods.keys() & listed if self._sighted_at.get(uid, math.inf) == math.inf]
        unknown = [
            pod
            for uid, pod in pods.items()
            if uid not in self._sighted_at and uid not in listed and self._may_ask(pod)
        ]
        if not (due or unknown or silent):
            return
        async with connect_to_kubernetes() as api:
            for pod in unknown[:_LOOKS_AT_ONCE]:
                if (is_here := await self._find(api, pod)) is not None:
                    self._sighted_at[pod.uid] = math.inf
                    due += [pod.uid] * is_here
            await self._store_sightings(due, now)
            await self._settle(api, {worker: pod for worker, pod in silent.items() if pod.uid in pods})

    async def _store_sightings(self, uids: Sequence[str], now: float) -> None:
        for batch in batches(uids):
            pipeline = self._replica.store.redis.pipeline(transaction=False)
            for key in self._keys_of(batch):
                pipeline.set(key, 1, ex=_SIGHTING_SECONDS)
            await pipeline.execute()
            self._sighted_at |= dict.fromkeys(batch, now)

    async def _settle(self, api: KubernetesApi, silent: Mapping[str, PodIdentity]) -> None:
        known = await self._gone.read() if silent else {}
        for worker, pod in silent.items():
            if worker in known or not self._may_ask(pod):
                continue
            was_here = self._sighted_at.get(pod.uid, math.inf) < math.inf
            was_here = was_here or bool(await self._replica.store.redis.exists(*self._keys_of([pod.uid])))
            if was_here and await self._find(api, pod) is False:
                await self._gone.write({worker: KUBERNETES})

    async def _find(self, api: KubernetesApi, pod: PodIdentity) -> bool | None:
        """Whether the cluster has a pod. None where we may not ask."""
        try:
            return await api.find(pod, may_list=is_listed(pod.namespace, self._missed.namespaces))
        except ForbiddenError:
            if pod.namespace not in self._refused_at:
                log.info(
                    "may not look for pods in %s, so only an operator can say that one is gone", pod.namespace
                )
            self._refused_at[pod.namespace] = time.monotonic()
            return None

    def _may_ask(self, pod: PodIdentity) -> bool:
        return time.monotonic() - self._refused_at.get(pod.namespace, -math.inf) > _REFUSAL_SECONDS

    def _keys_of(self, uids: Sequence[str]) -> list[str]:
        prefix = f"{self._replica.store.keys.sighted}:{cluster_id()}"
        return [f"{prefix}:{uid}" for uid in uids]


def _is_real(pod: PodIdentity) -> bool:
    """Whether a heartbeat names a pod of Kubernetes'. A UID with dashes is from the downward API."""
    return "-" in pod.uid and are_names((pod.namespace, pod.name, pod.uid))
