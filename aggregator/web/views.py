"""A snapshot as the API shows it. Null means unknown."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from aggregator.fleet.reports import detail_of
from aggregator.history.attainment import Attainment
from aggregator.model.account import Incident
from aggregator.model.ordering import UNORDERED
from aggregator.model.pod import Pod, Pool
from aggregator.model.queue import NEVER_SEEN
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Registration
from aggregator.model.worker import BLOCKED, Worker
from aggregator.planner.inputs import Estimates
from aggregator.planner.planner import Plan
from aggregator.scaling import modes
from aggregator.scaling.sizing import queue_size
from aggregator.web.queue_figures import own_running
from heartbeat.encoding import in_full
from heartbeat.errors import HeadroomError
from heartbeat.models import Outcome, PodIdentity, State, WorkerReport
from heartbeat.readings import Reading, hints, total

Json = dict[str, Any]
MAX_INCIDENTS_LISTED = 1000
"""How many of the newest incidents /api/queues lists. Its `lost` counts them all."""


def queues_view(snapshot: Snapshot) -> Json:
    """The answer of /api/queues."""
    account = snapshot.account
    return {
        "queues": [queue_view(name, snapshot) for name in sorted(snapshot.queues)],
        "triggers": [_trigger(each, snapshot) for each in snapshot.coverage.current_registrations],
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


def attainment_view(found: Attainment) -> Json:
    """A pool's waits and cost, for the report and the dashboard."""
    waits = ("target_wait_seconds", "tasks", "within_target", "p95_wait_seconds", "met", "estimated")
    queues = [
        {"queue": name} | {key: getattr(each, key) for key in waits} for name, each in found.by_queue.items()
    ]
    return asdict(found) | {
        "worst_periods": [miss._asdict() for miss in found.worst_periods],
        "by_queue": queues,
    }


def workers_view(snapshot: Snapshot) -> Json:
    """The answer of /api/workers."""
    pods = sorted(snapshot.fleet.pods.values(), key=lambda pod: pod.id)
    return {
        "workers": [_worker(pod, *each) for pod in pods for each in detail_of(pod)],
        "pods": [_pod(pod, pod.identity, snapshot.now) for pod in pods if pod.identity and pod.shape.is_ours],
    }


def _rounded(value: float | None) -> float | None:
    return None if value is None else int(value) if value == int(value) else round(value, 3)


def queue_view(name: str, snapshot: Snapshot) -> Json:
    """One queue, for the API and the dashboard."""
    queue, demand = snapshot.queues[name], snapshot.demand(frozenset([name]))
    size = queue_size(name, snapshot)
    measured = snapshot.measured_wait(name)
    groups = snapshot.fleet.groups_of([name])
    counts = {"waiting": queue.tasks.waiting, **in_full(queue.tasks)}
    inexact = [each.setup for each in demand.groups if not each.setup.is_exact]
    blocked = sum(each.size for each in demand.groups if each.setup.is_blocked)
    states = Counter[State]()
    for group in groups:
        states[group.setup.state] += group.size
    is_shared_out = any(len(each.setup.queues) > 1 and each.unnamed for each in demand.groups)
    warnings = (
        demand.doubt,
        queue.warning,
        None if queue.known else NEVER_SEEN,
        queue.at_risk,
        f"{blocked} of its workers: {BLOCKED}" if blocked else None,
    )
    return {
        "name": name,
        "load": None if demand.doubt else _rounded(demand.load),
        "slots": demand.slots,
        "running": _rounded(running := own_running(name, snapshot)),
        "running_estimated": is_shared_out,
        "running_with_draining": _rounded(total([running, queue.running_draining])),
        "throttled": queue.is_throttled,
        **{kind: None if queue.unread else _rounded(count) for kind, count in counts.items()},
        "publish_rate": _rounded(queue.flow.publish_rate),
        "deliver_rate": _rounded(queue.flow.deliver_rate),
        "finish_rate": _rounded(queue.finish_rate),
        "wait_seconds": _rounded(queue.mean_wait_seconds),
        "measured_wait": measured and measured._asdict(),
        "oldest_wait_seconds": _rounded(queue.oldest_wait_seconds),
        "target_wait_seconds": snapshot.coverage.target_wait(name),
        "pods": size.pods,
        "wanted_pods": size.wanted,
        "reason": size.reason,
        "rates_estimated": not queue.flow.by_broker and any(len(each.queues) > 1 for each in inexact),
        "workers": states,
        "estimated": demand.estimated or (queue.tasks.reserved > 0 and bool(inexact)) or is_shared_out,
        "ordering": asdict(snapshot.orderings.get(name, UNORDERED)),
        "warnings": list(filter(None, warnings)),
    }


def _trigger(registration: Registration, snapshot: Snapshot) -> Json:
    trigger = registration.trigger
    (name, target) = modes.spec(trigger)
    known = snapshot.scaled_objects.get(registration.scaled_object)
    view: Json = {
        "scaled_object": registration.scaled_object,
        "mode": trigger.mode,
        "queues": trigger.queue,
        "matched_queues": sorted(snapshot.coverage.expand(trigger.queue)),
        "pool": trigger.pool,
        "queue_targets": dict(trigger.queue_targets),
        "min_replicas": known and known.least,
        "max_replicas": known and known.most,
        "paused": known and known.is_paused,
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
        **_estimates(plan.estimates),
        "queues": {name: _estimates(each) for name, each in plan.queues},
        "assumed": plan.assumed,
        "saturated": plan.saturated,
        "expects": plan.expects,
        "shortfall": plan.shortfall,
        "age_seconds": _rounded(max(0, now - plan.at)),
    }


def _estimates(known: Estimates) -> Json:
    return {
        name: value if isinstance(value, bool) else _rounded(value) for name, value in asdict(known).items()
    }


def _pool(name: str, pool: Pool, snapshot: Snapshot) -> Json:
    return {
        "name": name,
        "pods": snapshot.fleet.pod_states([name]),
        "queues": pool.queues,
        "queue_order": pool.queue_order,
        "prefetches": pool.prefetches,
        "slots_per_pod": pool.slots_per_pod,
        "start_seconds": pool.start_seconds,
        "grace_seconds": pool.grace_seconds,
        "longest_seconds": pool.longest_seconds,
        "recommended_grace_seconds": pool.recommended_grace_seconds,
        "outcome": asdict(sum((drain.outcome for drain in pool.drains), Outcome())),
        "drains": [asdict(drain) for drain in reversed(pool.drains)],
    }


def _worker(pod: Pod, worker: Worker, reading: Reading, report: WorkerReport | None) -> Json:
    setup = worker.setup
    return {
        "namespace": pod.identity and pod.identity.namespace,
        "pod": pod.identity and pod.name,
        "pool": setup.pool,
        "pid": worker.node_pid[1],
        "state": setup.state,
        "reason": setup.reason,
        "placed": setup.is_placed,
        "blocked": setup.is_blocked,
        **in_full(reading),
        "memory_bytes": report and report.memory_bytes,
        "cpu_millicores": report and report.cpu_millicores,
        "hints": hints(reading),
    }


def _pod(pod: Pod, identity: PodIdentity, now: float) -> Json:
    shape = pod.shape
    return {
        **asdict(identity),
        "pool": shape.pool,
        "state": shape.state,
        "stale": shape.is_silent and shape.state is not State.STOPPED,
        "seen_seconds_ago": _rounded(max(0, now - pod.at)),
        "drain": pod.drain and asdict(pod.drain),
        "problems": shape.problems,
    }
