"""Where a Redis is and how to get in, from any of the URLs that Celery accepts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from heartbeat.credentials import TLS_OPTIONS, Login, Tls, check_password_file, tls_from
from heartbeat.urls import Server, Url, boolean, scheme_of, split_url

TIMEOUT_SECONDS = 2.0
"""Every caller tries again at its next turn, so a call fails within one heartbeat."""
MAX_TIMEOUT_SECONDS = 60.0
"""A URL that is shared with workers may have a timeout of hours, which would hide an outage."""
CLUSTER_REFUSAL = (
    "Redis Cluster is not supported, as Celery's Redis transport does not support it either: "
    "use one Redis, with Sentinel or your provider's failover"
)
_SOCKET_SCHEMES = ("redis+socket", "socket", "unix")
SCHEMES = ("redis", "rediss", "sentinel", *_SOCKET_SCHEMES)
EXAMPLE = "redis://[user:password@]host:6379/0"
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password", "sentinel_password_file")
_OPTIONS = {
    *TLS_OPTIONS,
    *_SENTINEL_OPTIONS,
    *("db", "virtual_host", "username", "password", "master_name", "ssl"),
    *("socket_timeout", "socket_connect_timeout"),
    # These tune a worker's client, and may stay in a URL that is shared with it.
    *("health_check_interval", "max_connections", "retry_on_timeout", "socket_keepalive", "client_name"),
    *("heartbeat", "connect_timeout", "failover_strategy", "insist", "login_method", "protocol"),
    "credential_provider",
}


class SentinelOptions(BaseModel):
    """Those of broker_transport_options that find the master. The rest may be given, and are ignored."""

    model_config = ConfigDict(frozen=True)

    master_name: str | None = None
    sentinel_kwargs: Mapping[str, object] | None = Field(None, repr=False)


@dataclass(frozen=True, slots=True)
class Sentinels:
    """How to ask Redis's sentinels for the master."""

    master_name: str
    login: Login
    tls: Tls | None


@dataclass(frozen=True, slots=True)
class RedisAddress:
    """All that it takes to connect to one Redis database."""

    servers: tuple[Server, ...]
    """The sentinels; or the one server, and any others to fail over to. None with a socket."""
    socket_path: str | None
    database: int
    login: Login
    tls: Tls | None
    sentinels: Sentinels | None
    timeout_seconds: float
    connect_seconds: float
    has_credential_provider: bool = False

    def with_password(self, password: SecretStr | None, file: Path | None, *, flag: str) -> "RedisAddress":
        """This address with any password that is given apart. Raises ValueError if it needs one."""
        if self.has_credential_provider and not (password or file):
            raise ValueError(
                f"--{flag}-url has credential_provider, which is code in your app that Headroom cannot run: "
                f"give a password or token in --{flag}-password-file, which is read for each connection"
            )
        return replace(self, login=self.login.overridden(password, file))

    @property
    def identity(self) -> object:
        """A value that is equal for all addresses of one database, whatever their logins."""
        master_name = self.sentinels and self.sentinels.master_name
        return frozenset(self.servers), self.socket_path, master_name, self.database


def parse_redis_url(text: str, given: SentinelOptions) -> RedisAddress:
    """Read a Redis URL. Raises ValueError for one that would fail later, or silently mean something else."""
    if "cluster" in scheme_of(text) and "://" in text:
        raise ValueError(f"names a cluster, and {CLUSTER_REFUSAL}")
    if scheme_of(text) not in SCHEMES:
        raise ValueError(f"should look like {EXAMPLE}, or begin rediss://, sentinel:// or redis+socket://")
    url = split_url(text, example=EXAMPLE)
    url.allow_options(_OPTIONS)
    options, is_socket = url.options, url.scheme in _SOCKET_SCHEMES
    tls = tls_from(options, is_asked_for=url.scheme == "rediss" or _asks_for_tls(options))
    if is_socket and (tls or url.hosts != (("localhost", None),) or not url.path.strip("/")):
        raise ValueError("should look like redis+socket:///path/to/redis.sock?virtual_host=0, with no TLS")
    sentinels = _sentinels(url, given, tls) if url.scheme == "sentinel" else None
    return RedisAddress(
        servers=() if is_socket else url.servers(default_port=26379 if sentinels else 6379),
        socket_path=url.path if is_socket else None,
        database=_database(
            options.get("db") or options.get("virtual_host") or ("" if is_socket else url.path)
        ),
        login=Login(url.username or options.get("username"), url.password or options.get("password")),
        # Celery has the master's TLS in a setting apart. Sentinels that use TLS name a master that does.
        tls=tls or (sentinels.tls if sentinels else None),
        sentinels=sentinels,
        timeout_seconds=_seconds(options, "socket_timeout"),
        connect_seconds=_seconds(options, "socket_connect_timeout"),
        has_credential_provider="credential_provider" in options,
    )


def _asks_for_tls(options: Mapping[str, str]) -> bool:
    return boolean(options.get("ssl", "false"), "ssl")


def _sentinels(url: Url, given: SentinelOptions, tls: Tls | None) -> Sentinels:
    master_name = url.options.get("master_name") or given.master_name
    if not master_name:
        raise ValueError("should name its master: add ?master_name=NAME, or give it in --transport-options")
    kwargs: dict[str, str] = {}
    # The options may be about the broker's master, and this URL about another.
    if given.sentinel_kwargs is not None and given.master_name in (None, master_name):
        kwargs = {name: str(value) for name, value in given.sentinel_kwargs.items() if value is not None}
        tls = tls_from(kwargs, is_asked_for=True) if _asks_for_tls(kwargs) else None
    username, password, file = (url.options.get(name) for name in _SENTINEL_OPTIONS)
    try:
        path = check_password_file(Path(file)) if file else None
    except ValueError as error:
        raise ValueError(f"has a sentinel_password_file that {error}") from None
    login = Login(username or kwargs.get("username"), password or kwargs.get("password"), path)
    return Sentinels(master_name, login, tls)


def _database(text: str) -> int:
    number = text.strip("/") or "0"
    if not (number.isascii() and number.isdecimal() and len(number) < 10):
        raise ValueError("should end in a database number, such as /0")
    return int(number)


def _seconds(options: Mapping[str, str], name: str) -> float:
    try:
        seconds = float(options.get(name, TIMEOUT_SECONDS))
    except ValueError:
        seconds = 0
    if not seconds > 0:
        raise ValueError(f"should have a positive number of seconds for {name}")
    return min(seconds, MAX_TIMEOUT_SECONDS)
