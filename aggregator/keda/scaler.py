"""The four calls that KEDA makes. KEDA sets no deadline, so none of them waits for Redis for long."""

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import TypeVar

from aggregator.keda import externalscaler_pb2 as wire
from aggregator.keda.calls import Context
from aggregator.keda.routing import Question, Router, name_of
from aggregator.model.errors import (
    LimitError,
    NotReadError,
    UnavailableError,
    UnknowableError,
)
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Trigger
from aggregator.scaling import modes
from aggregator.scaling.registry import MAX_TRIGGERS
from heartbeat.apps import CURRENT_APP

MAX_STREAMS = 2 * MAX_TRIGGERS
"""The most open streams of one app: two for each trigger, since an old one may linger beside a new one."""
_PATIENCE_SECONDS = 1.5
"""How long a call about a new trigger waits for a snapshot that covers it: a little over one sample."""
T = TypeVar("T")


class Scaler:
    """KEDA's ExternalScaler service, answered from each app's latest snapshot."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self.closing = False

    async def get_metric_spec(
        self, ref: wire.ScaledObjectRef, context: Context
    ) -> wire.GetMetricSpecResponse:
        """A trigger's metric name and target. It needs no Redis, since KEDA's fallback depends on it."""
        async with self._serving("GetMetricSpec", ref, context):
            name, target = modes.spec((question := self._router.question(ref)).trigger)
            with suppress(LimitError, UnavailableError):
                (await question.with_its_pool()).register()
        spec = wire.MetricSpec(metricName=name, targetSize=max(1, round(target)), targetSizeFloat=target)
        return wire.GetMetricSpecResponse(metricSpecs=[spec])

    async def get_metrics(self, request: wire.GetMetricsRequest, context: Context) -> wire.GetMetricsResponse:
        """A trigger's metric."""
        async with self._serving("GetMetrics", request.scaledObjectRef, context):
            question = await self._router.question(request.scaledObjectRef).with_its_pool()
            value = await _answer(modes.metric, question)
        name = request.metricName or modes.spec(question.trigger).metric_name
        metric = wire.MetricValue(metricName=name, metricValue=round(value), metricValueFloat=value)
        return wire.GetMetricsResponse(metricValues=[metric])

    async def is_active(self, ref: wire.ScaledObjectRef, context: Context) -> wire.IsActiveResponse:
        """Whether a trigger needs at least one pod."""
        async with self._serving("IsActive", ref, context):
            active = await _answer(modes.is_active, await self._router.question(ref).with_its_pool())
        return wire.IsActiveResponse(result=active)

    async def stream_is_active(self, ref: wire.ScaledObjectRef, context: Context) -> None:
        """Push each change of `is_active`.

        While that is unknown it stays open, since KEDA is slow to reconnect.
        """
        async with self._serving("StreamIsActive", ref, context):
            if (app := self._router.question(ref).app).streams >= MAX_STREAMS:
                raise LimitError(f"one aggregator serves at most {MAX_STREAMS} streams for an app")
            app.streams += 1
            try:
                await self._push_changes(ref, context.write)
            finally:
                app.streams -= 1

    async def _push_changes(
        self, ref: wire.ScaledObjectRef, push: Callable[[wire.IsActiveResponse], Awaitable[None]]
    ) -> None:
        pushed = None
        while not self.closing:
            question = self._router.question(ref)
            with suppress(UnavailableError, UnknowableError):
                active = await _answer(modes.is_active, question := await question.with_its_pool())
                if active != pushed:
                    await push(wire.IsActiveResponse(result=(pushed := active)))
                    continue  # There may have been news while we wrote.
            with nullcontext() if pushed else question.app.latest.watching(question.trigger):
                await question.app.latest.wait_for_news(_PATIENCE_SECONDS)

    def _serving(
        self, method: str, ref: wire.ScaledObjectRef, context: Context
    ) -> AbstractAsyncContextManager[None]:
        app, _ = self._router.app_of(ref)
        CURRENT_APP.set(app.name)
        return app.calls.serving(method, context)


async def _answer(ask: Callable[[Trigger, Snapshot], T], question: Question) -> T:
    question.register()
    latest, give_up_at = question.app.latest, time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            answer = ask(question.trigger, snapshot := latest.current())
            if not answer and question.has_default_queue:
                modes.require_default_queue_in_use(snapshot, name_of(question.ref))
            return answer
        except NotReadError:
            if time.monotonic() >= give_up_at:
                raise
        latest.sample_wanted.set()
        await latest.wait_for_news(give_up_at - time.monotonic())
