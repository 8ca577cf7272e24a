"""An ordinary Celery app. Its tasks write a ledger, which is how "nothing lost" is proved.

Workers load this file by itself, on any supported Celery, so it imports nothing of Headroom's.
"""

import json
import os
import time
from pathlib import Path
from typing import Any

from celery import Celery

app = Celery("app")
app.conf.update(json.loads(os.environ.get("APP_CONFIG", "{}")))


def record(event: str, task: Any) -> None:
    """Add a line to the ledger."""
    with Path(os.environ["APP_LEDGER"]).open("a", encoding="utf-8") as ledger:
        ledger.write(f"{event} {task.request.id} {time.time()} {task.request.hostname}\n")


def work(task: Any, seconds: float, payload: str = "") -> None:
    """Sleep, and record the start and the end."""
    record("started", task)
    time.sleep(seconds)
    record("finished", task)


for name in ["work", *os.environ.get("APP_TASK_NAMES", "").split()]:
    app.task(name=name, bind=True, ignore_result=True)(work)
