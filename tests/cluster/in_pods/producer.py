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
    return get(host, f"api/{name}")


def get(host, path):
    try:
        with urlopen(f"http://{host}:8080/{path}", timeout=5) as response:
            return json.load(response)
    except OSError:
        return {}


for line in sys.stdin:
    print(
        json.dumps(
            eval(line, vars(tasks) | {"hold": hold, "api": api, "get": get, "texts": texts}), default=sorted
        )
    )
