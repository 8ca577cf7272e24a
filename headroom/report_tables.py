"""The aggregator's report, laid out for a terminal."""

import math
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.text import Text

from aggregator.model.grouping import grouped
from headroom.logs import printable
from headroom.status_tables import Json
from headroom.terminal import estimate_text, seconds_text, table

_WELL_OBSERVED = 0.95
"""A pool that was observed for less than this share of the report's time gets a note."""
_PARTS = {"idle": "(idle capacity)", "headroom": "(Headroom's own pods)"}


def render_report(report: Json) -> Group:
    """The tables and notes of `headroom report`."""
    pools = report["pools"]
    heading = Text(f"From {_time(report['since'])} to {_time(report['until'])} UTC", "bold")
    if not pools:
        return Group(heading, Text("There is no history yet. It begins when a worker or a trigger is seen."))
    cost_headers = "POOL|POD-HOURS|USE|PEAK PODS|FIXED AT PEAK|SAVED" + "|COST|FIXED COST" * (
        "cost" in pools[0]
    )
    sections: list[RenderableType] = [
        table(["POOL", "TARGET", "TASKS", "WITHIN TARGET", "P95 WAIT", "PROMISE"], _wait_rows(pools)),
        table(cost_headers.split("|"), map(_cost, pools)),
        _bill(report["costs"], {_name(each) for each in pools if each["shared_out"]}),
    ]
    if misses := [_miss(pool, each) for pool in pools for each in pool["worst_periods"]]:
        sections.append(table(["POOL", "MISSED FROM", "FOR", "LATE", "P95 WAIT", "LONGEST", "WHY"], misses))
    if notes := list(_notes(report)):
        sections.append(Text("\n".join(map(printable, notes))))
    return Group(heading, *(part for section in sections for part in (Text(), section)))


def _name(pool: Json) -> str:
    return _app(pool) + str(pool["pool"] or f"queue {pool['queues'][0]}")


def _app(row: Json) -> str:
    return f"{row['app']}: " if "app" in row else ""


def _bill(costs: Sequence[Json], shared_out: Collection[str]) -> RenderableType:
    """What each task name, idle capacity and Headroom itself took, with the sum of each app and of all.

    `shared_out` names the pools whose work is divided among their queues by estimate.
    """
    figures = ["pod_hours", *["cost"] * ("cost" in costs[0])]
    hours = sum(each["pod_hours"] for each in costs)

    def row(labels: Sequence[str], rows: Sequence[Json], mark: str = "") -> Sequence[str]:
        sums = [sum(each[name] for each in rows) for name in figures]
        return *labels, f"{mark}{sums[0] / (hours or 1):.0%}", *(f"{mark}{each:,.2f}" for each in sums)

    lines, apps = [], grouped((_app(each), each) for each in costs)
    for app, own in apps.items():
        for each in own:
            what = _PARTS.get(each["part"]) or each["name"] or "(names unknown)"
            pool = app + (each["pool"] or "")
            mark = "~" * (each["part"] == "tasks" and pool in shared_out)
            lines.append(row((pool, each["queue"] or "", what), [each], mark))
        lines += [row((f"{app}in all", "", ""), own)] * (len(apps) > 1)
    headers = ["POOL", "QUEUE", "SPENT ON", "SHARE", *(each.upper().replace("_", "-") for each in figures)]
    return table(headers, [*lines, row(("in all", "", ""), costs)])


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}"


def _wait_rows(pools: Sequence[Json]) -> Iterator[Sequence[object]]:
    """A row for each pool. One with several queues has no one target or wait, and a row for each queue."""
    for pool in pools:
        name, _, tasks, *_, verdict = row = _waits(_name(pool), pool)
        yield (name, "by queue", tasks, "", "", verdict) if pool["by_queue"] else row
        for each in pool["by_queue"]:
            name, target, _, *rest = _waits(f"  queue {each['queue']}", each)
            yield name, target, estimate_text(each["tasks"], pool["shared_out"]), *rest


def _waits(name: str, pool: Json) -> Sequence[object]:
    share = pool["within_target"]
    target = pool["target_wait_seconds"]
    mark = "~" * pool["estimated"]
    unjudged = "no target" if not target else "unknown" if pool["tasks"] or mark else "no tasks"
    return (
        name,
        f"{target:g} s" if target else "none",
        pool["tasks"],
        # Rounded down, so that a miss never shows as 95.0%.
        "" if share is None else f"{mark}{math.floor(round(1000 * share, 6)) / 10:.1f}%",
        seconds_text(pool["p95_wait_seconds"], estimated=pool["estimated"]),
        {True: "kept", False: "MISSED", None: unjudged}[pool["met"]],
    )


def _cost(pool: Json) -> Sequence[object]:
    hours, fixed = pool["pod_hours"], pool["fixed_fleet_pod_hours"]
    return (
        _name(pool),
        f"{hours:,.2f}",
        "" if pool["use"] is None else f"{pool['use']:.0%}",
        pool["peak_pods"],
        f"{fixed:,.2f}",
        f"{1 - hours / fixed:.0%}" if fixed else "",
        *(f"{pool[name]:,.2f}" for name in ("cost", "fixed_fleet_cost") if name in pool),
    )


def _miss(pool: Json, miss: Json) -> Sequence[object]:
    return (
        _name(pool) + f", queue {miss['queue']}" * bool(miss["queue"]),
        _time(miss["start"]),
        f"{math.ceil((miss['until'] - miss['start']) / 60)} min",
        miss["late_tasks"],
        seconds_text(miss["p95_wait_seconds"], estimated=pool["estimated"]),
        seconds_text(miss["oldest_wait_seconds"]),
        miss["cause"],
    )


def _notes(report: Json) -> Iterator[str]:
    hours = (report["until"] - report["since"]) / 3600
    for pool in report["pools"]:
        if pool["observed_hours"] < _WELL_OBSERVED * hours:
            yield f"{_name(pool)}: the history covers {pool['observed_hours']:.2f} of these {hours:.3g} hours"
    if any(pool["estimated"] or pool["shared_out"] for pool in report["pools"]):
        yield "~ marks estimates. The tap measures all the tasks that come once the queue is watched."
