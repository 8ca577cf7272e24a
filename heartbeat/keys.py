"""The name of every key that Headroom keeps in Redis."""

KEY_TTL_SECONDS = 600
"""The heartbeats and findings go by themselves, this long after the last sidecar or aggregator."""


class Keys:
    """The keys under one prefix. Some are prefixes themselves, to which a name is added."""

    def __init__(self, prefix: str) -> None:
        self.heartbeats = f"{prefix}:heartbeats"
        self.seen = f"{prefix}:seen"
        self.unchanged = f"{prefix}:unchanged"
        self.findings = f"{prefix}:findings"
        self.findings_fresh = f"{prefix}:findings-fresh"
        self.lease = f"{prefix}:lease"
        self.answers = f"{prefix}:answers"
        self.triggers = f"{prefix}:triggers"
        self.pools = f"{prefix}:pools"
        self.served = f"{prefix}:served"
        self.broker_ids = f"{prefix}:broker-ids"
        self.plans = f"{prefix}:plans"
        self.planners = f"{prefix}:planners"
        self.replies = f"{prefix}:replies"
        self.manifests = f"{prefix}:manifests"
        self.running_manifests = f"{prefix}:running-manifests"
        self.recorded_at = f"{prefix}:recorded-at"
        self.silences = f"{prefix}:silences"
        self.gone = f"{prefix}:gone"
        self.sighted = f"{prefix}:sighted"
        self.incidents = f"{prefix}:incidents"
        self.revoked = f"{prefix}:revoked"
        self.in_flight = f"{prefix}:in-flight"
        self.in_flight_messages = f"{prefix}:in-flight-messages"
        self.deaths = f"{prefix}:deaths"
        self.killers = f"{prefix}:killers"
        self.just_parked = f"{prefix}:just-parked"
        self.parked = f"{prefix}:parked"
        self.parked_messages = f"{prefix}:parked-messages"
        self.parked_bytes = f"{prefix}:parked-bytes"
        self.parked_once = f"{prefix}:parked-once"
        self.to_requeue = f"{prefix}:to-requeue"
        self.requeued = f"{prefix}:requeued"
        self.orders = f"{prefix}:orders"
        self.order_reports = f"{prefix}:order-reports"
        self.first_seen = f"{prefix}:first-seen"
        self.durations = f"{prefix}:durations"
        self.completions = f"{prefix}:completions"
        self.ranker = f"{prefix}:ranker"
        self.reordered = f"{prefix}:reordered"
        self.timelines = f"{prefix}:timeline"
        self.recent_waits = f"{prefix}:recent-waits"
        self.open_history = f"{prefix}:open-history"
        self.history = f"{prefix}:history"
        self.advice = f"{prefix}:advice"
        self.unorderable = f"{prefix}:unorderable"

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
