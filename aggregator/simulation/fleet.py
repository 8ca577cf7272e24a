"""Pods, their slots and their prefetch, event by event."""

import heapq
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter

from aggregator.planner.sharing import QueueOrder
from aggregator.simulation.queues import Arrival, Queues

TASK_OVERHEAD_SECONDS = 0.01
"""What Celery and the broker add to each task, for which its slot is taken."""
POLL_SECONDS = 1.05
"""kombu's wait for a message ends after about this long, and begins again behind the other workers'."""
EXIT_SECONDS = 2.0
"""From the end of a draining pod's last task until the pod has gone."""


@dataclass(frozen=True, slots=True)
class PodShape:
    """What every simulated pod is like."""

    slots: int = 4
    start_seconds: float = 30
    prefetch_multiplier: int = 4
    is_tapped: bool = False
    """Whether it has the tap, which returns its prefetched tasks as a drain begins, and tells durations."""
    order: QueueOrder = ()
    """How it picks among its queues."""

    @property
    def prefetch(self) -> int:
        """The tasks that a pod may hold beside its running ones."""
        return self.slots * self.prefetch_multiplier


@dataclass(eq=False, slots=True)
class _Pod:
    ready_at: float
    turns: list[str]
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
        self.arrivals = arrivals
        self.shape = shape
        self.shared_slots = shared_slots
        self.queues = Queues(sorted({each.queue for each in arrivals}), shape.order)
        self._ready = [_Pod(0, list(self.queues.tasks)) for _ in range(pods)]
        self._starting: deque[_Pod] = deque()
        self._draining = 0
        self._consumers = deque(self._ready)
        """The ready pods with room to prefetch, in the order of their polls."""
        self._ends: list[tuple[float, int, _Pod, float, Arrival]] = []
        self._progress = 0.0
        """The seconds of work that a task running since the start would have done."""
        self._order = count()
        self.now = self.pod_seconds = 0.0
        self.ends_at = 0.0
        """It runs until this time at least."""
        self.arrived = 0
        self.running_by_queue = Counter[str]()
        self.has_started_a_pod = False
        self.waits: list[float] = []
        self.started: list[Arrival] = []
        """The tasks that have started, in the order of `waits`."""
        self.ended: list[tuple[Arrival, float]] = []
        """The tasks that have finished, each with how long it took."""

    @property
    def is_done(self) -> bool:
        """Whether its time is up, and every task has started."""
        return len(self.waits) == len(self.arrivals) and self.now >= self.ends_at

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
        return self.queues.size

    @property
    def finished(self) -> int:
        """How many tasks have finished."""
        return len(self.ended)

    @property
    def reserved(self) -> list[Arrival]:
        """The tasks that ready pods have prefetched, as the aggregator counts them."""
        return [task for pod in self._ready for task in pod.reserved] if self.shape.prefetch else []

    @property
    def running_on_draining(self) -> list[Arrival]:
        """The tasks that run on draining pods."""
        return [task for _, _, pod, _, task in self._ends if pod.draining] if self._draining else []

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
            self._starting.append(_Pod(self.now + self.shape.start_seconds, list(self.queues.tasks)))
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
        arrivals = self.arrivals
        ends = self._ends
        starting = self._starting
        never = float("inf")
        while not self.is_done:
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
                self.queues.put(arrivals[self.arrived])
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
        pods = {*self._ready, *(pod for _, _, pod, *_ in self._ends)}
        return [*self.queues, *(task for pod in pods for task in pod.reserved)]

    def _deliver(self) -> None:
        if self.queues.size:
            self._renew_polls()
        while self.queues.size and self._consumers:
            task = self.queues.take((pod := self._consumers.popleft()).turns)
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
        self.running_by_queue[task.queue] += 1
        self.waits.append(self.now - task.at)
        self.started.append(task)
        ends_at = self._progress + task.seconds + TASK_OVERHEAD_SECONDS
        heapq.heappush(self._ends, (ends_at, next(self._order), pod, self.now, task))

    def _hand_back(self, pod: _Pod) -> None:
        while pod.reserved:
            self.queues.put(pod.reserved.pop(), is_returned=True)

    def _finish(self, pod: _Pod, started_at: float, task: Arrival) -> None:
        had_room = self._has_room(pod)
        pod.running -= 1
        self.running_by_queue[task.queue] -= 1
        self.ended.append((task, self.now - started_at))
        if pod.draining:
            if not pod.running:
                self._draining -= 1
                self._hand_back(pod)
            return
        if pod.reserved:
            self._start(pod, pod.reserved.popleft())
        if not had_room:
            self._poll(pod)
