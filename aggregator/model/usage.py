"""What a pod uses of its memory and CPU, at one moment and over a period."""

from dataclasses import dataclass

from heartbeat.kinds import SLOT_TRAITS, SlotTraits
from heartbeat.models import Heartbeat
from heartbeat.readings import Record
from heartbeat.usage import Resources, Strain

NEAR_LIMIT = 0.85
"""The share of its memory limit from which a pod is one large task away from being killed."""
_NO_STRAIN, _NO_RESOURCES = Strain(), Resources()


class PodUsage(Record, frozen=True):
    """What a pod's workers use together. heartbeat/usage.py has the meaning of each figure."""

    memory_bytes: int
    peak_memory_bytes: int
    main_process_bytes: int
    cpu_millicores: int
    starved_millicores: int
    throttled_percent: int
    resources: Resources

    @property
    def share_of_limit(self) -> float:
        """Its peak memory as a share of its limit, or 0 if it has none."""
        return self.peak_memory_bytes / limit if (limit := self.resources.memory_limit_bytes) else 0


def usage_of(beat: Heartbeat) -> PodUsage | None:
    """A pod's usage, if its sidecar knows that of every worker."""
    memory = peak = main = cpu = starved = throttled = 0
    for each in beat.workers:
        if not each.memory_bytes:
            return None
        strain = each.strain or _NO_STRAIN
        memory = memory + each.memory_bytes
        peak = peak + max(each.memory_bytes, strain.peak_memory_bytes)
        cpu = cpu + (each.cpu_millicores or 0)
        starved = starved + strain.starved_millicores
        main = max(main, strain.main_process_bytes)
        throttled = max(throttled, strain.throttled_percent)
    resources = beat.resources or _NO_RESOURCES
    return PodUsage(memory, peak, main, cpu, starved, throttled, resources) if memory else None


@dataclass(frozen=True, slots=True)
class PoolUsage:
    """What a pool's ready pods used over a period. Each size is that of one pod. Stored data."""

    least_bytes: int
    most_bytes: int
    """The most that was seen to last, as opposed to a task's brief peak."""
    peak_bytes: int
    main_process_bytes: int
    most_millicores: int
    pod_seconds: float
    cpu_seconds: float
    starved_seconds: float
    throttled_seconds: float

    def __add__(self, other: "PoolUsage") -> "PoolUsage":
        return PoolUsage(
            min(self.least_bytes, other.least_bytes),
            max(self.most_bytes, other.most_bytes),
            max(self.peak_bytes, other.peak_bytes),
            max(self.main_process_bytes, other.main_process_bytes),
            max(self.most_millicores, other.most_millicores),
            round(self.pod_seconds + other.pod_seconds, 2),
            round(self.cpu_seconds + other.cpu_seconds, 2),
            round(self.starved_seconds + other.starved_seconds, 2),
            round(self.throttled_seconds + other.throttled_seconds, 2),
        )


def usage_over(seconds: float, pods: list[PodUsage]) -> PoolUsage:
    """What some pods use, if they stay as they are for so long. There must be one at least."""
    return PoolUsage(
        min(each.memory_bytes for each in pods),
        max(each.memory_bytes for each in pods),
        max(each.peak_memory_bytes for each in pods),
        max(each.main_process_bytes for each in pods),
        max(each.cpu_millicores for each in pods),
        seconds * len(pods),
        seconds * sum(each.cpu_millicores for each in pods) / 1000,
        seconds * sum(each.starved_millicores for each in pods) / 1000,
        seconds * sum(each.throttled_percent for each in pods) / 100,
    )


@dataclass(frozen=True, slots=True)
class PoolSettings:
    """How a pool's pods are set up. What it did under other settings says little about it. Stored data."""

    slots: int
    queues_digest: int = 0
    """Changes with its queues, whose names could take more room than the rest of a period."""
    execution_pool: str | None = None
    """Celery's --pool. None for Sidekiq, whose slots are threads."""
    workers: int = 1
    prefetch_multiplier: int = 0
    recycles: bool = False
    """Whether it replaces a child after some tasks, or past some size."""
    is_tapped: bool = False
    memory_request_bytes: int | None = None
    memory_limit_bytes: int | None = None
    cpu_request_millicores: int | None = None
    cpu_limit_millicores: int | None = None

    @property
    def slot_traits(self) -> SlotTraits:
        """What its slots are made of."""
        return SLOT_TRAITS.get(self.execution_pool, SlotTraits())
