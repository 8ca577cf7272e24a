"""The four calls that KEDA makes. KEDA sets no deadline, so none of them waits for Redis for long."""

import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import lru_cache
from typing import TypeVar

from aggregator.keda import externalscaler_pb2 as wire
from aggregator.keda.calls import Calls, Context
from aggregator.keda.refusals import Refusals
from aggregator.model.errors import (
    BadTriggerError,
    LimitError,
    NotReadError,
    UnavailableError,
    UnknowableError,
)
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Trigger, names_no_queue, parse_trigger
from aggregator.runtime.replica import Replica
from aggregator.scaling import modes
from aggregator.scaling.registry import MAX_TRIGGERS, Registry
from heartbeat.readings import DEFAULT_QUEUE

MAX_STREAMS = 2 * MAX_TRIGGERS
"""The most open streams: two for each trigger, since an old one may linger while KEDA opens another."""
_PATIENCE_SECONDS = 1.5
"""How long a call about a new trigger waits for a snapshot that covers it: a little over one sample."""
_MAX_NAME = 400
"""The longest NAMESPACE/NAME of a ScaledObject that is kept, which is above Kubernetes' own limits."""

T = TypeVar("T")


class Scaler:
    """KEDA's ExternalScaler service, answered from the latest snapshot."""

    def __init__(self, replica: Replica, registry: Registry, *, default_queue: str = DEFAULT_QUEUE) -> None:
        self._default_queue = default_queue
        self._latest = replica.latest
        self._clock = replica.clock
        self._registry = registry
        self._streams = 0
        self.calls = Calls()
        self.refusals = Refusals()
        self.closing = False

    async def get_metric_spec(
        self, ref: wire.ScaledObjectRef, context: Context
    ) -> wire.GetMetricSpecResponse:
        """A trigger's metric name and target. It needs no Redis, since KEDA's fallback depends on it."""
        async with self.calls.serving("GetMetricSpec", context):
            name, target = modes.spec(trigger := self._trigger_of(ref))
            with suppress(LimitError):
                self._register(trigger, ref)
        spec = wire.MetricSpec(metricName=name, targetSize=max(1, round(target)), targetSizeFloat=target)
        return wire.GetMetricSpecResponse(metricSpecs=[spec])

    async def get_metrics(self, request: wire.GetMetricsRequest, context: Context) -> wire.GetMetricsResponse:
        """A trigger's metric."""
        async with self.calls.serving("GetMetrics", context):
            value = await self._answer(modes.metric, request.scaledObjectRef)
        name = request.metricName or modes.spec(self._trigger_of(request.scaledObjectRef)).metric_name
        metric = wire.MetricValue(metricName=name, metricValue=round(value), metricValueFloat=value)
        return wire.GetMetricsResponse(metricValues=[metric])

    async def is_active(self, ref: wire.ScaledObjectRef, context: Context) -> wire.IsActiveResponse:
        """Whether a trigger needs at least one pod."""
        async with self.calls.serving("IsActive", context):
            active = await self._answer(modes.is_active, ref)
        return wire.IsActiveResponse(result=active)

    async def stream_is_active(self, ref: wire.ScaledObjectRef, context: Context) -> None:
        """Push each change of `is_active`.

        While that is unknown it stays open, since KEDA is slow to reconnect.
        """
        async with self.calls.serving("StreamIsActive", context):
            if self._streams >= MAX_STREAMS:
                raise LimitError(f"one aggregator serves at most {MAX_STREAMS} streams")
            self._streams += 1
            try:
                await self._push_changes(ref, context.write)
            finally:
                self._streams -= 1

    async def _push_changes(
        self, ref: wire.ScaledObjectRef, push: Callable[[wire.IsActiveResponse], Awaitable[None]]
    ) -> None:
        pushed, trigger = None, self._trigger_of(ref)
        while not self.closing:
            with suppress(UnavailableError, UnknowableError):
                active = await self._answer(modes.is_active, ref)
                if active != pushed:
                    await push(wire.IsActiveResponse(result=(pushed := active)))
                    continue  # There may have been news while we wrote.
            with nullcontext() if pushed else self._latest.watching(trigger):
                await self._latest.wait_for_news(_PATIENCE_SECONDS)

    async def _answer(self, question: Callable[[Trigger, Snapshot], T], ref: wire.ScaledObjectRef) -> T:
        self._register(trigger := self._trigger_of(ref), ref)
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                answer = question(trigger, snapshot := self._latest.current())
                if not answer and self._read(ref)[1]:
                    modes.require_default_queue_in_use(snapshot)
                return answer
            except NotReadError:
                if time.monotonic() >= give_up_at:
                    raise
            self._latest.sample_wanted.set()
            await self._latest.wait_for_news(give_up_at - time.monotonic())

    def _register(self, trigger: Trigger, ref: wire.ScaledObjectRef) -> None:
        self._registry.register(
            trigger, _name_of(ref), self._clock.now(), has_default_queue=self._read(ref)[1]
        )

    def _read(self, ref: wire.ScaledObjectRef) -> tuple[Trigger, bool]:
        """A call's trigger, and whether that has the default queue."""
        return _parse(frozenset(ref.scalerMetadata.items()), self._default_queue)

    def _trigger_of(self, ref: wire.ScaledObjectRef) -> Trigger:
        try:
            return self._read(ref)[0]
        except BadTriggerError as error:
            self.refusals.note(_name_of(ref), str(error))
            raise


def _name_of(ref: wire.ScaledObjectRef) -> str:
    return f"{ref.namespace}/{ref.name}"[:_MAX_NAME]


@lru_cache(MAX_TRIGGERS)
def _parse(metadata: frozenset[tuple[str, str]], default_queue: str) -> tuple[Trigger, bool]:
    return parse_trigger(dict(metadata), default_queue), names_no_queue(dict(metadata))
