"""The workers and pods at one moment, in groups that are alike, so that no answer has to walk the fleet."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from aggregator.model.grouping import grouped
from aggregator.model.pod import Pod, Shape
from aggregator.model.worker import Group, NodePid, OwnHeartbeat, Worker
from heartbeat.models import Outcome, State

_MISLEADING_SHARE = 0.2
"""With this share of the slots unaccounted for, the load would read a quarter too high."""


class Departed(NamedTuple):
    """A worker with no sidecar that is heard no more."""

    heard: OwnHeartbeat
    at_stake: Outcome
    """What became of its tasks, if it was killed."""


class Vanished(NamedTuple):
    """A worker that has gone without a goodbye, and until when its queues' load is doubted."""

    queues: frozenset[str]
    slots: int
    until: float


def would_mislead(*, missing: float, slots: int) -> bool:
    """Whether so many slots are missing that the load on the rest would be wrong."""
    return missing > 0 and missing >= _MISLEADING_SHARE * (missing + slots)


@dataclass(frozen=True)
class Fleet:
    """The fleet's totals, and each pod for those who ask."""

    groups: Sequence[Group] = ()
    shapes: Mapping[Shape, Sequence[str]] = field(default_factory=dict)
    """The ids of the pods that have each shape."""
    pods: Mapping[str, Pod] = field(default_factory=dict)
    heard: Mapping[NodePid, OwnHeartbeat] = field(default_factory=dict)
    departed: Mapping[NodePid, Departed] = field(default_factory=dict)
    shared_names: frozenset[str] = frozenset()
    """The node names that several workers have."""

    def groups_of(self, queues: Collection[str]) -> Sequence[Group]:
        """The groups that consume any of these queues, each once."""
        if len(queues) == 1:
            return self._groups_by_queue.get(min(queues), ())
        found = {id(each): each for queue in sorted(queues) for each in self._groups_by_queue.get(queue, ())}
        return tuple(found.values())

    def shapes_of(self, pools: Iterable[str]) -> list[tuple[Shape, int]]:
        """The shapes of these pools' present pods, each with how many pods have it."""
        return [each for pool in pools for each in self._shapes_by_pool.get(pool, ())]

    def shapes_serving(self, queues: Iterable[str]) -> dict[Shape, int]:
        """The shapes of the pods that have a worker on any of these queues, each with how many have it."""
        return {shape: count for queue in queues for shape, count in self._shapes_by_queue.get(queue, ())}

    def pod_states(self, pools: Iterable[str]) -> Counter[State]:
        """How many of these pools' present pods are in each state."""
        states = Counter[State]()
        for shape, count in self.shapes_of(pools):
            states[shape.state] += count
        return states

    def pods_where(self, condition: Callable[[Shape], object]) -> list[Pod]:
        """Our pods that have sidecars, and shapes that meet a condition."""
        chosen = (ids for shape, ids in self.shapes.items() if condition(shape) and shape.is_ours)
        return [self.pods[pod_id] for ids in chosen for pod_id in ids]

    def pods_of(self, pool: str) -> list[Pod]:
        """A pool's present pods."""
        return [self.pods[pod_id] for shape, _ in self.shapes_of([pool]) for pod_id in self.shapes[shape]]

    def share_of_memory_limit(self, pool: str) -> float | None:
        """How much of its memory limit a pool's fullest pod has lately used, if any has a limit."""
        return (
            max((each.usage.share_of_limit for each in self.pods_of(pool) if each.usage), default=0) or None
        )

    @property
    def has_sidecars(self) -> bool:
        """Whether any sidecar has been heard lately."""
        return any(shape.is_ours for shape in self.shapes)

    @property
    def workers(self) -> Iterator[Worker]:
        """Every worker."""
        return chain.from_iterable(group.workers for group in self.groups)

    @cached_property
    def bare_hosts(self) -> frozenset[str]:
        """The host names of the workers that have no sidecar."""
        return frozenset(each.name.rpartition("@")[2] for each in self.workers if not each.setup.has_sidecar)

    @cached_property
    def started_at(self) -> Mapping[str, float]:
        """By node name: when a worker was last heard to come online."""
        return dict(sorted((each.node, each.started_at) for each in self.heard.values() if each.started_at))

    @cached_property
    def last_heard(self) -> Mapping[tuple[str | None, int], float]:
        """By pod id and pid: when each worker was last heard by itself."""
        heard = chain((each.heard for each in self.departed.values()), self.heard.values())
        return {(each.pod_id, each.pid): each.heard_at for each in heard}

    @cached_property
    def _groups_by_queue(self) -> Mapping[str, Sequence[Group]]:
        return grouped((queue, group) for group in self.groups for queue in group.setup.queues)

    @cached_property
    def _shapes_by_pool(self) -> Mapping[str | None, Sequence[tuple[Shape, int]]]:
        return grouped(
            (shape.pool, (shape, len(ids))) for shape, ids in self.shapes.items() if shape.is_present
        )

    @cached_property
    def _shapes_by_queue(self) -> Mapping[str, Sequence[tuple[Shape, int]]]:
        return grouped(
            (queue, (shape, len(ids)))
            for shape, ids in self.shapes.items()
            for setup in shape.setups
            for queue in setup.queues
        )
