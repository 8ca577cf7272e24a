"""KEDA and the HPA together: asks an aggregator over gRPC, and scales local pods."""

import time
from collections.abc import Mapping
from contextlib import suppress

import grpc

from aggregator.simulation.autoscaler import Autoscaler, Behaviour, Metric
from headroom.local.deployment import LocalDeployment
from headroom.local.keda import KedaClient


class Controller:
    """Scales a local deployment on one trigger, whose metricType is AverageValue."""

    def __init__(
        self, keda: KedaClient, deployment: LocalDeployment, trigger: Mapping[str, str], behaviour: Behaviour
    ) -> None:
        self._keda = keda
        self._deployment = deployment
        self._trigger = trigger
        self._sync_seconds = behaviour.sync_seconds
        self._autoscaler = Autoscaler(behaviour, replicas=len(deployment.pods))
        self._began_at = time.monotonic()
        self._synced_at = 0.0

    def tick(self) -> None:
        """Ask the aggregator, and scale if a sync is due."""
        now = time.monotonic() - self._began_at
        with suppress(grpc.RpcError):  # On an error, both leave the workload as it is.
            self._autoscaler.note_activity(self._keda.is_active(self._trigger), now)
            if now >= self._synced_at + self._sync_seconds:
                self._synced_at = now
                value = self._keda.metric(self._trigger)
                target = self._keda.spec(self._trigger)
                metric = Metric(value.metricValueFloat, target.targetSizeFloat, per_pod=True)
                self._autoscaler.sync(metric, ready_pods=len(self._deployment.pods), now=now)
        self._deployment.scale_to(self._autoscaler.replicas)
