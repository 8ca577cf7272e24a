"""Redis as it is run in production: with TLS, with ACL users, and behind Sentinel."""

import re
from urllib.parse import urlencode

import redis

from headroom.local.processes import LOOPBACK, REDIS_SERVER, free_port, is_listening, wait_until
from tests.support.certificates import SERVER_NAME, Certificates
from tests.support.stage import ROOT

ACLS = {
    role: rules.split()
    for role, rules in re.findall(
        r"```acl (\w+)\n(.*?)```", "".join(each.read_text() for each in ROOT.glob("docs/*/*.md")), re.DOTALL
    )
}
"""As the manual gives them."""


def add_user(client, name, password, *roles):
    rules = [rule for role in roles for rule in ACLS[role]]
    client.execute_command("ACL SETUSER", name, "reset", "resetchannels", "on", f">{password}", *rules)


class Servers:
    """Each speaks only TLS."""

    def __init__(self, stage, *, wants_certificate=True):
        self._stage = stage
        self._auth_clients = f"tls-auth-clients {'yes' if wants_certificate else 'no'}"
        self.certificates = Certificates.made_in(stage.folder / "tls")
        self.query = urlencode(self.certificates.options | {"ssl_server_hostname": SERVER_NAME})
        self.celery_ssl = self.certificates.options | {
            "ssl_cert_reqs": "required",
            "ssl_check_hostname": False,
        }
        self.processes = {}

    def start(self, *lines, flags=()):
        port, (cert, key) = free_port(), self.certificates.server
        tls = [f"tls-cert-file {cert}", f"tls-key-file {key}", f"tls-ca-cert-file {self.certificates.ca}"]
        common = [f"bind {LOOPBACK}", "port 0", f"tls-port {port}", "tls-replication yes", *tls]
        path = self._stage.folder / f"{port}.conf"
        path.write_text("\n".join([*common, self._auth_clients, f"dbfilename {port}.rdb", *lines, ""]))
        self.processes[port] = self._stage.processes.start("redis", [REDIS_SERVER, path, *flags])
        wait_until(lambda: is_listening(port), "Redis to listen")
        return port

    def client(self, port, password=None):
        client = redis.Redis(LOOPBACK, port, password=password, ssl=True, **self.celery_ssl)
        return self._stage.enter_context(client)


class SentinelGroup(Servers):
    """A master, a replica and three sentinels, with a password for each kind."""

    def __init__(self, stage, **options):
        super().__init__(stage, **options)
        login = "requirepass master-pw", "masterauth master-pw", "repl-diskless-sync-delay 0", 'save ""'
        self.master = self.start(*login)
        self.replica = self.start(*login, f"replicaof {LOOPBACK} {self.master}")
        wait_until(lambda: self.is_replicated(), "the replica to follow")
        config = [
            "requirepass sentinel-pw",
            f"user watcher on >watcher-pw {' '.join(ACLS['sentinel'])}",
            f"sentinel monitor main {LOOPBACK} {self.master} 2",
            "sentinel auth-pass main master-pw",
            "sentinel down-after-milliseconds main 3000",
            "sentinel failover-timeout main 3000",
        ]
        self.sentinels = [self.start(*config, flags=["--sentinel"]) for _ in range(3)]
        self._watchers = [self.client(port, "sentinel-pw") for port in self.sentinels]
        wait_until(self._are_acquainted, "the sentinels to meet")
        self.celery_url = ";".join(f"sentinel://:master-pw@{LOOPBACK}:{port}/1" for port in self.sentinels)
        watcher = "sentinel_username=watcher&sentinel_password=watcher-pw"
        self.url = f"{self.celery_url}?master_name=main&{watcher}&{self.query}"
        sentinel_kwargs = {"password": "sentinel-pw", "ssl": True, **self.celery_ssl}
        self.transport_options = {"master_name": "main", "sentinel_kwargs": sentinel_kwargs}

    def is_replicated(self):
        master = self.client(self.master, "master-pw")
        return master.set("replicated", 1) and master.wait(1, 500)

    def named_master(self):
        return self._watchers[0].sentinel_masters()["main"]["port"]

    def _are_acquainted(self):
        states = [each.sentinel_masters()["main"] for each in self._watchers]
        return all((state["num-other-sentinels"], state["num-slaves"]) == (2, 1) for state in states)
