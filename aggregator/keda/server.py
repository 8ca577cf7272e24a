"""The gRPC server: the scaler, and the standard health service."""

import logging
from collections.abc import Callable
from typing import Any, Self

import grpc
from google.protobuf.message import DecodeError, Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from aggregator.keda import externalscaler_pb2 as wire
from aggregator.keda.calls import Context
from aggregator.keda.scaler import Scaler
from heartbeat.errors import HeadroomError
from heartbeat.urls import Server

log = logging.getLogger(__name__)

SERVICE = wire.DESCRIPTOR.services_by_name["ExternalScaler"].full_name
MAX_REQUEST_BYTES = 128 * 1024
"""The largest request: room for the most queues that a trigger may name, at their longest."""
_SHUTDOWN_SECONDS = 2.0
"""How long closing the port waits for the calls under way, none of which takes this long."""


class KedaPort:
    """The gRPC port, which can be closed and opened again."""

    def __init__(
        self, scaler: Scaler, *, host: str, port: int, credentials: grpc.ServerCredentials | None
    ) -> None:
        self._scaler = scaler
        self._address = Server(host or "::", port)
        self._credentials = credentials
        self._serving: tuple[grpc.aio.Server, health.aio.HealthServicer] | None = None

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def is_open(self) -> bool:
        """Whether it is listening."""
        return self._serving is not None

    async def open(self) -> None:
        """Start listening. Raises HeadroomError if the port is taken."""
        server = grpc.aio.server(
            handlers=[_handler(self._scaler)],
            # By default, a second server on the port would silently take half of the calls.
            options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST_BYTES)],
        )
        checks = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        await checks.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        try:
            if self._credentials:
                server.add_secure_port(str(self._address), self._credentials)
            else:
                server.add_insecure_port(str(self._address))
        except RuntimeError:
            raise HeadroomError(f"cannot listen on port {self._address.port}: change --grpc-port") from None
        self._scaler.closing, self._serving = False, (server, checks)
        await server.start()

    async def close(self) -> None:
        """End the streams cleanly, and stop listening."""
        if self._serving:
            server, checks = self._serving
            self._scaler.closing = True  # KEDA reconnects promptly only after a stream that ends cleanly.
            await checks.enter_graceful_shutdown()
            await server.stop(_SHUTDOWN_SECONDS)
            self._serving = None


def _handler(scaler: Scaler) -> grpc.GenericRpcHandler:
    unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
    methods = {
        "IsActive": _method(unary, scaler.is_active, wire.ScaledObjectRef),
        "StreamIsActive": _method(stream, scaler.stream_is_active, wire.ScaledObjectRef),
        "GetMetricSpec": _method(unary, scaler.get_metric_spec, wire.ScaledObjectRef),
        "GetMetrics": _method(unary, scaler.get_metrics, wire.GetMetricsRequest),
    }
    return grpc.method_handlers_generic_handler(SERVICE, methods)


def _method(kind: Callable[..., Any], behaviour: Callable[..., Any], request: type[Message]) -> Any:
    async def answer(data: bytes | None, context: Context) -> Any:
        try:
            message = request.FromString(data or b"")
        except DecodeError:
            # The log's filter makes one line of it.
            log.warning("refused a malformed request", exc_info=True)
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"the request is not a {request.__name__}")
        return await behaviour(message, context)

    return kind(answer, None, lambda response: response.SerializeToString())
