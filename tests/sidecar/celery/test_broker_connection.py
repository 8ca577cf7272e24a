"""What a worker's sockets tell of it, and when they tell nothing."""

import os
from types import SimpleNamespace

import pytest

from sidecar.celery.broker_connection import BrokerConnection
from sidecar.proc import procfs


@pytest.mark.parametrize(
    ("pool", "port", "is_polled", "is_visible"),
    [
        ("gevent", 443, True, False),
        ("eventlet", 443, False, False),
        ("gevent", 4566, True, False),
        ("gevent", 5432, False, True),
        ("solo", 443, True, False),
        ("solo", 443, False, True),
        ("prefork", 443, True, True),
        ("gevent", 6379, True, True),
    ],
)
def test_a_passing_connection_that_may_be_to_sqs_leaves_it_unknown_whether_a_worker_consumes(
    monkeypatch, pool, port, is_polled, is_visible
):
    sockets = [SimpleNamespace(fd=9, raddr=SimpleNamespace(port=port), status="ESTABLISHED")]
    handle = SimpleNamespace(net_connections=lambda kind: sockets if kind == "tcp" else [])
    connection = BrokerConnection(SimpleNamespace(pid=os.getpid(), status=None, handle=handle))
    monkeypatch.setattr(procfs, "polled_files", lambda _: {9 if is_polled else 4: "socket:[1]"})

    connection.look(100, in_event_loop=True, pool_type=pool)
    sockets.clear()
    connection.look(101, in_event_loop=True, pool_type=pool)

    assert (connection.visible, connection.consuming) == (is_visible, None)
