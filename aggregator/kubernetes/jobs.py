"""Starts the jobs that work on the workers' namespaces, and holds what `doctor` says of them."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from aggregator.kubernetes.api import are_names, connect_to_kubernetes, is_among
from aggregator.kubernetes.missed_pods import LIST_SECONDS, MissedPods
from aggregator.kubernetes.patcher import PATCH_RETRY_SECONDS, CostPatcher
from aggregator.kubernetes.protector import PROTECT_SECONDS, Protector
from aggregator.runtime.jobs import Jobs
from aggregator.runtime.replica import Replica
from heartbeat.models import PodIdentity
from heartbeat.outages import Outage
from heartbeat.pod_metadata import PodMetadata

log = logging.getLogger(__name__)


class KubernetesSettings(NamedTuple):
    """Where the aggregator may look at pods and annotate them."""

    worker_namespaces: Sequence[str]
    deletion_cost_namespaces: Sequence[str]
    protect_seconds: float


class KubernetesJobs:
    """Deletion costs, marks against eviction, and the search for missed pods."""

    def __init__(self, settings: KubernetesSettings, replica: Replica, jobs: Jobs) -> None:
        self.namespaces = namespaces = settings.worker_namespaces
        self.patcher = CostPatcher(list(dict.fromkeys([*namespaces, *settings.deletion_cost_namespaces])))
        self.missed = MissedPods(replica, namespaces)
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

    async def metadata_of(self, pod: PodIdentity) -> PodMetadata | None:
        """A pod's metadata as Kubernetes has it now, if it is in one of the namespaces. Raises OSError."""
        if is_among(pod.namespace, self.namespaces) and are_names((pod.namespace, pod.name)):
            async with connect_to_kubernetes() as api:
                found = [
                    each async for each in api.pods(pod.namespace, fieldSelector=f"metadata.name={pod.name}")
                ]
            return found[0] if found else None
        return None
