"""Compares the two sides' ledgers, and says in which ways the tapped worker was worse."""

from collections import Counter

_ALARMS = ("switched off", "every slot to be busy", "Traceback")
_BREAKS_A_CONNECTION = ("drop", "restart", "delete", "idle", "drain and drop")


def unfinished(scenario, plain, tapped):
    """The tasks that the plain worker has finished and the tapped one has not."""
    copies = {job.id: job.copies for job in scenario.jobs}
    owed = Counter({name: min(count, copies.get(name, 1)) for name, count in plain.count("finished").items()})
    owed.pop("expires-soon", None)  # Some pools run a prefetched task past its expiry.
    missing = owed - tapped.count("finished")
    if scenario.fault == "delete":  # What was due and had not started was the queue's, and went with it.
        deleted = {job.id for job in scenario.flood + scenario.backlog + scenario.scheduled}
        return sorted(name for name in missing if name.partition("/")[0] not in deleted)
    if (
        scenario.routing == "limited"
        and scenario.pool in ("gevent", "eventlet")
        and scenario.fault in ("drop", "restart")
    ):
        # Celery ends each timer that still waits for a slot as it reconnects, and the queue drops its copy.
        return sorted(missing.keys() - {job.id for job in scenario.scheduled})
    return sorted(missing)


def repeated(scenario, plain, tapped):
    """The tasks that the tapped worker has run more often than was asked, and than the plain one has."""
    asked = {job.id: job.copies * (1 + (job.task == "twice")) for job in scenario.jobs}
    found = []
    for name in tapped.count("started"):
        # A task that was cut off, and that the plain worker never finished, is rightly started again.
        event = "started" if plain.count("finished")[name] else "finished"
        counts = [side.count(event)[name] for side in (plain, tapped)]
        allowed = max(asked.get(name, 1), counts[0])
        allowed *= 1 + _is_rabbitmqs_doing(scenario, plain, tapped, name)
        if counts[1] > allowed + _has_tripped_on_a_dead_connection(scenario, tapped):
            found.append(f"{name} ({event} {counts[1]} times, against {counts[0]})")
    return found


def _is_rabbitmqs_doing(scenario, plain, tapped, name):
    """Whether RabbitMQ has requeued a task as a connection broke, which spared the plain side by chance."""
    if scenario.broker == "redis" or scenario.fault not in _BREAKS_A_CONNECTION:
        return False
    if name.startswith("hold") or not plain.has_recovered:
        return not plain.has_recovered  # Those run on both sides. A plain worker that has hung repeats none.
    starts = (at for each in (name, name.partition("/")[0]) for at in tapped.times("started", each))
    # These pools may not read their socket while they are full, and so go on with what they had.
    noticed_at = tapped.broken_at if scenario.pool in ("prefork", "threads") else tapped.freed_at
    return any(tapped.broken_at - 1.5 < at < noticed_at + 1.5 for at in starts)


def _has_tripped_on_a_dead_connection(scenario, tapped):
    """Whether kombu has run a read that was left from the lost connection, and so dropped the new one too.

    It runs such callbacks in the order of their addresses, so a plain solo worker does the same by chance.
    """
    logs = (each.pod.log("worker") for each in tapped.workers)
    is_exposed = scenario.pool == "solo" and scenario.fault in _BREAKS_A_CONNECTION
    return is_exposed and any("RecoverableConnectionError: Socket was disconnected" in each for each in logs)


def starved(scenario, plain, tapped):
    """The tasks that fell due in the worker, and that more of the flood overtook on the tapped one."""
    if scenario.fault not in ("none", "idle", "kill") or scenario.has_neighbour:
        return []  # Otherwise they may be in the queue on either side, and wait their turn there.

    def overtaken(side, name):
        due_at = side.stage.ledger.sent[name] + 4
        starts = side.stage.ledger.entries("started")
        own = min(side.times("started", name), default=0)
        return sum(due_at < each.at < own and each.task_id.startswith("flood") for each in starts)

    slack = 4 * scenario.slots
    return [
        job.id for job in scenario.scheduled if overtaken(tapped, job.id) > overtaken(plain, job.id) + slack
    ]


def faults_of(scenario, plain, tapped):
    """Every way in which the tapped side was worse. It is drained at the end."""
    exits = [sum(each.exits for each in side.workers) for side in (plain, tapped)]
    found = {
        "did not finish": unfinished(scenario, plain, tapped),
        "repeated": repeated(scenario, plain, tapped),
        "starved": starved(scenario, plain, tapped),
        "exited": exits[1] > exits[0] and f"{exits[1]} times, against {exits[0]}",
        "took no more tasks": plain.has_recovered and not tapped.has_recovered,
        "did not leave promptly": not tapped.leaves_promptly(),
        "said": [
            line
            for each in tapped.workers
            for line in each.pod.tap_lines()
            if any(map(line.__contains__, _ALARMS))
        ],
    }
    return {what: detail for what, detail in found.items() if detail}
