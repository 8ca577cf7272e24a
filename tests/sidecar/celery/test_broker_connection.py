"""What a worker's sockets tell of it, and when they tell nothing."""

import os
import select
import socket
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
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
    handle = SimpleNamespace(net_connections=lambda kind: sockets if kind in ("tcp", "tcp4") else [])
    connection = BrokerConnection(SimpleNamespace(pid=os.getpid(), status=None, handle=handle))
    monkeypatch.setattr(procfs, "polled_files", lambda _: {9 if is_polled else 4: "socket:[1]"})

    connection.look(100, in_event_loop=True, pool_type=pool)
    sockets.clear()
    connection.look(101, in_event_loop=True, pool_type=pool)

    assert (connection.visible, connection.consuming) == (is_visible, None)


@pytest.mark.parametrize(("host", "table"), [("127.0.0.1", "tcp4"), ("::ffff:127.0.0.1", "tcp6")])
def test_a_consuming_worker_is_checked_in_one_table_where_a_dropped_connection_still_shows(
    monkeypatch, host, table
):
    monkeypatch.setattr(procfs, "has_loaded", lambda *_: False)  # Another test may have imported pycurl.
    theirs, tables = {}, []

    def net_connections(kind):
        tables.append(kind)
        return [each for each in psutil.Process().net_connections(kind) if each.fd in theirs]

    handle = SimpleNamespace(net_connections=net_connections)
    connection = BrokerConnection(SimpleNamespace(pid=os.getpid(), status=None, handle=handle))

    def look(now):
        tables.clear()
        connection.look(now, in_event_loop=True, pool_type="gevent")
        return connection.consuming

    with ExitStack() as stack:
        broker = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        epoll = stack.enter_context(select.epoll())
        for _ in range(2):
            client = stack.enter_context(socket.create_connection((host, broker.getsockname()[1])))
            epoll.register(client, select.EPOLLIN)
            theirs[client.fileno()] = stack.enter_context(broker.accept()[0])
        assert [look(100), look(110), look(150), look(190)] == [None, True, True, True]
        assert tables == [table]

        for descriptor, each in theirs.items():
            each.close()
            select.select([descriptor], [], [], 10)
        assert connection.has_been_dropped()
        assert look(230) is False
