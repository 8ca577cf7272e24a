"""Random faults on a mixed fleet under load, and then the ledger against Headroom's own account.

    python -m benchmarks.chaos [--events N] [--seed N] [--check]

The seed fixes the events and the tasks. What each event meets also depends on the machine's timing.
"""

import argparse
import json
import time
from collections import Counter, defaultdict

from benchmarks.bench import fresh_stage, show
from benchmarks.chaos_fleet import ChaosFleet

LONG_SECONDS = 5
FAILURES = (
    "lost unseen: the account says clean",
    "lost with the tap after 5 s of running",
)


def fates_of(fleet):
    """How many tasks met each fate, by the ledger."""
    stage, incidents = fleet.stage, fleet.incidents()
    finished = Counter(each.task_id for each in stage.ledger.entries("finished"))
    queued = set(stage.queued_ids())
    held = {json.loads(entry)[0]["headers"]["id"] for entry in stage.redis.hvals("unacked")}
    parked = {task_id for [task_id] in stage.parked("task_id", url=fleet.state.url)}
    named = {each["task_id"] for each in incidents if each["lost"] or each["unknown"]}
    counted, allowed = Counter(), Counter()
    for each in (each for each in incidents if not each["task_id"]):
        counted[each["pod"]] += each["lost"]
        allowed[each["pod"]] += each["unknown"]
    last_starts = {each.task_id: each for each in stage.ledger.entries("started")}
    fates, examples, queued_at = Counter(), defaultdict(list), fleet.broker.last_queued()
    assert queued_at.keys() >= stage.ledger.sent.keys(), "the broker's file does not show every task"
    for task_id in stage.ledger.sent:
        places = {
            "finished": finished,
            "queued": queued,
            "held until the visibility timeout": held,
            "parked": parked,
        }
        fate = next((name for name, ids in places.items() if task_id in ids), None)
        start = last_starts.get(task_id)
        if not fate and start and queued_at[task_id] > start.at:
            fate = "queued again, and lost before it started again: kombu's gap"
        elif not fate and start:
            pod = start.node.partition("@")[0]
            fate = "lost, and named" if task_id in named else _account_for(pod, counted, allowed, fleet)
            if fleet.is_tapped[pod] and fleet.ended_at(pod, start.at) - start.at >= LONG_SECONDS:
                is_excused = fleet.state.was_faulty(start.at, fleet.ended_at(pod, start.at))
                fates["the same, with the state Redis down meanwhile" if is_excused else FAILURES[1]] += 1
            examples[fate].append((task_id, pod, round(start.at)))
        fates[fate or "lost before it started: kombu's gap"] += 1
    fates["counted as lost, but not lost"] = sum(counted.values())
    fates["finished twice"] = sum(count > 1 for count in finished.values())
    fates["finished, and parked as well"] = len(parked & finished.keys())
    return fates, examples[FAILURES[0]]


def _account_for(pod, counted, allowed, fleet):
    for counts, fate in (counted, "lost, and counted"), (allowed, "lost, and within a count of unknown"):
        if counts[pod]:
            counts[pod] -= 1
            return fate
    return FAILURES[0] if pod in fleet.heard else "lost on a pod that never reached the state Redis"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--events", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--check", action="store_true", help="fail if the account is wrong")
    options, began_at = parser.parse_args(), time.monotonic()
    with fresh_stage() as stage:
        fleet = ChaosFleet(stage, options.seed)
        events = fleet.run(options.events)
        fates, unseen = fates_of(fleet)
        tracebacks = [
            path.name
            for path in stage.folder.glob("*.log")
            if "worker" not in path.name and "Traceback" in path.read_text()
        ]
        for task_id, pod, at in unseen:
            print(
                task_id,
                "started at",
                at,
                "on",
                pod,
                fleet.history[pod],
                stage.processes.log(f"{pod}.sidecar")[-1500:],
            )
        for name in tracebacks:
            print(stage.processes.log(name.removesuffix(".log"))[-3000:])
    show(f"{options.events} events in {time.monotonic() - began_at:.0f} s", str(dict(sorted(events.items()))))
    show("tasks sent", str(len(stage.ledger.sent)))
    for fate in dict.fromkeys((*fates, *FAILURES)):
        show(f"  {fate}", str(fates[fate]))
    return int(options.check and bool(tracebacks or any(fates[each] for each in FAILURES)))


if __name__ == "__main__":
    raise SystemExit(main())
