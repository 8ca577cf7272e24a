"""Ends each of KEDA's calls with its status, and counts and times it."""

import time
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from aggregator.model.errors import (
    BadTriggerError,
    LimitError,
    NotReadError,
    UnavailableError,
    UnknowableError,
)
from heartbeat.errors import HeadroomError

_STATUS = {
    BadTriggerError: grpc.StatusCode.INVALID_ARGUMENT,
    UnavailableError: grpc.StatusCode.UNAVAILABLE,
    NotReadError: grpc.StatusCode.UNAVAILABLE,
    UnknowableError: grpc.StatusCode.FAILED_PRECONDITION,
    LimitError: grpc.StatusCode.RESOURCE_EXHAUSTED,
}
_STREAM = "StreamIsActive"
_TIMED = ("GetMetricSpec", "GetMetrics", "IsActive")
_BUCKETS = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2)
"""In seconds: from an answer out of the snapshot to one that waited for the next."""

Context = grpc.aio.ServicerContext[Any, Any]


class Calls:
    """The metrics of KEDA's calls."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        counts = Counter(
            "headroom_rpcs",
            "KEDA's finished gRPC calls, by method and status.",
            ["method", "code"],
            registry=registry,
        )
        seconds = Histogram(
            "headroom_rpc_duration_seconds",
            "The time taken to answer KEDA's gRPC calls, by method.",
            ["method"],
            registry=registry,
            buckets=_BUCKETS,
        )
        # All from the start, or the first error would not show as an increase.
        codes = {grpc.StatusCode.OK, *_STATUS.values()}
        self._counts = {
            (method, code): counts.labels(method, code.name)
            for method in (*_TIMED, _STREAM)
            for code in codes
        }
        self._seconds = {method: seconds.labels(method) for method in _TIMED}

    @asynccontextmanager
    async def serving(self, method: str, context: Context) -> AsyncIterator[None]:
        """Count and time one call, and turn a HeadroomError in it into its gRPC status."""
        began_at, code = time.perf_counter(), grpc.StatusCode.OK
        try:
            yield
        except HeadroomError as error:
            # gRPC keeps the error in a cycle, and with its frames a whole snapshot, until a collection.
            traceback.clear_frames(error.__traceback__)
            await context.abort(code := _STATUS[type(error)], str(error))
        finally:
            self._counts[method, code].inc()
            if method in self._seconds:
                self._seconds[method].observe(time.perf_counter() - began_at)
