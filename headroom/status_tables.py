"""The aggregator's API, laid out for a terminal."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from aggregator.planner.inputs import counted
from headroom.logs import printable
from headroom.terminal import cell_text, estimate_text, seconds_text, table
from heartbeat.models import Outcome

Json = Mapping[str, Any]

_MOST_INCIDENTS = 20
_ONE_QUEUE_TABLE_WIDTH = 150
_TASK_HEADERS = "LOAD|SLOTS|RUNNING|QUEUED|RESERVED|SCHEDULED|STRANDED"
_FLOW_HEADERS = "IN/S|DONE/S|WAIT|P95|TARGET|OLDEST|PODS|WANTED"


def render(status: Json, *, width: int) -> Group:
    """The tables and notes of `headroom status`, for a terminal of this width."""
    queue_tables: list[tuple[str, str, Callable[[Json], Sequence[object]]]] = (
        [("queues", f"QUEUE|{_TASK_HEADERS}|{_FLOW_HEADERS}", lambda each: (*_tasks(each), *_flow(each)[1:]))]
        if width >= _ONE_QUEUE_TABLE_WIDTH
        else [("queues", f"QUEUE|{_TASK_HEADERS}", _tasks), ("queues", f"QUEUE|{_FLOW_HEADERS}", _flow)]
    )
    sections: list[RenderableType] = [
        table(headers.split("|"), map(row, status[name]))
        for name, headers, row in (
            *queue_tables,
            ("triggers", "SCALEDOBJECT|MODE|ON|VALUE|TARGET|ACTIVE", _trigger),
            ("pools", "POOL|PODS|SLOTS/POD|GRACE|RECOMMENDED|RECENT DRAINS", _pool),
            ("workers", "WORKER|POD|STATE|QUEUES|SLOTS|RUNNING|MEMORY", _worker),
        )
        if status[name]
    ]
    if ordered := [queue for queue in status["queues"] if queue["ordering"]["mode"] != "fifo"]:
        headers = "ORDERED QUEUE|MODE|BY|DURATIONS FROM|TASKS|MEAN GAIN|P99 COST|PREDICTION ERROR"
        sections.append(table(headers.split("|"), map(_ordering, ordered)))
    if notes := list(dict.fromkeys(_notes(status))):
        sections.append(Text("\n".join(map(printable, notes))))
    if not sections:
        return Group(Text("No queues or workers yet. Start a worker, or point a ScaledObject here."))
    return Group(*(part for section in sections for part in (Text(), section)))


def diagnosed(diagnoses: Sequence[Json], *, most: int | None = None) -> Text:
    """Diagnoses with their fixes, and a count of them all."""
    text = Text()
    for each in diagnoses[:most]:
        text.append(f"{each['severity'].upper():9}", "bold red" if each["severity"] == "fault" else "yellow")
        text.append(
            printable(": ".join(filter(None, (each.get("app"), each["subject"], each["problem"])))) + "\n"
        )
        text.append(f"{'  fix':9}{printable(each['fix'])}\n\n")
    faults = sum(each["severity"] == "fault" for each in diagnoses)
    if not diagnoses:
        return text.append("Redis and the broker answer, and nothing is wrong.")
    return text.append(f"Faults: {faults}. Warnings: {len(diagnoses) - faults}.")


def _fact(fact: Json) -> str:
    return cell_text(fact["value"]) + (" (assumed)" if fact["source"] == "assumed" else "")


def _tasks(queue: Json) -> Sequence[object]:
    load, running = (
        estimate_text(queue["load"], queue["estimated"]),
        estimate_text(queue["running"], queue["running_estimated"]),
    )
    counts = (queue[kind] for kind in ("queued", "reserved", "scheduled", "stranded"))
    return queue["name"], load, queue["slots"], running, *counts


def _flow(queue: Json) -> Sequence[object]:
    rates = (estimate_text(queue[name], queue["rates_estimated"]) for name in ("publish_rate", "finish_rate"))
    wait = queue["wait_seconds"]
    measured = queue["measured_wait"]
    target = queue["target_wait_seconds"]
    return (
        queue["name"],
        *rates,
        wait and f"~{wait:.0f} s",
        seconds_text(measured["p95"], estimated=measured["estimated"]) if measured else "none",
        f"{target:g} s" if target else "none",
        seconds_text(queue["oldest_wait_seconds"]),
        queue["pods"],
        queue["wanted_pods"],
    )


def _ordering(queue: Json) -> Sequence[object]:
    report = queue["ordering"]
    gain = report["gain"]
    shares = (gain and f"{gain[name]:.0%}" for name in ("mean_gain", "p99_cost", "prediction_error"))
    return (
        queue["name"],
        report["mode"],
        report["scorer"],
        report["sources"] or "nowhere",
        gain["tasks"] if gain else 0,
        *shares,
    )


def _trigger(trigger: Json) -> Sequence[object]:
    subject = trigger["queues"] or f"pool {trigger['pool']}"
    return (
        trigger["scaled_object"],
        trigger["mode"],
        subject,
        trigger["value"],
        trigger["target"],
        trigger["active"],
    )


def _pool(pool: Json) -> Sequence[object]:
    pods = ", ".join(f"{count} {state}" for state, count in pool["pods"].items()) or "0"
    seconds = (pool[name] and f"{pool[name]:g} s" for name in ("grace_seconds", "recommended_grace_seconds"))
    outcome = Outcome(**pool["outcome"])
    drains = f"{len(pool['drains'])}: {outcome}" if pool["drains"] else "none"
    return pool["name"], pods, pool["slots_per_pod"], *seconds, drains


def _worker(worker: Json) -> Sequence[object]:
    state = worker["state"] if worker["placed"] else f"{worker['state']}, not placed"
    facts = (_fact(worker[name]) for name in ("queues", "concurrency", "running"))
    memory = worker["memory_bytes"] and f"{worker['memory_bytes'] / 2**20:.0f} MiB"
    return worker["node"]["value"], worker["pod"] or "(no sidecar)", state, *facts, memory


def _notes(status: Json) -> Iterator[str]:
    for queue in status["queues"]:
        yield from _queue_notes(queue)
    for trigger in status["triggers"]:
        name = f"{trigger['scaled_object']} on {cell_text(trigger['queues'] or trigger['pool'])}"
        if trigger["plan"]:
            yield from (f"plan for {name}: {note}" for note in _plan_notes(trigger["plan"]))
        if trigger["error"]:
            yield f"trigger {trigger['scaled_object']}: {trigger['error']}"
    for pod in status["pods"]:
        yield from (f"pod {pod['name']}: {note}" for note in _pod_notes(pod))
    for worker in status["workers"]:
        if worker["state"] in ("ready", "stuck"):
            yield from (f"worker {worker['node']['value']}: {hint}" for hint in worker["hints"])
    yield from _incident_notes(status)
    if status["parked"]:
        yield f"parked tasks: {status['parked']} (see `headroom parked list`)"
    for kind, count in status["skipped"].items():
        yield f"malformed {kind}s skipped: {count}"


def _incident_notes(status: Json) -> Iterator[str]:
    if status["lost"]:
        yield f"tasks lost in the last day: {status['lost']}"
    incidents = status["incidents"] or ()
    for each in incidents[:_MOST_INCIDENTS]:
        yield f"{datetime.fromtimestamp(each['at'], UTC):%Y-%m-%dT%H:%M:%SZ} {each['pod']}: {each['summary']}"
    if len(incidents) > _MOST_INCIDENTS:
        yield "earlier incidents are in `headroom status --json`"


def _plan_notes(plan: Json) -> Iterator[str]:
    assumed = f" (assumed: {', '.join(plan['assumed'])})" if plan["assumed"] else ""
    yield f"{counted(plan['replicas'], 'pod')}, because {plan['reason']}{assumed}"
    if plan["expects"]:
        yield f"it expects {plan['expects']}"
    if plan["shortfall"]:
        yield plan["shortfall"]


def _queue_notes(queue: Json) -> Iterator[str]:
    ordering = queue["ordering"]
    if queue["expired"]:
        yield f"queue {queue['name']}: {counted(queue['expired'], 'expired task')}, to be discarded"
    yield from (f"queue {queue['name']}: {text}" for text in queue["warnings"] + ordering["warnings"])
    if ordering["ranker"]:
        yield f"the ranker {ordering['ranker']}"


def _pod_notes(pod: Json) -> Iterator[str]:
    yield from pod["problems"]
    if pod["stale"]:
        yield f"stale, with no heartbeat for {pod['seen_seconds_ago']:.0f} s"
    elif pod["state"] == "draining" and (drain := pod["drain"]):
        tasks = cell_text(drain["tasks_left"])
        yield f"draining: {tasks} tasks and {drain['deadline_in_seconds']:.0f} s left"
