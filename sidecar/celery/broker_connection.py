"""Whether a worker is connected to its broker, told from its sockets and not from the broker."""

from collections import Counter
from typing import Literal

import psutil

from sidecar.proc import procfs
from sidecar.proc.processes import Process

SETTLE_SECONDS = 2.0
"""How long a worker must poll the broker to count as consuming: its greeting of others takes a second."""
_HANDSHAKE_SECONDS = 5.0
"""How long a worker with a single connection must poll it to count as consuming.

Celery gives such a connection up if RabbitMQ has not answered by then.
"""
_AMQP_PORTS = (5671, 5672)
"""RabbitMQ's usual ports, with and without TLS."""
_HTTPS_PORT, _REDIS_PORTS = 443, (6379, 6380)
_UNIX = 0
"""Stands for the port of a Unix socket."""
_USUAL_PORTS = (*_AMQP_PORTS, *_REDIS_PORTS, _UNIX)
_RECHECK_SECONDS = 30.0
"""Between full looks at the sockets of a worker that seems unchanged, which are costly."""
_SAME_PORT_SECONDS = 60.0
"""How long after the broker is lost no other port passes for it. A gevent worker polls tasks' sockets too."""


class BrokerConnection:
    """Follows one worker's connection to its broker."""

    def __init__(self, process: Process, *, may_be_sqs: bool = True) -> None:
        self._may_be_sqs = may_be_sqs
        self._process = process
        self._sockets: dict[int, str] = {}
        self._port: int | None = None
        self._tables: list[Literal["tcp4", "tcp6"]] = ["tcp4", "tcp6"]
        """The kernel's tables of connections, with the likelier to have the broker's first."""
        self._checked_at = self._lost_at = 0.0
        self._polled_since: float | None = None
        self._settle_seconds = SETTLE_SECONDS
        self._sleeps: int | None = None
        self._is_http = False
        """Whether the broker is SQS, whose connections come and go, and so tell nothing."""
        self._shows_files = self._may_be_http = False
        self.consuming: bool | None = None
        """Whether it is consuming. None until it has been seen to, which some workers never are."""

    @property
    def visible(self) -> bool:
        """Whether its sockets would show it consuming. They may be hidden, and those to SQS may not tell."""
        return self._shows_files and not (self._may_be_http and self.consuming is None)

    @property
    def connected(self) -> bool:
        """Whether it polls the broker, though perhaps not yet for tasks."""
        return self._polled_since is not None

    def look(self, now: float, *, in_event_loop: bool, pool_type: str | None) -> None:
        """Bring `visible`, `connected` and `consuming` up to date."""
        sleeps = self._process.status.sleeps if self._process.status else None
        # RabbitMQ hangs up on a worker that is frozen, or deep in a solo task. That is no outage.
        could_notice = (not sleeps or sleeps != self._sleeps) and (in_event_loop or pool_type != "solo")
        is_due = could_notice and now - self._checked_at >= _RECHECK_SECONDS
        self._sleeps = sleeps
        if self.consuming and (self._is_http or (not is_due and self._same_sockets())):
            return
        self._checked_at = now
        polls_only_broker = pool_type in ("prefork", "threads", "solo")
        polled = procfs.polled_files(self._process.pid)
        self._shows_files = polled is not None
        same_port_only = not polls_only_broker and (
            bool(self.consuming) or now - self._lost_at < _SAME_PORT_SECONDS
        )
        port = self._find_broker(
            polled or {},
            same_port_only=same_port_only,
            is_waiting=in_event_loop and polls_only_broker,
            is_solo=pool_type == "solo",
        )
        if pool_type == "prefork" or not self._may_be_sqs:
            self._may_be_http = False
        elif self.consuming is None and not self._may_be_http:  # A poll of SQS can be too short to settle.
            self._may_be_http = (
                self._is_http_port(port) if polls_only_broker else self._may_call_sqs(polled or {})
            )
        if port is None:
            self._polled_since = None
            self._lost_at = now if self.consuming else self._lost_at
            self.consuming = None if self.consuming is None else False
            return
        # On a busy node its start takes longer, by as much as it is kept waiting.
        own_time = now - (procfs.seconds_starved(self._process.pid) or 0)
        if self._polled_since is None:
            self._polled_since = own_time
        # A prefork worker polls its children's pipes only once its event loop runs.
        polls_pool = sum(name.startswith("pipe:") for name in (polled or {}).values()) > 1
        # A solo worker with a backlog runs tasks from its first moment, and is never seen waiting.
        event_loop_runs = in_event_loop or pool_type in ("solo", None)
        if event_loop_runs and (polls_pool or own_time - self._polled_since >= self._settle_seconds):
            self.consuming, self._port, self._is_http = True, port, self._is_http_port(port)

    @property
    def sockets(self) -> set[str]:
        """The names of the broker's sockets, as last seen."""
        return set(self._sockets.values())

    @property
    def is_amqp(self) -> bool:
        """Whether the broker is on one of RabbitMQ's usual ports."""
        return self._port in _AMQP_PORTS

    def has_been_dropped(self) -> bool:
        """Whether the broker has closed a connection, and the worker has not noticed."""
        if self._is_http or not (self._port and self._sockets):
            return False
        established, pid = self._tcp_ports(), self._process.pid
        closed = (each for each in self._sockets if each not in established)
        return any(procfs.open_file(pid, descriptor) == self._sockets[descriptor] for descriptor in closed)

    def _is_http_port(self, port: int | None) -> bool:
        is_usual = port is None or port in _USUAL_PORTS
        return port == _HTTPS_PORT or (not is_usual and procfs.has_loaded(self._process.pid, "pycurl"))

    def _may_call_sqs(self, polled: dict[int, str]) -> bool:
        """Whether a gevent or eventlet worker has a connection that could be to SQS, or else be its app's."""
        return any(
            port == _HTTPS_PORT or (descriptor in polled and port not in _USUAL_PORTS)
            for descriptor, port in self._ports("tcp").items()
        )

    def _same_sockets(self) -> bool:
        """Whether the broker's sockets are still open. A worker closes them when it loses the broker."""
        pid = self._process.pid
        return all(procfs.open_file(pid, descriptor) == name for descriptor, name in self._sockets.items())

    def _find_broker(
        self, polled: dict[int, str], *, same_port_only: bool, is_waiting: bool, is_solo: bool
    ) -> int | None:
        """The port of the server that the worker polls. It connects to its broker before any task runs."""
        if not polled and not self.consuming:
            return None
        ports = self._tcp_ports()
        open_to = Counter(ports.values())
        polled_ports = [ports[descriptor] for descriptor in sorted(ports) if descriptor in polled]
        if self.consuming and self._port in open_to:
            port = self._port
        else:
            # A second connection is opened only after the broker has answered on the first.
            answering = [port for port in polled_ports if open_to[port] > 1]
            # With its events off, a worker has just the one to RabbitMQ.
            alone = [port for port in polled_ports if is_waiting or port in _AMQP_PORTS]
            port = next(
                (port for port in answering + alone if port == self._port or not same_port_only), None
            )
            self._settle_seconds = SETTLE_SECONDS if answering or is_waiting else _HANDSHAKE_SECONDS
        if port is None and is_waiting and self._port in (None, _UNIX):
            ports = self._ports("unix")
            port = _UNIX if len(ports.keys() & polled.keys()) > 1 else None  # One is kombu's own.
        ours = [descriptor for descriptor in ports if ports[descriptor] == port]
        watched = [descriptor for descriptor in ours if descriptor in polled] or ours
        # Any two of a solo worker's may be its tasks', and Celery's own are needed to tell its event loop.
        watched = watched if is_solo else watched[:2]
        self._sockets = {fd: procfs.open_file(self._process.pid, fd) or "" for fd in watched}
        return port

    def _tcp_ports(self) -> dict[int, int]:
        """The far ends of the connections in the broker's IP version, or in both until that is known.

        For each version the kernel walks a table of the whole node's, which is the sidecar's largest cost.
        """
        ports = self._ports(self._tables[0])
        if self.consuming and self._sockets and self._sockets.keys() <= ports.keys():
            return ports
        self._tables.reverse()
        return ports | self._ports(self._tables[0])

    def _ports(self, kind: Literal["tcp", "tcp4", "tcp6", "unix"]) -> dict[int, int]:
        """The far end of each connection, by descriptor."""
        try:
            connections = self._process.handle.net_connections(kind)
        except psutil.Error:
            return {}
        if kind == "unix":
            return {each.fd: _UNIX for each in connections}
        return {
            each.fd: each.raddr.port for each in connections if each.raddr and each.status == "ESTABLISHED"
        }
