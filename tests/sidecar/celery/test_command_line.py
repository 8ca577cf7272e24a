import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heartbeat.readings import Fact, Source
from sidecar.celery.command_line import parse, reading_of


def read(line):
    return reading_of(parse(tuple(shlex.split(line))), hostname="pod.example")


@pytest.mark.parametrize(
    "line",
    [
        "/usr/bin/python3.11 /venv/bin/celery -A app worker",
        "python -u -X dev -m celery --app=worker -b redis://x worker -l info",
        "python -mcelery worker",
        "python /lib/celery/__main__.py -q --workdir /app worker",
        "[celeryd: a@b:MainProcess] -active- '(celery worker)'",
        "[celeryd: a@b:MainProcess]",
    ],
)
def test_a_workers_command_line_is_recognised(line):
    assert parse(tuple(shlex.split(line))).is_worker


@pytest.mark.parametrize(
    "line",
    [
        "sh -c 'celery -A app worker; echo bye'",
        "tini -- celery worker",
        "python /venv/bin/watchmedo auto-restart -- celery -A app worker",
        "python /venv/bin/celery -A worker inspect ping",
        "python /venv/bin/celery -A app beat",
        "python /venv/bin/celery inspect ping -d worker",
        "python -c 'import time' celery worker",
        "[celeryd: a@b:ForkPoolWorker-2]",
        "",
    ],
)
def test_a_command_line_that_only_mentions_a_worker_is_not(line):
    assert not parse(tuple(shlex.split(line))).is_worker


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        ("-c4", "concurrency", 4),
        ("--concurrency=4 -Ofair", "concurrency", 4),
        ("-c 2 --autoscale 3,10", "concurrency", 10),
        ("-P solo -c 8", "concurrency", 1),
        ("-Qa,b,c --exclude-queues b", "queues", ("a", "c")),
        ("-EQ mail", "queues", ("mail",)),
        ("-BEQEmail", "queues", ("Email",)),
        ("-EB -Ec 8", "concurrency", 8),
        ("-En w1@%h", "node", "w1@pod.example"),
        ("--pool=processes", "pool_type", "prefork"),
        ("", "node", "celery@pod.example"),
        ("-n plain", "node", "celery@plain"),
        ("-n w@", "node", "w@pod.example"),
        ("--hostname w%%@%n-%d", "node", "w%@pod-example"),
    ],
)
def test_flags_are_read_as_celery_reads_them(flags, name, value):
    assert getattr(read(f"python celery worker {flags}"), name) == Fact(value, Source.PROCESS_TABLE)


def test_defaults_and_another_programs_flags_are_only_assumed():
    assert read("python celery worker -c 0").queues == Fact(("celery",), Source.ASSUMED)
    assert read("python celery worker -c 0").concurrency.value is None
    assert read("python celery worker -X celery").queues.value is None
    assert read("python sentry run worker -c 3").concurrency == Fact(3, Source.ASSUMED)


WORDS = [
    "python",
    "celery",
    "worker",
    "-c",
    "-Q",
    "-n",
    "--",
    "-A",
    "=",
    "-c=",
    "--autoscale",
    "[celeryd:",
    "-",
]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=6), max_size=10))
def test_any_command_line_gives_a_reading(words):
    for command in (words, ["python", "celery", "worker", *words]):
        assert "@" in reading_of(parse(tuple(command)), hostname="h").node.value
