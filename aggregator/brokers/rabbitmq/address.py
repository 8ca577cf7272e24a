"""Where a RabbitMQ and its management API are, and how to get in."""

from dataclasses import dataclass

from heartbeat.credentials import TLS_OPTIONS, Login, Tls, tls_from
from heartbeat.urls import Server, boolean, scheme_of, split_url

SCHEMES = ("amqp", "amqps", "pyamqp", "librabbitmq")
# All but the first three tune a worker's client, and may stay in a URL that is shared with it.
_OPTIONS = {
    *TLS_OPTIONS,
    "ssl",
    "login_method",
    "heartbeat",
    "connect_timeout",
    "failover_strategy",
    "insist",
}
_MANAGEMENT_EXAMPLE = "http://[user:password@]host:15672"


@dataclass(frozen=True, slots=True)
class RabbitAddress:
    """The servers, vhost and login of a RabbitMQ."""

    servers: tuple[Server, ...]
    vhost: str
    login: Login
    login_method: str | None
    tls: Tls | None


@dataclass(frozen=True, slots=True)
class ManagementAddress:
    """The root URL and login of a management API."""

    root: str
    login: Login | None
    """None if it is the broker's own login."""
    tls: Tls | None


def parse_amqp_url(text: str) -> RabbitAddress:
    """Read --broker-url. Raises ValueError, in words that never quote the URL."""
    url = split_url(text, example="amqp://user:password@host:5672/vhost")
    url.allow_options(_OPTIONS)
    is_asked_for = url.scheme == "amqps" or boolean(url.options.get("ssl", "false"), "ssl")
    tls = tls_from(url.options, is_asked_for=is_asked_for)
    return RabbitAddress(
        servers=url.servers(default_port=5671 if tls else 5672),
        vhost=url.path[1:] or "/",
        login=Login(url.username or "guest", url.password or "guest"),
        login_method=url.options.get("login_method"),
        tls=tls,
    )


def parse_management_url(text: str) -> ManagementAddress:
    """Read --management-url. Raises ValueError, in words that never quote the URL."""
    if scheme_of(text) not in ("http", "https"):
        raise ValueError(f"should look like {_MANAGEMENT_EXAMPLE}")
    url = split_url(text, example=_MANAGEMENT_EXAMPLE)
    url.allow_options(TLS_OPTIONS if url.scheme == "https" else ())
    [server, *others] = url.servers(default_port=443 if url.scheme == "https" else 80)
    if others:
        raise ValueError("should name one server, or the Service in front of them")
    return ManagementAddress(
        root=f"{url.scheme}://{server}{url.path.rstrip('/').removesuffix('/api')}",
        login=Login(url.username, url.password) if url.username else None,
        tls=tls_from(url.options, is_asked_for=url.scheme == "https"),
    )
