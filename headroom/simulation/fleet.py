"""Pods, their slots and their prefetch, event by event."""

import heapq
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter
from typing import NamedTuple

TASK_OVERHEAD_SECONDS = 0.01
"""What Celery and the broker add to each task, for which its slot is taken."""
POLL_SECONDS = 1.05
"""kombu's wait for a message ends after about this long, and begins again behind the other workers'."""
EXIT_SECONDS = 2.0
"""From the end of a draining pod's last task until the pod has gone."""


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
    is_tapped: bool = False
    """Whether it has the tap, which returns its prefetched tasks as a drain begins, and tells durations."""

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
    polled_at: float = 0


class Fleet:
    """Early ack. A message goes to the longest-waiting poll, and an untapped pod returns its own as it exits.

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
        """The ready pods with room to prefetch, in the order of their polls."""
        self._ends: list[tuple[float, int, _Pod, float]] = []
        self._progress = 0.0
        """The seconds of work that a task running since the start would have done."""
        self._order = count()
        self.now = self.pod_seconds = 0.0
        self.arrived = 0
        self.has_started_a_pod = False
        self.waits: list[float] = []
        self.started: list[Arrival] = []
        """The tasks that have started, in the order of `waits`."""
        self.durations: list[float] = []
        """The durations of the tasks that have finished."""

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
    def finished(self) -> int:
        """How many tasks have finished."""
        return len(self.durations)

    @property
    def oldest_seconds(self) -> float:
        """How long the longest-waiting task has waited."""
        firsts = [each[0].at for each in (self._queue, *(pod.reserved for pod in self._ready)) if each]
        return self.now - min(firsts, default=self.now)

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
            self.pod_seconds += EXIT_SECONDS
            if self.shape.is_tapped:
                self._hand_back(pod)
            if pod in self._consumers:
                self._consumers.remove(pod)
        self._deliver()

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
                self._finish(*heapq.heappop(ends)[2:])
            elif at == next_arrival:
                self._queue.append(arrivals[self.arrived])
                self.arrived += 1
            elif at == next_ready:
                self._ready.append(starting.popleft())
                self._poll(self._ready[-1])
                self.has_started_a_pod = True
            else:
                return
            self._deliver()

    def unstarted(self) -> list[Arrival]:
        """The tasks that have arrived and not started."""
        pods = {*self._ready, *(pod for _, _, pod, _ in self._ends)}
        return [*self._queue, *(task for pod in pods for task in pod.reserved)]

    def _deliver(self) -> None:
        if self._queue:
            self._renew_polls()
        while self._queue and self._consumers:
            pod, task = self._consumers.popleft(), self._queue.popleft()
            if pod.running < self.shape.slots:
                self._start(pod, task)
            else:
                pod.reserved.append(task)
            if self._has_room(pod):
                self._poll(pod)

    def _poll(self, pod: _Pod) -> None:
        pod.polled_at = self.now
        self._consumers.append(pod)

    def _renew_polls(self) -> None:
        """Put the polls that have timed out where they began again. So a slow queue's turns are uneven."""
        if self._consumers and self.now - self._consumers[0].polled_at >= POLL_SECONDS:
            for pod in self._consumers:
                pod.polled_at = self.now - (self.now - pod.polled_at) % POLL_SECONDS
            self._consumers = deque(sorted(self._consumers, key=attrgetter("polled_at")))

    def _has_room(self, pod: _Pod) -> bool:
        return pod.running < self.shape.slots or len(pod.reserved) < self.shape.prefetch

    def _start(self, pod: _Pod, task: Arrival) -> None:
        pod.running += 1
        self.waits.append(self.now - task.at)
        self.started.append(task)
        ends_at = self._progress + task.seconds + TASK_OVERHEAD_SECONDS
        heapq.heappush(self._ends, (ends_at, next(self._order), pod, self.now))

    def _hand_back(self, pod: _Pod) -> None:
        self._queue.extendleft(reversed(pod.reserved))
        pod.reserved.clear()

    def _finish(self, pod: _Pod, started_at: float) -> None:
        had_room = self._has_room(pod)
        pod.running -= 1
        self.durations.append(self.now - started_at)
        if pod.draining:
            if not pod.running:
                self._draining -= 1
                self._hand_back(pod)
            return
        if pod.reserved:
            self._start(pod, pod.reserved.popleft())
        if not had_room:
            self._poll(pod)
