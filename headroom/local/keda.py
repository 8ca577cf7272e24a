"""Calls an aggregator as KEDA does."""

from collections.abc import Iterator, Mapping
from typing import Any

import grpc

from aggregator.keda import externalscaler_pb2 as wire
from aggregator.keda.server import SERVICE
from headroom.local.processes import LOOPBACK

_TIMEOUT_SECONDS = 10


class KedaClient:
    """A gRPC client of an aggregator on loopback. Each call takes a trigger's metadata."""

    def __init__(self, port: int, namespace: str = "local", name: str = "workers") -> None:
        self._scaled_object = {"namespace": namespace, "name": name}
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 200)]
        self.channel = grpc.insecure_channel(f"{LOOPBACK}:{port}", options)

    def close(self) -> None:
        """Close the channel."""
        self.channel.close()

    def spec(self, metadata: Mapping[str, str]) -> wire.MetricSpec:
        """Call GetMetricSpec."""
        response = self._call("GetMetricSpec", self._ref(metadata))
        return wire.GetMetricSpecResponse.FromString(response).metricSpecs[0]

    def metric(self, metadata: Mapping[str, str]) -> wire.MetricValue:
        """Call GetMetricSpec and then GetMetrics, as KEDA does."""
        request = wire.GetMetricsRequest(
            scaledObjectRef=self._ref(metadata), metricName=self.spec(metadata).metricName
        )
        return wire.GetMetricsResponse.FromString(self._call("GetMetrics", request)).metricValues[0]

    def is_active(self, metadata: Mapping[str, str]) -> bool:
        """Call IsActive."""
        return wire.IsActiveResponse.FromString(self._call("IsActive", self._ref(metadata))).result

    def pushes(self, metadata: Mapping[str, str]) -> Iterator[bool]:
        """Call StreamIsActive, and yield each push."""
        stream: Any = self.channel.unary_stream(f"/{SERVICE}/StreamIsActive")
        for response in stream(self._ref(metadata).SerializeToString()):
            yield wire.IsActiveResponse.FromString(response).result

    def _call(self, method: str, request: wire.ScaledObjectRef | wire.GetMetricsRequest) -> bytes:
        call: Any = self.channel.unary_unary(f"/{SERVICE}/{method}")
        return bytes(call(request.SerializeToString(), timeout=_TIMEOUT_SECONDS))

    def _ref(self, metadata: Mapping[str, str]) -> wire.ScaledObjectRef:
        return wire.ScaledObjectRef(**self._scaled_object, scalerMetadata=metadata)
