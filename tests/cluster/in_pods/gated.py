"""The example's app, with a task that runs until its pod is released."""

import json
import os
import socket
import sys
import time
from pathlib import Path

from celery.signals import worker_ready
from tasks import app, ledger


@app.task(name="hold", bind=True)
def hold(task):
    ledger.rpush("ledger:starts", time.time())
    ledger.sadd("holding", socket.gethostname())
    while not ledger.sismember("released", socket.gethostname()):
        time.sleep(0.2)
    ledger.hincrby("ledger:finishes", task.request.id)


@worker_ready.connect
def describe_itself(**_):
    found = {
        "env": dict(os.environ, HOSTNAME=""),
        "user": [os.getuid(), os.getgid()],
        "first_process": Path("/proc/1/comm").read_text(),
        "is_tapped": "headroom_tap.hooks" in sys.modules,
    }
    ledger.hset("described", socket.gethostname(), json.dumps(found))
