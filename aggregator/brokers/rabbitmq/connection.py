"""An AMQP connection for asyncio. kombu blocks, so each has a thread to itself."""

import asyncio
import ssl
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from kombu import Connection

from aggregator.brokers.rabbitmq.address import RabbitAddress
from heartbeat.credentials import Tls

TIMEOUT_SECONDS = 2.0
"""The limit on a connect or a read. A sample must fail well before its snapshot would be too old."""
_HEARTBEAT_SECONDS = 30
"""The AMQP heartbeat, by which RabbitMQ drops a vanished replica's queues. Our own traffic keeps it up."""

T = TypeVar("T")
Channel = Any


class RabbitError(OSError):
    """Any failure on the way to RabbitMQ, or a refusal by it."""


class AmqpConnection:
    """Connects when it is first needed, and again after a failure."""

    def __init__(self, address: RabbitAddress) -> None:
        self._address = address
        self._servers = deque(address.servers)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="amqp")
        self._connection: Connection | None = None

    async def call(self, job: Callable[[Channel], T]) -> T:
        """Run a job on the connection's channel. After a failure, the next job goes to the next server."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, job)

    def disconnect(self) -> None:
        """End the present connection, if there is one, without waiting. The next job opens another."""
        self._thread.submit(self._say_goodbye)

    def close(self) -> None:
        """Close the connection and end its thread, without waiting for either."""
        self.disconnect()
        self._thread.shutdown(wait=False)

    def _run(self, job: Callable[[Channel], T]) -> T:
        try:
            return job((self._connection or self._connect()).default_channel)
        except Exception as error:  # py-amqp lets through whatever a strange frame makes of its parser.
            server = self._servers[0]
            self._servers.rotate(-1)
            self._drop()
            raise RabbitError(f"RabbitMQ at {server}: {error}") from None

    def _connect(self) -> Connection:
        address, server = self._address, self._servers[0]
        self._connection = connection = Connection(
            transport="pyamqp",
            hostname=server.host,
            port=server.port,
            userid=address.login.username,
            password=address.login.current_password(),
            login_method=address.login_method,
            virtual_host=address.vhost,
            ssl=_ssl_options(address.tls, server.host) if address.tls else False,
            connect_timeout=TIMEOUT_SECONDS,
            heartbeat=_HEARTBEAT_SECONDS,
            transport_options={"confirm_publish": True, "client_properties": {"connection_name": "headroom"}},
        )
        connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
        # With its read_timeout option, py-amqp would try again for ever.
        connection.connection.sock.settimeout(TIMEOUT_SECONDS)
        return connection

    def _say_goodbye(self) -> None:
        with suppress(Exception):
            if self._connection:
                self._connection.release()
        self._drop()

    def _drop(self) -> None:
        connection, self._connection = self._connection, None
        with suppress(Exception):
            if connection:
                connection.collect()


def ping(channel: Channel) -> None:
    """A round trip that changes nothing, and needs no permission."""
    channel.basic_qos(0, 0, False)


def _ssl_options(tls: Tls, host: str) -> dict[str, object]:
    name = {"server_hostname": tls.server_name or host} if tls.verifies and tls.checks_name else {}
    return name | {
        "ca_certs": tls.ca_file,
        "certfile": tls.cert_file,
        "keyfile": tls.key_file,
        "cert_reqs": ssl.CERT_REQUIRED if tls.verifies else ssl.CERT_NONE,
    }
