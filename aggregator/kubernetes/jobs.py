"""Starts the jobs that work on the workers' namespaces, and holds what `doctor` says of them."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from aggregator.kubernetes.missed_pods import LIST_SECONDS, MissedPods
from aggregator.kubernetes.patcher import PATCH_RETRY_SECONDS, CostPatcher
from aggregator.kubernetes.protector import PROTECT_SECONDS, Protector
from aggregator.runtime.jobs import Jobs
from aggregator.runtime.replica import Replica
from heartbeat.outages import Outage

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
        if self.patcher.namespaces:
            jobs.start(
                self.patcher.outage, partial(self.patcher.run, replica), pause_seconds=PATCH_RETRY_SECONDS
            )
        if namespaces:
            protector = Protector(replica, namespaces, most_seconds=settings.protect_seconds)
            jobs.start(self.protecting, protector.work, pause_seconds=PROTECT_SECONDS)
            jobs.start(Outage(log, "list pods"), self.missed.work, pause_seconds=LIST_SECONDS)
