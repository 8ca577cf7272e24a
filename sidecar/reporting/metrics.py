"""The sidecar's metrics for Prometheus."""

from aiohttp import web

from heartbeat.exposition import Families, exposition
from heartbeat.models import Heartbeat, Outcome, State
from heartbeat.readings import total


def metrics(beat: Heartbeat, *, reaches_redis: bool) -> web.Response:
    """The answer to one scrape."""
    families = Families("headroom_sidecar")
    add, drain = families.add, beat.drain
    for state in State:
        add(
            "state",
            "1 for the state that this pod is in, and 0 for the others.",
            beat.state is state,
            state=state,
        )
        add(
            "workers",
            "This pod's workers, by state.",
            sum(each.state is state for each in beat.workers),
            state=state,
        )
    readings = [worker.reading for worker in beat.workers]
    add(
        "slots",
        "How many tasks this pod's workers can run at once. Absent while that is unknown.",
        None if beat.is_blind else total([each.concurrency.value for each in readings]),
    )
    add(
        "running_tasks",
        "The tasks that this pod's workers are running. Absent while that is unknown.",
        None if beat.is_blind else total([each.running.value for each in readings]),
    )
    add("redis_up", "1 if this sidecar's last heartbeat reached the state Redis.", reaches_redis)
    add("problems", "Problems that keep this sidecar from seeing or signalling a worker.", len(beat.problems))
    add("grace_seconds", "How long this pod's drain may take.", beat.grace_seconds)
    add(
        "drain_deadline_seconds",
        "The time left until this pod's drain must end. Absent outside a drain.",
        drain.deadline_in_seconds if drain else None,
    )
    for fate, count in (drain.outcome if drain and drain.outcome else Outcome()).by_fate.items():
        add(
            "drain_tasks",
            "Tasks still running at this pod's drain deadline, by outcome.",
            count,
            outcome=fate,
        )
    return exposition(families)
