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
        add("state", "1 for the pod's state.", beat.state is state, state=state)
        add("workers", "The pod's workers.", sum(each.state is state for each in beat.workers), state=state)
    readings = [worker.reading for worker in beat.workers]
    add("slots", "The slots of its workers.", total([each.concurrency.value for each in readings]))
    add("running_tasks", "The tasks that they run.", total([each.running.value for each in readings]))
    add("redis_up", "1 if the last heartbeat reached Redis.", reaches_redis)
    add("problems", "The things that keep it from seeing or signalling a worker.", len(beat.problems))
    add("grace_seconds", "The pod's grace period.", beat.grace_seconds)
    add("drain_deadline_seconds", "The time left of a drain.", drain.deadline_in_seconds if drain else None)
    for fate, count in (drain.outcome if drain and drain.outcome else Outcome()).by_fate.items():
        add("drain_tasks", "The tasks that its drain could not wait for.", count, outcome=fate)
    return exposition(families)
