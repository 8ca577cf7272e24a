"""The broker of a worker with no tap, as its command line or its variables give it."""

from contextlib import suppress

import psutil

from heartbeat.readings import MAX_NAME_LENGTH
from heartbeat.urls import split_url
from sidecar.celery.command_line import parse
from sidecar.proc.processes import Process

_SCHEMES = {"redis": "redis", "rediss": "redis", "amqp": "amqp", "amqps": "amqp", "pyamqp": "amqp"}


def given_broker(process: Process) -> str | None:
    """The `broker` of its reading, from -b or a variable, which Celery prefers to `broker_url`."""
    launch = parse(process.command)
    with suppress(psutil.Error, ValueError, KeyError):
        given = process.handle.environ()
        text = given.get("CELERY_BROKER_READ_URL") or launch.broker_url or given["CELERY_BROKER_URL"]
        url = split_url(text, example="")
        scheme, (host, port) = _SCHEMES[url.scheme], url.hosts[0]
        place = (url.path.strip("/") or "0") if scheme == "redis" else (url.path[1:] or "/")
        if launch.by_celery_command and url.options.keys().isdisjoint({"db", "virtual_host"}):
            return f"{scheme}://{host}{f':{port}' if port else ''}/{place}"[:MAX_NAME_LENGTH]
    return None
