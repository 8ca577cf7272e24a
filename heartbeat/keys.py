"""The name of every key that Headroom keeps in Redis."""

KEY_TTL_SECONDS = 600
"""The heartbeats and findings go by themselves, this long after the last sidecar or aggregator."""


class Keys:
    """The keys under one prefix. Some are prefixes themselves, to which a name is added."""

    def __init__(self, prefix: str) -> None:
        self.heartbeats = f"{prefix}:heartbeats"
        """Each pod's latest heartbeat; `seen` has its time, and `unchanged` when it was last said to hold."""
        self.seen = f"{prefix}:seen"
        self.unchanged = f"{prefix}:unchanged"
        self.findings = f"{prefix}:findings"
        """What each sidecar is told. `findings_fresh` exists while an aggregator keeps that up to date."""
        self.findings_fresh = f"{prefix}:findings-fresh"
        self.lease = f"{prefix}:lease"
        """Which aggregator replica does the jobs that write."""
        self.answers = f"{prefix}:answers"
        """By node name: a worker's answer to remote control."""
        self.triggers = f"{prefix}:triggers"
        """The triggers that KEDA has asked about lately."""
        self.pools = f"{prefix}:pools"
        """Each pool's queues, size, start time and drains."""
        self.served = f"{prefix}:served"
        """The queues that workers have been seen on, which a trigger's patterns match."""
        self.broker_ids = f"{prefix}:broker-ids"
        """The run ids that the broker has had."""
        self.plans = f"{prefix}:plans"
        """Each trigger's plan; `planners` has the memory behind it."""
        self.planners = f"{prefix}:planners"
        self.replies = f"{prefix}:replies"
        """On the broker: workers' replies to remote control."""
        self.manifests = f"{prefix}:manifests"
        """With the next two and the in-flight keys: the record of each tapped worker's tasks."""
        self.running_manifests = f"{prefix}:running-manifests"
        self.recorded_at = f"{prefix}:recorded-at"
        self.silences = f"{prefix}:silences"
        """Silent workers with tasks on record; `gone` has who said that their pods are gone."""
        self.gone = f"{prefix}:gone"
        self.sighted = f"{prefix}:sighted"
        """By cluster and UID: that a pod was seen here, without which it is never taken for gone."""
        self.incidents = f"{prefix}:incidents"
        """Lost and repeated tasks."""
        self.revoked = f"{prefix}:revoked"
        self.in_flight = f"{prefix}:in-flight"
        self.in_flight_messages = f"{prefix}:in-flight-messages"
        self.deaths = f"{prefix}:deaths"
        """By task: the processes that died running it. `killers` has the tasks to park for that."""
        self.killers = f"{prefix}:killers"
        self.just_parked = f"{prefix}:just-parked"
        self.parked = f"{prefix}:parked"
        self.parked_messages = f"{prefix}:parked-messages"
        self.parked_bytes = f"{prefix}:parked-bytes"
        self.parked_once = f"{prefix}:parked-once"
        """By ticket: makes parking safe to repeat, as `requeued` does requeuing, on the broker."""
        self.to_requeue = f"{prefix}:to-requeue"
        self.requeued = f"{prefix}:requeued"
        self.orders = f"{prefix}:orders"
        """The modes that `headroom order` has set."""
        self.order_reports = f"{prefix}:order-reports"
        self.first_seen = f"{prefix}:first-seen"
        """By ordered queue: its tasks' ages, for the next lease holder."""
        self.durations = f"{prefix}:durations"
        """Recent durations by task name; `completions` is the ranker's history, and `ranker` its model."""
        self.completions = f"{prefix}:completions"
        self.ranker = f"{prefix}:ranker"
        self.reordered = f"{prefix}:reordered"
        """On the broker, by list: how far back messages have moved, for the replicas that count them."""
        self.timelines = f"{prefix}:timeline"
        """By queue: the dashboard's charts of the last hour."""
        self.recent_waits = f"{prefix}:recent-waits"
        self.open_history = f"{prefix}:open-history"
        self.history = f"{prefix}:history"
        """By tier and series: closed periods. `open_history` has the present one."""
        self.advice = f"{prefix}:advice"
        """Each pool's last advice, and the load that it was for."""
        self.unorderable = f"{prefix}:unorderable"
        """That the broker's queues cannot be reordered, for `headroom order`."""

    def types(self) -> dict[str, str]:
        """The Redis type of each key that has a fixed name."""
        fleet = self.heartbeats, self.findings, self.triggers, self.pools, self.plans, self.planners
        tasks = self.manifests, self.parked, self.parked_messages, self.orders, self.order_reports
        account = (
            self.running_manifests,
            self.silences,
            self.gone,
            self.incidents,
            self.served,
            self.broker_ids,
            self.advice,
        )
        return {
            **dict.fromkeys(account, "hash"),
            **dict.fromkeys(
                (*fleet, *tasks, self.unchanged, self.durations, self.recent_waits, self.open_history), "hash"
            ),
            **dict.fromkeys((self.lease, self.parked_bytes, self.ranker, self.unorderable), "string"),
            **dict.fromkeys((self.replies, self.completions), "list"),
            **dict.fromkeys((self.seen, self.recorded_at, self.revoked, self.killers), "zset"),
            self.to_requeue: "set",
        }
