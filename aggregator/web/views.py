"""A snapshot as the API shows it. Null means unknown."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from aggregator.model.account import Incident
from aggregator.model.ordering import UNORDERED
from aggregator.model.pod import Pool, SeenPod
from aggregator.model.queue import NEVER_SEEN, Throughput
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Registration
from aggregator.model.worker import Worker
from aggregator.planner.planner import Plan
from aggregator.queues import blocking
from aggregator.scaling import modes
from aggregator.scaling.sizing import queue_size
from heartbeat.encoding import in_full
from heartbeat.errors import HeadroomError
from heartbeat.models import Outcome, State
from heartbeat.readings import hints, total

Json = dict[str, Any]
MAX_INCIDENTS_LISTED = 1000
"""How many of the newest incidents /api/queues lists. Its `lost` counts them all."""


def queues_view(snapshot: Snapshot) -> Json:
    """The answer of /api/queues."""
    account = snapshot.account
    return {
        "queues": [queue_view(name, snapshot) for name in sorted(snapshot.queues)],
        "triggers": [_trigger(each, snapshot) for each in snapshot.registrations],
        "pools": [_pool(name, pool, snapshot) for name, pool in sorted(snapshot.pools.items())],
        "parked": snapshot.parked,
        "lost": account and account.lost,
        "incidents": account and list(map(_incident, account.latest()[:MAX_INCIDENTS_LISTED])),
    }


def _incident(incident: Incident) -> Json:
    fields = {
        name: value for name, value in asdict(incident).items() if name not in ("version", "presumed_of")
    }
    return fields | {"summary": str(incident)}


def workers_view(snapshot: Snapshot) -> Json:
    """The answer of /api/workers."""
    return {
        "workers": [_worker(each) for each in sorted(snapshot.workers, key=lambda worker: worker.key)],
        "pods": [_pod(each, snapshot.now) for each in snapshot.pods],
    }


def _rounded(value: float | None) -> float | None:
    return None if value is None else int(value) if value == int(value) else round(value, 3)


def queue_view(name: str, snapshot: Snapshot) -> Json:
    """One queue, for the API and the dashboard."""
    queue, demand = snapshot.queues[name], snapshot.demand(frozenset([name]))
    size, pace = queue_size(name, snapshot), snapshot.throughputs.get(name, Throughput())
    measured = snapshot.measured_wait(name)
    counts = {"waiting": queue.tasks.waiting, **asdict(queue.tasks)}
    is_tallied = all(worker.tallies is not None for worker in demand.workers)
    blocked = [worker for worker in demand.workers if worker.blocked]
    warnings = (
        demand.doubt,
        queue.warning,
        None if queue.known else NEVER_SEEN,
        queue.at_risk,
        f"{len(blocked)} of its workers: {blocking.REASON}" if blocked else None,
    )
    return {
        "name": name,
        "load": None if demand.doubt else _rounded(demand.load),
        "slots": demand.slots,
        "running": demand.running,
        "running_with_draining": total([each.running for each in snapshot.workers_of(frozenset([name]))]),
        "throttled": queue.is_throttled,
        **{kind: None if queue.unread else _rounded(count) for kind, count in counts.items()},
        "publish_rate": _rounded(demand.publish_rate),
        "deliver_rate": _rounded(demand.deliver_rate),
        "finish_rate": _rounded(pace.finish_rate),
        "wait_seconds": _rounded(pace.wait_seconds),
        "measured_wait": measured and measured._asdict(),
        "oldest_wait_seconds": _rounded(queue.oldest_wait_seconds),
        "target_wait_seconds": snapshot.target_wait(name),
        "pods": size.pods,
        "wanted_pods": size.wanted,
        "reason": size.reason,
        "rates_estimated": demand.rates_estimated,
        "workers": Counter(worker.state for worker in snapshot.workers_of(frozenset([name]))),
        "estimated": demand.estimated or (queue.tasks.reserved > 0 and not is_tallied),
        "ordering": asdict(snapshot.orderings.get(name, UNORDERED)),
        "warnings": list(filter(None, warnings)),
    }


def _trigger(registration: Registration, snapshot: Snapshot) -> Json:
    trigger = registration.trigger
    name, target = modes.spec(trigger)
    view: Json = {
        "scaled_object": registration.scaled_object,
        "mode": trigger.mode,
        "queues": trigger.queue,
        "matched_queues": sorted(snapshot.expand(trigger.queue)),
        "pool": trigger.pool,
        "metric": name,
        "target": _rounded(target),
        "value": None,
        "active": None,
        "error": None,
        "plan": None,
    }
    try:
        if trigger.goal and (plan := snapshot.plans.get(trigger.plan_id)):
            view["plan"] = _plan(plan, snapshot.now) | {"target_wait_seconds": trigger.goal.wait_seconds}
        view["active"] = modes.is_active(trigger, snapshot)
        view["value"] = _rounded(modes.metric(trigger, snapshot))
    except HeadroomError as error:
        view["error"] = str(error)
    return view


def _plan(plan: Plan, now: float) -> Json:
    return {
        "replicas": plan.replicas,
        "reason": plan.reason,
        **{
            name: value if isinstance(value, bool) else _rounded(value)
            for name, value in asdict(plan.estimates).items()
        },
        "assumed": plan.assumed,
        "saturated": plan.saturated,
        "expects": plan.expects,
        "shortfall": plan.shortfall,
        "age_seconds": _rounded(max(0, now - plan.at)),
    }


def _pool(name: str, pool: Pool, snapshot: Snapshot) -> Json:
    outcome = asdict(sum((drain.outcome for drain in pool.drains), Outcome()))
    # Released commands take `outcome` only with the fields that they know.
    unknown, _ = outcome.pop("unknown"), outcome.pop("reason")
    return {
        "name": name,
        "pods": Counter(pod.heartbeat.state for pod in snapshot.pods_of(name)),
        "queues": pool.queues,
        "slots_per_pod": pool.slots_per_pod,
        "start_seconds": pool.start_seconds,
        "grace_seconds": pool.grace_seconds,
        "longest_seconds": pool.longest_seconds,
        "recommended_grace_seconds": pool.recommended_grace_seconds,
        "outcome": outcome,
        "unknown_outcomes": unknown,
        "drains": [asdict(drain) for drain in reversed(pool.drains)],
    }


def _worker(worker: Worker) -> Json:
    pod, report = worker.pod and worker.pod.heartbeat.pod, worker.report
    return {
        "namespace": pod and pod.namespace,
        "pod": pod and pod.name,
        "pool": worker.pool,
        "pid": worker.pid,
        "state": worker.state,
        "reason": worker.reason,
        "placed": worker.placed,
        "blocked": worker.blocked,
        **in_full(worker.reading),
        "memory_bytes": report and report.memory_bytes,
        "cpu_millicores": report and report.cpu_millicores,
        "hints": hints(worker.reading),
    }


def _pod(pod: SeenPod, now: float) -> Json:
    beat = pod.heartbeat
    return {
        **asdict(beat.pod),
        "pool": beat.pool,
        "state": beat.state,
        "stale": pod.is_stale(now) and beat.state is not State.STOPPED,
        "seen_seconds_ago": _rounded(max(0, now - pod.at)),
        "drain": beat.drain and asdict(beat.drain),
        "problems": beat.problems,
    }
