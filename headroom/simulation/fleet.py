"""Pods, their slots and their prefetch, event by event."""

import heapq
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple


class Arrival(NamedTuple):
    """A task: when it is sent, and how long it runs."""

    at: float
    seconds: float


@dataclass(frozen=True, slots=True)
class PodShape:
    """What every simulated pod is like."""

    slots: int = 4
    start_seconds: float = 30
    prefetch_multiplier: int = 4

    @property
    def prefetch(self) -> int:
        """The tasks that a pod may hold beside its running ones."""
        return self.slots * self.prefetch_multiplier


@dataclass(eq=False, slots=True)
class _Pod:
    ready_at: float
    running: int = 0
    reserved: deque[Arrival] = field(default_factory=deque)
    draining: bool = False


class Fleet:
    """Early ack. Messages go to the consumers in turn, and a draining pod returns its own as it exits.

    With `shared_slots`, tasks depend on something that serves only so many at full speed: beyond that,
    all of them slow down alike.
    """

    def __init__(
        self, arrivals: Sequence[Arrival], shape: PodShape, *, pods: int, shared_slots: float | None = None
    ) -> None:
        self._arrivals = arrivals
        self.shape = shape
        self.shared_slots = shared_slots
        self._queue: deque[Arrival] = deque()
        self._ready = [_Pod(0) for _ in range(pods)]
        self._starting: deque[_Pod] = deque()
        self._draining = 0
        self._consumers = deque(self._ready)
        """The ready pods with room to prefetch, next in turn first."""
        self._ends: list[tuple[float, int, _Pod]] = []
        self._progress = 0.0
        """The seconds of work that a task running since the start would have done."""
        self._order = count()
        self.now = self.pod_seconds = 0.0
        self.arrived = self.finished = 0
        self.has_started_a_pod = False
        self.waits: list[float] = []

    @property
    def ready_pods(self) -> int:
        """The pods that take tasks."""
        return len(self._ready)

    @property
    def starting_pods(self) -> int:
        """The pods that are not ready yet."""
        return len(self._starting)

    @property
    def queued(self) -> int:
        """The tasks in the broker."""
        return len(self._queue)

    @property
    def reserved(self) -> int:
        """The tasks that ready pods have prefetched, as the aggregator counts them."""
        return sum(len(pod.reserved) for pod in self._ready)

    @property
    def running_on_ready(self) -> int:
        """The tasks that run on ready pods."""
        return sum(pod.running for pod in self._ready)

    @property
    def running(self) -> int:
        """The tasks that run on any pod."""
        return len(self._ends)

    def scale_to(self, replicas: int) -> None:
        """Add or remove pods. Unready ones go first, and then the newest, busy or not."""
        while self.ready_pods + self.starting_pods < replicas:
            self._starting.append(_Pod(self.now + self.shape.start_seconds))
        while self.ready_pods + self.starting_pods > replicas:
            if self._starting:
                self._starting.pop()
                continue
            pod = self._ready.pop()
            pod.draining = True
            self._draining += bool(pod.running)
            if pod in self._consumers:
                self._consumers.remove(pod)

    def run_until(self, until: float) -> None:
        """Run until this time, or until the last task has started."""
        arrivals, ends, starting, never = self._arrivals, self._ends, self._starting, float("inf")
        while len(self.waits) < len(arrivals):
            speed = min(1.0, self.shared_slots / len(ends)) if self.shared_slots and ends else 1.0
            next_arrival = arrivals[self.arrived].at if self.arrived < len(arrivals) else never
            next_end = self.now + (ends[0][0] - self._progress) / speed if ends else never
            next_ready = starting[0].ready_at if starting else never
            at = min(until, next_arrival, next_end, next_ready)
            self.pod_seconds += (at - self.now) * (len(self._ready) + len(starting) + self._draining)
            self._progress += (at - self.now) * speed
            self.now = at
            if at == next_end:
                self._finish(heapq.heappop(ends)[2])
            elif at == next_arrival:
                self._queue.append(arrivals[self.arrived])
                self.arrived += 1
            elif at == next_ready:
                self._ready.append(starting.popleft())
                self._consumers.append(self._ready[-1])
                self.has_started_a_pod = True
            else:
                return
            self._deliver()

    def unstarted(self) -> list[Arrival]:
        """The tasks that have arrived and not started."""
        pods = {*self._ready, *(pod for _, _, pod in self._ends)}
        return [*self._queue, *(task for pod in pods for task in pod.reserved)]

    def _deliver(self) -> None:
        while self._queue and self._consumers:
            pod, task = self._consumers.popleft(), self._queue.popleft()
            if pod.running < self.shape.slots:
                self._start(pod, task)
            else:
                pod.reserved.append(task)
            if self._has_room(pod):
                self._consumers.append(pod)

    def _has_room(self, pod: _Pod) -> bool:
        return pod.running < self.shape.slots or len(pod.reserved) < self.shape.prefetch

    def _start(self, pod: _Pod, task: Arrival) -> None:
        pod.running += 1
        self.waits.append(self.now - task.at)
        heapq.heappush(self._ends, (self._progress + task.seconds, next(self._order), pod))

    def _finish(self, pod: _Pod) -> None:
        had_room = self._has_room(pod)
        pod.running -= 1
        self.finished += 1
        if pod.draining:
            if not pod.running:
                self._draining -= 1
                self._queue.extendleft(reversed(pod.reserved))
            return
        if pod.reserved:
            self._start(pod, pod.reserved.popleft())
        if not had_room:
            self._consumers.append(pod)
