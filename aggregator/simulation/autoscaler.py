"""What KEDA and the HPA do with a metric. The demo and the simulator both scale through this."""

import math
from collections import deque
from dataclasses import dataclass

SCALE_DOWN_SECONDS = 30
"""The stabilization window that `inject` writes: two syncs, in which deletion costs catch up."""


@dataclass(frozen=True, slots=True)
class Behaviour:
    """The settings of a ScaledObject and its HPA. The defaults are those of KEDA and Kubernetes."""

    sync_seconds: float = 15
    tolerance: float = 0.1
    stabilization_seconds: float = 300
    cooldown_seconds: float = 300
    min_replicas: int = 0
    max_replicas: int = 100
    scale_up_pods: int = 0
    """The pods that a scale-up policy allows at one sync, if that is more than the default doubling."""


@dataclass(frozen=True, slots=True)
class Metric:
    """A metric's value and target, as the HPA gets them."""

    value: float
    target: float
    per_pod: bool
    """True for AverageValue, False for Value."""


class Autoscaler:
    """The number of replicas, as KEDA and the HPA set it."""

    def __init__(self, behaviour: Behaviour, *, replicas: int) -> None:
        self._behaviour = behaviour
        self._proposals: deque[tuple[float, int]] = deque()
        self._active_at = 0.0
        self.replicas = replicas

    def note_activity(self, active: bool, now: float) -> None:
        """Do KEDA's part: wake the workload, or take it to zero without asking the HPA."""
        if active:
            self._active_at = now
            self.replicas = max(self.replicas, 1)
        elif not self._behaviour.min_replicas and now - self._active_at >= self._behaviour.cooldown_seconds:
            self.replicas = 0
            self._proposals.clear()

    def sync(self, metric: Metric, *, ready_pods: int, now: float) -> None:
        """Do one sync of the HPA."""
        if not self.replicas:
            return
        behaviour, pods = self._behaviour, self.replicas if metric.per_pod else ready_pods
        ratio = metric.value / metric.target / (self.replicas if metric.per_pod else 1)
        within_tolerance = abs(ratio - 1) <= behaviour.tolerance + 1e-9
        if not self._proposals:
            self._proposals.append((now, self.replicas))
        self._proposals.append((now, self.replicas if within_tolerance else math.ceil(ratio * pods - 1e-9)))
        while self._proposals[0][0] < now - behaviour.stabilization_seconds:
            self._proposals.popleft()
        wanted = max(proposal for _, proposal in self._proposals)
        most = min(behaviour.max_replicas, max(2 * self.replicas, 4, self.replicas + behaviour.scale_up_pods))
        self.replicas = max(min(wanted, most), behaviour.min_replicas, 1)
