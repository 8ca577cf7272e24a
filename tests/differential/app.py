"""The test app, with a scenario's queues and a few more kinds of task."""

import json
import os
from pathlib import Path

from celery import chord
from celery.signals import worker_ready

from headroom.local.app import record, work
from tests.differential.routing import queues_for
from tests.support.app import app

app.conf.task_queues = queues_for(*json.loads(os.environ["APP_ROUTING"]))
app.task(name="limited", bind=True, rate_limit="3/s", ignore_result=True)(work)
app.task(name="part", bind=True)(work)


@worker_ready.connect
def say_ready(**_):
    Path(os.environ["APP_READY_FILE"]).touch()


@app.task(name="hold", bind=True, ignore_result=True)
def hold(task, gate):
    """Fills a slot until the gate opens, and tells which process it is in."""
    with open(f"{gate}.{task.request.id}", "w") as file:  # noqa: PTH123
        file.write(str(os.getpid()))
    app.tasks["until"].run.__func__(task, gate)


@app.task(name="canvas", bind=True, ignore_result=True)
def canvas(task, seconds):
    """Sends a chain of two tasks, and a chord of two and their callback."""
    record("started", task)
    first, second, *header, callback = (
        app.signature("part", [seconds], immutable=True, queue="a", task_id=f"{task.request.id}/{number}")
        for number in range(5)
    )
    (first | second).delay()
    chord(header, callback).delay()
    record("finished", task)
