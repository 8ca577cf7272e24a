"""Which queues each trigger scales on, and which triggers and pools each queue has."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType

from aggregator.model.errors import UnknowableError
from aggregator.model.fleet import Fleet
from aggregator.model.grouping import grouped
from aggregator.model.pod import Pool
from aggregator.model.trigger import WATCH, Registration, Trigger, deciding
from aggregator.model.worker import Setup


@dataclass(frozen=True)
class Coverage:
    """The links between one snapshot's triggers, pools and queues, each worked out on first use."""

    fleet: Fleet
    pools: Mapping[str, Pool]
    registrations: Sequence[Registration]
    patterns: Mapping[str, frozenset[str]]
    sampled: Collection[str]
    _queues: dict[str, frozenset[str]] = field(default_factory=dict, init=False, repr=False)
    """By trigger id."""

    def queues_of(self, trigger: Trigger) -> frozenset[str]:
        """A trigger's queues: those that it names, or else its pool's. Raises UnknowableError.

        A queue that only other pools consume is left out, unless the trigger would then have none.
        """
        if not (queues := self._known_queues_of(trigger)):
            raise UnknowableError(
                f"no pod of the pool {trigger.pool!r} has been seen ready, so its queues are unknown: "
                "start one, or name them in `queue`"
            )
        return queues

    def left_to_others(self, trigger: Trigger) -> frozenset[str]:
        """The queues of a trigger with a wait target that other pools consume, and its own pool does not.

        A pool at zero may have been given a queue since its last pod ran, so any named in full is kept.
        """
        pool = self.pools.get(trigger.pool or "")
        if not (trigger.goal and pool and (others := self.expand(trigger.queue).difference(pool.queues))):
            return frozenset()
        setups = [each for shape, _ in self.fleet.shapes_of([trigger.pool or ""]) for each in shape.setups]
        if ready := [each for each in setups if each.is_ready]:
            left = _not_consumed(others, ready)
        else:
            left = others.difference(trigger.queue) if pool.queues else frozenset()
        return frozenset(filter(self.has_a_pool, left.difference(*(each.queues for each in setups))))

    def unserved(self, queues: frozenset[str], setups: Sequence[Setup]) -> frozenset[str]:
        """Those of some queues that these workers are seen not to consume, and no other pool will."""
        return frozenset(each for each in _not_consumed(queues, setups) if not self.has_a_pool(each))

    def expand(self, names: Iterable[str]) -> frozenset[str]:
        """These queues, with each pattern replaced by the queues that it matches."""
        if not self.patterns:
            return frozenset(names)
        return frozenset(queue for name in names for queue in self.patterns.get(name, (name,)))

    def triggers_on(self, queue: str) -> Sequence[Trigger]:
        """The triggers that decide a queue's size."""
        return self._triggers_by_queue.get(queue, ())

    def target_wait(self, queue: str) -> float | None:
        """The shortest wait target that a queue's triggers give it."""
        return min(filter(None, (each.target_of(queue) for each in self.triggers_on(queue))), default=None)

    def pools_serving(self, queues: Collection[str]) -> set[str]:
        """The pools that are known to consume any of these queues."""
        return {pool for queue in queues for pool in self._pools_by_queue.get(queue, ())}

    def pools_of(self, trigger: Trigger) -> set[str]:
        """The pool that a trigger names, or else those that serve its queues."""
        return {trigger.pool} if trigger.pool else self.pools_serving(self.expand(trigger.queue))

    def is_scaled(self, pool: str) -> bool:
        """Whether a pool has a trigger."""
        return pool in self._scaled_pools

    def is_in_use(self, pool: str) -> bool:
        """Whether a pool has a pod or a trigger. One with neither may have been deleted."""
        return bool(self.fleet.shapes_of([pool])) or self.is_scaled(pool)

    def has_a_pool(self, queue: str) -> bool:
        """Whether a pool that is in use consumes a queue."""
        return any(map(self.is_in_use, self.pools_serving([queue])))

    def registration_of(self, trigger: Trigger) -> Registration | None:
        """Who has last asked about a trigger, and when."""
        return self._registrations_by_trigger.get(trigger.id)

    @cached_property
    def current_registrations(self) -> Sequence[Registration]:
        """The registrations, without those of triggers that have since been edited.

        A trigger counts as edited if its ScaledObject has a newer one with the same mode and pool, on any of
        the same queues, and KEDA has not asked about the older one since.
        """

        def subjects(asked: Registration) -> list[object]:
            about = asked.scaled_object, asked.trigger.mode, asked.trigger.pool
            return [(about, queue) for queue in self._known_queues_of(asked.trigger) or [""]]

        by_time = sorted(self.registrations, key=lambda each: each.first_asked_at)
        edited_at = {subject: each.first_asked_at for each in by_time for subject in subjects(each)}
        return tuple(
            each
            for each in self.registrations
            if each.scaled_object == WATCH or each.asked_at >= max(map(edited_at.__getitem__, subjects(each)))
        )

    def _known_queues_of(self, trigger: Trigger) -> frozenset[str]:
        if trigger.id not in self._queues:
            named = self.expand(trigger.queue or self._implied_queues(trigger))
            self._queues[trigger.id] = named - self.left_to_others(trigger) or named
        return self._queues[trigger.id]

    def _implied_queues(self, trigger: Trigger) -> list[str]:
        """A pool's queues, and any other with a target and no consumer, which it may have been given."""
        targeted = (name for name, _ in trigger.queue_targets if name in self.sampled)
        own = self.pools.get(trigger.pool or "", Pool()).queues
        return [*own, *(name for name in targeted if own and not self._is_anothers(name, trigger.pool))]

    def _is_anothers(self, queue: str, pool: str | None) -> bool:
        """Whether a queue is consumed outside a pool, or will be."""
        is_consumed = any(each.setup.pool != pool for each in self.fleet.groups_of([queue]))
        return is_consumed or any(map(self.is_in_use, self.pools_serving([queue]) - {pool}))

    @cached_property
    def _scaled_pools(self) -> frozenset[str]:
        return frozenset(pool for each in self.registrations for pool in self.pools_of(each.trigger))

    @cached_property
    def _registrations_by_trigger(self) -> Mapping[str, Registration]:
        by_time = sorted(self.registrations, key=lambda each: each.asked_at)
        return MappingProxyType({each.trigger.id: each for each in by_time})

    @cached_property
    def _pools_by_queue(self) -> Mapping[str, Sequence[str]]:
        return grouped((queue, name) for name, pool in self.pools.items() for queue in pool.queues)

    @cached_property
    def _triggers_by_queue(self) -> Mapping[str, Sequence[Trigger]]:
        registered = grouped(
            (queue, each)
            for each in self.current_registrations
            for queue in self._known_queues_of(each.trigger)
        )
        return grouped(
            (queue, each.trigger) for queue, found in registered.items() for each in deciding(found)
        )


def _not_consumed(queues: frozenset[str], setups: Sequence[Setup]) -> frozenset[str]:
    """Those of some queues that these workers are seen not to consume."""
    if not any(each.is_ready for each in setups) or not all(each.reading.queues.observed for each in setups):
        return frozenset()
    return queues.difference(*(each.queues for each in setups))
