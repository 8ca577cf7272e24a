"""A real RabbitMQ, with its management API and a TLS port, on loopback."""

import base64
import json
import os
import shutil
import signal
import subprocess
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from headroom.local.processes import LOOPBACK, free_port, is_listening, wait_until
from tests.support.certificates import Certificates

ADMIN = "admin:s3cret"
# The rabbitmq-server on Debian's PATH is a wrapper, which changes to the system's own user and folders.
_DEBIAN = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")

_CONFIG = """
listeners.tcp.1 = {host}:{ports.amqp}
listeners.ssl.1 = {host}:{ports.amqps}
ssl_options.cacertfile = {ca}
ssl_options.certfile = {cert}
ssl_options.keyfile = {key}
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
management.tcp.ip = {host}
management.tcp.port = {ports.http}
management.ssl.ip = {host}
management.ssl.port = {ports.https}
management.ssl.cacertfile = {ca}
management.ssl.certfile = {cert}
management.ssl.keyfile = {key}
distribution.listener.interface = {host}
default_user = admin
default_pass = s3cret
log.console = true
log.file = false
"""


@dataclass(frozen=True)
class Rabbit:
    """Where one listens. Any process can use it."""

    amqp: int
    amqps: int
    http: int
    https: int
    tls_options: dict

    def api(self, method, path, body=None):
        headers = {
            "Authorization": f"Basic {base64.b64encode(ADMIN.encode()).decode()}",
            "Content-Type": "application/json",
        }
        connection = HTTPConnection(LOOPBACK, self.http, timeout=60)
        try:
            connection.request(method, f"/api/{path}", None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read()
        finally:
            connection.close()
        assert response.status < 300 or response.status == 404, text
        return json.loads(text) if response.status == 200 else {}


class RabbitServer:
    """RABBITMQ_SERVER names a RabbitMQ 4, in place of the system's."""

    def __init__(self, processes, also_on=None):
        self._processes, folder = processes, processes.folder / "rabbitmq"
        certificates = Certificates.made_in(folder)
        self.rabbit = Rabbit(*(free_port() for _ in range(4)), certificates.options)
        cert, key = certificates.server
        text = _CONFIG.format(host=LOOPBACK, ports=self.rabbit, ca=certificates.ca, cert=cert, key=key)
        text += f"listeners.tcp.2 = {also_on}:{self.rabbit.amqp}\n" * bool(also_on)
        if os.environ.get("RABBITMQ_SERVER"):
            # As RabbitMQ 4.3 does by default.
            text += "deprecated_features.permit.transient_nonexcl_queues = false\n"
        (folder / "rabbitmq.conf").write_text(text)
        (folder / "plugins").write_text("[rabbitmq_management].")
        program = os.environ.get("RABBITMQ_SERVER") or (_DEBIAN.exists() and _DEBIAN)
        self._program = Path(program or shutil.which("rabbitmq-server") or "")
        assert self._program.is_file(), "install rabbitmq-server, or run `make rabbitmq`"
        epmd_port = free_port()
        self._env = {
            "PATH": f"{self._program.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
        }
        # Ours, or Erlang would start one that outlives us.
        epmd = shutil.which("epmd", path=self._env["PATH"])
        processes.start("epmd", [epmd, "-address", LOOPBACK, "-port", str(epmd_port)])
        wait_until(lambda: is_listening(epmd_port), "epmd to listen")
        self.start()

    def start(self):
        self._server = self._processes.start("rabbitmq", [self._program], self._env)
        ports = self.rabbit.amqp, self.rabbit.amqps, self.rabbit.http, self.rabbit.https
        wait_until(lambda: all(map(is_listening, ports)), "RabbitMQ to listen", seconds=120)

    def sound_alarm(self, *, on=True):
        """The disk alarm, which blocks every connection that publishes, as the memory alarm does."""
        command = [self._program.with_name("rabbitmqctl"), "set_disk_free_limit", "900000GB" if on else "1MB"]
        subprocess.run(command, env=self._env | {"LANG": "C.UTF-8"}, check=True, capture_output=True)

    def stop(self):
        self._server.send_signal(signal.SIGTERM)
        self._server.wait(60)
        self._processes.kill(self._server)
