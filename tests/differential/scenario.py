"""Draws a scenario from a seed: a worker, its broker and queues, its tasks, and what goes wrong."""

from dataclasses import dataclass, field
from random import Random

CELERIES = ("5.3", "5.4", "5.5", "5.6", "5.7")
POOLS = {"prefork": 4, "threads": 2, "gevent": 2, "eventlet": 1, "solo": 1}
ROUTINGS = {
    "direct": "one queue",
    "several": "two queues in turn",
    "strict": "two queues by strict priority, the first one flooded",
    "priorities": "one queue, flooded with tasks of a higher priority",
    "topic": "a topic exchange that copies each task to two queues",
    "fanout": "a fanout exchange that copies each task to two queues",
    "broadcast": "one queue, and a broadcast",
    "limited": "one queue that may drop tasks",
}
LIMITS = (
    {"x-message-ttl": 2000},
    {"x-max-length": 2},
    {"x-max-length": 2, "x-dead-letter-exchange": "b", "x-dead-letter-routing-key": "b"},
)
FAULTS = {
    "none": "nothing goes wrong",
    "drop": "the worker's connections are dropped",
    "idle": "the broker closes connections that are idle for a few seconds",
    "restart": "the broker is away for 2 s",
    "full": "Redis is out of memory as the slots come free",
    "read-only": "Redis refuses every write as the slots come free",
    "delete": "the queue a is deleted",
    "kill": "a busy child is killed",
    "drain": "the pod is drained, and another takes over",
    "drain and drop": "the pod is drained, its connections are dropped, and another takes over",
}
SQS_SEEDS_FROM = 1000
OPTIONS = ("eta", "expires", "rate limit", "retry", "canvas", "quick")


@dataclass
class Job:
    """One task to send."""

    id: str
    task: str = "work"
    seconds: float = 0.1
    options: dict = field(default_factory=dict)
    copies: int = 1

    def __str__(self):
        return f"{self.id}: {self.task}({self.seconds}) {self.options}"


@dataclass
class Scenario:
    seed: int
    celery: str
    broker: str
    """redis, classic, quorum or sqs."""
    pool: str
    slots: int
    config: dict
    prefetch: str
    routing: str
    arguments: dict
    fault: str
    blocked: int
    """How many slots are filled with tasks that last until after the fault."""
    seconds_to_fault: float
    has_neighbour: bool
    scheduled: list = field(default_factory=list)
    """Sent first, so that the worker holds them when they fall due."""
    backlog: list = field(default_factory=list)
    flood: list = field(default_factory=list)
    later: list = field(default_factory=list)

    @property
    def queues(self):
        """Those that the first worker consumes. A neighbour has the second copy of each task to itself."""
        has_copies = self.routing in ("topic", "fanout")
        if self.routing in ("several", "strict") or (has_copies and not self.has_neighbour):
            return "a,b"
        return "a,everyone" if self.routing == "broadcast" else "a"

    @property
    def jobs(self):
        return self.scheduled + self.backlog + self.flood + self.later

    def __str__(self):
        lines = [
            f"Seed {self.seed}: make test-differential SEEDS={self.seed}",
            f"Celery {self.celery}, -P {self.pool} -c {self.slots} -Q {self.queues}",
            f"--prefetch {self.prefetch}; settings {self.config}",
            f"Broker: {self.broker}; {ROUTINGS[self.routing]}; arguments {self.arguments}",
            *(f"  first {each}" for each in self.scheduled),
            f"Long tasks fill {self.blocked} of the slots.",
            *(f"  then {each}" for each in self.backlog if not each.id.startswith("quick")),
            *["  ahead of those, 40 tasks that take no time"]
            * any("quick" in each.id for each in self.backlog),
            *[f"  then a flood of {len(self.flood)}"] * bool(self.flood),
            *["A second worker starts."] * self.has_neighbour,
            f"After {self.seconds_to_fault} s, {FAULTS[self.fault]}. Then the long tasks end.",
            *(f"  last {each}" for each in self.later),
        ]
        return "\n".join(lines)


def draw(seed):
    random = Random(seed)
    celery = CELERIES[seed % len(CELERIES)]
    # Celery supports quorum queues from 5.5.
    broker = random.choice(["redis", "redis", "classic", "quorum" if celery >= "5.5" else "classic"])
    broker = "sqs" if seed >= SQS_SEEDS_FROM else broker
    [pool] = random.choices(list(POOLS), POOLS.values())
    slots = 1 if pool == "solo" else random.choice([1, 2, 3])
    routing = random.choice([each for each in ROUTINGS if _has_routing(broker, each)])
    fault = random.choice([each for each in FAULTS if _has_fault(broker, pool, each)])
    is_limited = routing == "limited"
    scenario = Scenario(
        *(seed, celery, broker, pool, slots),
        config=_settings(random, broker, routing, fault),
        prefetch=random.choice(["fit"] * 5 + ["keep"]),
        routing=routing,
        arguments=_arguments(random, broker, routing),
        fault=fault,
        blocked=slots if is_limited or random.random() < 0.8 else max(1, slots - 1),
        seconds_to_fault=6 if is_limited else random.choice([0.5, 6, 6]),
        has_neighbour=not is_limited and random.random() < 0.3,
    )
    _add_jobs(scenario, random)
    return scenario


def _has_routing(broker, routing):
    missing = {
        "redis": ("fanout", "limited"),
        "classic": ("strict",),
        # On other exchanges Celery sends a quorum queue's ETA tasks through queues of its own.
        "quorum": ("strict", "priorities", "topic", "fanout", "broadcast"),
        "sqs": ROUTINGS.keys() - {"direct", "several"},
    }
    return routing not in missing[broker]


def _has_fault(broker, pool, fault):
    if broker == "sqs" and fault in ("idle", "delete"):
        return False
    return (fault != "kill" or pool == "prefork") and (
        fault not in ("full", "read-only") or broker == "redis"
    )


def _settings(random, broker, routing, fault):
    config = random.choice([{}, {}, {"task_acks_late": True}, {"task_acks_late": True}]).copy()
    if config and random.random() < 0.4:
        config["task_reject_on_worker_lost"] = True
    if config and random.random() < 0.2:
        config["worker_cancel_long_running_tasks_on_connection_loss"] = True
    if routing != "limited" and random.random() < 0.25:
        config["worker_prefetch_multiplier"] = 1
    if routing == "strict":
        config["broker_transport_options"] = {"queue_order_strategy": "priority"}
    if fault == "idle" and broker != "redis":
        # With more frequent ones, a green worker's event loop never turns, tapped or not.
        config["broker_heartbeat"] = 5
    return config


def _arguments(random, broker, routing):
    if broker == "sqs":
        return random.choice([{}, {"maxReceiveCount": 1}, {"maxReceiveCount": 3}])
    arguments = {"x-queue-type": "quorum"} if broker == "quorum" else {}
    if routing == "priorities" and broker == "classic":
        arguments["x-max-priority"] = 9
    return arguments | (random.choice(LIMITS) if routing == "limited" else {})


def _add_jobs(scenario, random):
    routing = scenario.routing
    options = set(random.sample(OPTIONS, random.randint(1, 3))) | (
        {"eta"} if random.random() < 0.6 else set()
    )
    # Whether a task's own publishing meets a refusal or a full queue is down to chance, on either worker.
    if scenario.fault in ("full", "read-only") or routing in ("limited", "topic", "fanout"):
        options -= {"retry", "canvas"}
    urgent, idle = (0, 9) if scenario.broker == "redis" else (9, 0)

    def job(name, task="work", seconds=0.1, **more):
        if routing in ("topic", "fanout"):
            return Job(name, task, seconds, {"exchange": "copies", "routing_key": "job.x", **more}, copies=2)
        queue = random.choice("ab") if routing == "several" else "b" if routing == "strict" else "a"
        priority = {"priority": idle} if routing == "priorities" else {}
        return Job(name, task, seconds, {"queue": queue, **priority, **more})

    if "eta" in options or routing in ("strict", "priorities", "limited"):
        task = "limited" if "rate limit" in options else "work"
        scenario.scheduled = [job(f"eta-{n}", task, countdown=3 + n / 4) for n in range(random.randint(1, 3))]
    backlog = [job(f"work-{n}", seconds=random.choice([0, 0.1, 0.4])) for n in range(random.randint(1, 6))]
    if routing == "limited":  # No more than a plain worker prefetches, so that none is dropped by chance.
        scenario.backlog = backlog[: scenario.broker == "classic"]
        return
    if "expires" in options:
        backlog.append(job("expires-late", expires=600))
        if scenario.blocked == scenario.slots and not scenario.has_neighbour:
            backlog.append(job("expires-soon", expires=0.4))
    backlog += [job(f"limited-{n}", "limited") for n in range(4 * ("rate limit" in options))]
    backlog += [job("retry", "twice", kwargs={"countdown": 1})] * ("retry" in options)
    backlog += [job("canvas", "canvas")] * ("canvas" in options)
    backlog += [Job("broadcast", options={"queue": "everyone"})] * (routing == "broadcast")
    scenario.backlog = random.sample(backlog, len(backlog))
    if "quick" in options:
        scenario.backlog[:0] = [job(f"quick-{n}", seconds=0) for n in range(40)]
    if routing in ("strict", "priorities"):
        flooding = {"queue": "a", "priority": urgent}
        scenario.flood = [Job(f"flood-{n}", seconds=0.03, options=flooding) for n in range(60)]
    scenario.later = [job(f"later-{n}") for n in range(3)]
