"""Starts the jobs that work on the workers' namespaces, and holds what `doctor` says of them."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from aggregator.kubernetes.api import are_names, connect_to_kubernetes, has_token
from aggregator.kubernetes.gone_pods import ASK_SECONDS, GonePods
from aggregator.kubernetes.missed_pods import LIST_SECONDS, MissedPods
from aggregator.kubernetes.patcher import PATCH_RETRY_SECONDS, CostPatcher
from aggregator.kubernetes.protector import PROTECT_SECONDS, Protector
from aggregator.kubernetes.scaled_objects import LEAST_PAUSE_SECONDS, ScaledObjectLister
from aggregator.model.apps import is_listed
from aggregator.runtime.jobs import Jobs
from aggregator.runtime.replica import Replica
from aggregator.runtime.store import Records
from heartbeat.models import PodIdentity
from heartbeat.outages import Outage
from heartbeat.pod_metadata import PodMetadata
from heartbeat.urls import Server

log = logging.getLogger(__name__)


class KubernetesSettings(NamedTuple):
    """Where the aggregator may look at pods and annotate them."""

    worker_namespaces: Sequence[str]
    deletion_cost_namespaces: Sequence[str]
    protect_seconds: float
    peers: Sequence[Server]


class KubernetesJobs:
    """Deletion costs, marks against eviction, the ScaledObjects, and the search for missed and gone pods."""

    def __init__(
        self, settings: KubernetesSettings, replica: Replica, jobs: Jobs, gone: Records[str]
    ) -> None:
        self.app = replica.app
        self.host = settings.peers[0].host if settings.peers else ""
        self.namespaces = namespaces = settings.worker_namespaces
        self.patcher = CostPatcher(list(dict.fromkeys([*namespaces, *settings.deletion_cost_namespaces])))
        self.missed = MissedPods(replica, namespaces, replica.app.name)
        self.reading = Outage(log, "list the ScaledObjects")
        self.scaled_objects = replica.app.scaled_objects
        self.protecting = Outage(log, "mark pods with long tasks against eviction")
        self.listing = Outage(log, "list pods, to find those with no sidecar")
        if self.patcher.namespaces:
            jobs.start(
                self.patcher.outage, partial(self.patcher.run, replica), pause_seconds=PATCH_RETRY_SECONDS
            )
        if namespaces:
            protector = Protector(replica, namespaces, most_seconds=settings.protect_seconds)
            jobs.start(self.protecting, protector.work, pause_seconds=PROTECT_SECONDS)
            jobs.start(self.listing, self.missed.work, pause_seconds=LIST_SECONDS)
        lister = ScaledObjectLister(self.scaled_objects, namespaces)
        if has_token():
            asking = Outage(log, "ask Kubernetes about silent pods")
            jobs.start(asking, GonePods(replica, self.missed, gone).work, pause_seconds=ASK_SECONDS)
        if has_token() and namespaces:
            jobs.start(self.reading, lister.work, pause_seconds=LEAST_PAUSE_SECONDS)

    async def metadata_of(self, pod: PodIdentity) -> PodMetadata | None:
        """A pod's metadata as Kubernetes has it now, if it is in one of the namespaces. Raises OSError."""
        if is_listed(pod.namespace, self.namespaces) and are_names((pod.namespace, pod.name)):
            async with connect_to_kubernetes() as api:
                found = [
                    each async for each in api.pods(pod.namespace, fieldSelector=f"metadata.name={pod.name}")
                ]
            return found[0] if found else None
        return None

    async def oom_kill_time(self, pod: PodIdentity) -> float | None:
        """When a pod in one of the namespaces last had a container killed for memory. Raises OSError."""
        if has_token() and is_listed(pod.namespace, self.namespaces) and are_names((pod.namespace, pod.name)):
            async with connect_to_kubernetes() as api:
                return await api.oom_kill_time(pod)
        return None
