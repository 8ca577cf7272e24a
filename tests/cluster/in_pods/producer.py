"""Evaluates each line that a test sends, beside the app, and answers in JSON."""

import json
import sys
from urllib.request import urlopen

import gated
import tasks


def hold(count, queue="celery"):
    for _ in range(count):
        tasks.ledger.sadd("ledger:sent", gated.hold.apply_async(queue=queue).id)


def texts(mapping):
    return {key.decode(): value.decode() for key, value in mapping.items()}


def api(host, name):
    try:
        with urlopen(f"http://{host}:8080/api/{name}", timeout=5) as response:
            return json.load(response)
    except OSError:
        return {}


for line in sys.stdin:
    print(json.dumps(eval(line, vars(tasks) | {"hold": hold, "api": api, "texts": texts}), default=sorted))
