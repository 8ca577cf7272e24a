"""Finds the app and the trigger that one of KEDA's calls is about."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from heapq import nlargest
from typing import NamedTuple

from aggregator.keda import externalscaler_pb2 as wire
from aggregator.keda.calls import Calls
from aggregator.keda.refusals import Refusals
from aggregator.model.apps import App, app_for
from aggregator.model.errors import BadTriggerError, UnavailableError
from aggregator.model.pod import Pool, pool_asked_for
from aggregator.model.trigger import Trigger, app_named_by, is_among, names_no_queue, parse_trigger, with_pool
from aggregator.runtime.replica import AppState
from aggregator.scaling.registry import MAX_TRIGGERS, Registry
from heartbeat.kinds import KINDS

_MAX_NAME = 400
"""The longest NAMESPACE/NAME of a ScaledObject that is kept, which is above Kubernetes' own limits."""


class ScaledApp(AppState):
    """An app, with what is kept of KEDA's calls about it."""

    def __init__(self, about: App) -> None:
        super().__init__(about)
        self.calls, self.refusals = Calls(), Refusals()
        self.registry: Registry | None = None
        """None while the app's jobs do not run."""
        self.streams = 0


class Question(NamedTuple):
    """A call's trigger."""

    app: ScaledApp
    ref: wire.ScaledObjectRef
    trigger: Trigger
    names_no_queue: bool

    @property
    def has_default_queue(self) -> bool:
        """Whether it scales on the default queue, for want of any other word."""
        return self.names_no_queue and self.trigger.queue == (KINDS[self.app.about.kind].default_queue,)

    def register(self) -> None:
        """Note that KEDA has asked. Raises LimitError."""
        if registry := self.app.registry:
            now = self.app.clock.now()
            registry.register(self.trigger, name_of(self.ref), now, has_default_queue=self.has_default_queue)

    async def with_its_pool(self) -> "Question":
        """The same, with its pool as the aggregator names it. By default that is its ScaledObject's workload.

        Raises UnavailableError with no snapshot, or while its unread ScaledObject could tell its queues.
        """
        app, ref, trigger, _ = self
        if trigger.pool:
            pool = pool_asked_for(ref.namespace, trigger.pool, app.latest.current().pools)
            return self if pool == trigger.pool else self._with_pool(pool)
        if not (scaled_object := await app.scaled_objects.find(ref.namespace, ref.name)):
            if self.names_no_queue and app.scaled_objects.may_be_unread(ref.namespace, ref.name):
                raise UnavailableError("it names no queue, and its ScaledObject has not been read yet")
            return self._with_the_pool_of_its_targets()
        pools = app.latest.current().pools
        queues = pools.get(pool := pool_asked_for(ref.namespace, scaled_object.target, pools), Pool()).queues
        if queues and (self.names_no_queue or any(is_among(each, queues) for each in trigger.queue)):
            return self._with_pool(pool)
        return self

    def _with_the_pool_of_its_targets(self) -> "Question":
        """The same, with a pool if it names only queueTargets, and just one pool serves all of those.

        If none of the matching pools has a pod, the one that was seen last counts: it may have been renamed.
        """
        named = [queue for queue, _ in self.trigger.queue_targets if queue != "*"]
        if not (self.names_no_queue and named):
            return self
        snapshot = self.app.latest.current()
        seen_at = {
            name: pool.seen_at
            for name, pool in snapshot.pools.items()
            if pool.namespace in ("", self.ref.namespace)
            and all(is_among(each, pool.queues) for each in named)
        }
        found = [name for name in seen_at if snapshot.fleet.shapes_of([name])]
        found = found or nlargest(1, seen_at, key=seen_at.__getitem__)
        return self._with_pool(found[0]) if len(found) == 1 else self

    def _with_pool(self, pool: str) -> "Question":
        app, ref, trigger, _ = self
        with suppress(BadTriggerError):
            fuller = _question(app, ref, with_pool(ref.scalerMetadata, pool))
            if app.registry:
                app.registry.forget(trigger, name_of(ref))
            return fuller
        return self


class Router:
    """Gives each call to the app that its ScaledObject may reach."""

    def __init__(self, apps: Mapping[str, ScaledApp]) -> None:
        self._apps = apps
        self.unrouted = ScaledApp(App())
        """Counts the calls that are about no app of this process."""

    def app_of(self, ref: wire.ScaledObjectRef) -> tuple[ScaledApp, str | None]:
        """A call's app, or `unrouted` and why."""
        name = app_named_by(ref.scalerMetadata)
        known = [each.about for each in self._apps.values()]
        try:
            app = app_for(ref.namespace, name, known, key="the trigger's `app`")
        except ValueError as error:
            return self.unrouted, str(error)
        if app.served_at:
            return (
                self.unrouted,
                f"the app {app.name} has other aggregators: set scalerAddress to {app.served_at}",
            )
        return self._apps[app.name], None

    def question(self, ref: wire.ScaledObjectRef) -> Question:
        """What a call asks, and of which app. Raises BadTriggerError."""
        app, refusal = self.app_of(ref)
        try:
            if refusal:
                raise BadTriggerError(refusal)
            return _question(app, ref, ref.scalerMetadata)
        except BadTriggerError as error:
            app.refusals.note(name_of(ref), str(error))
            raise


def name_of(ref: wire.ScaledObjectRef) -> str:
    """A call's ScaledObject, as NAMESPACE/NAME."""
    return f"{ref.namespace}/{ref.name}"[:_MAX_NAME]


def _question(app: ScaledApp, ref: wire.ScaledObjectRef, metadata: Mapping[str, str]) -> Question:
    return Question(app, ref, *_parse(frozenset(metadata.items()), KINDS[app.about.kind].default_queue))


@lru_cache(4 * MAX_TRIGGERS)
def _parse(metadata: frozenset[tuple[str, str]], default_queue: str) -> tuple[Trigger, bool]:
    return parse_trigger(dict(metadata), default_queue), names_no_queue(dict(metadata))
