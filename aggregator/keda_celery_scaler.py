"""Translates the variables of klippa-app/keda-celery-scaler into our settings.

Ours win where both are set.
"""

import re
from collections.abc import Mapping
from urllib.parse import quote, urlencode

from aggregator.fleet.celery.queue_map import parse_queue_map
from heartbeat.errors import UsageError
from heartbeat.redis_address import MAX_TIMEOUT_SECONDS
from heartbeat.settings import split_names, unquote
from heartbeat.urls import Server, boolean

PREFIX = "KCS_"
_LOG_LEVELS = {
    **dict.fromkeys(("panic", "fatal", "error"), "error"),
    **dict.fromkeys(("warn", "warning"), "warning"),
    "info": "info",
    **dict.fromkeys(("debug", "trace"), "debug"),
}
_SERVER = re.compile(r"(\w[\w-]*(?:\.[\w-]+)*\.?|\[[0-9a-fA-F]*:[0-9a-fA-F:]+\])(?::(\d{1,5}))?", re.ASCII)
# We sweep with every sample, and use a handful of connections. These are only checked.
_WITHOUT_EFFECT = ("WORKER_CLEANUP_INTERVAL", "REDIS_CONNECTIONS_MIN", "REDIS_CONNECTIONS_MAX")


def translate(environment: Mapping[str, str], *, given: set[str]) -> dict[str, object]:
    """Our settings for an environment's KCS_ variables, except those in `given`, which are set already."""
    variables = _Variables(environment)
    if not variables:
        return {}
    for name in _WITHOUT_EFFECT:
        variables.number(name)
    translators = {
        "redis_url": _redis_url,
        "log_level": lambda each: _LOG_LEVELS[each.choice("LOG_LEVEL", *_LOG_LEVELS) or "info"],
        "stale_seconds": lambda each: each.number("WORKER_STALE_TIME"),
        "queue_map": _queue_map,
    }
    settings = {name: read(variables) for name, read in translators.items() if name not in given}
    return {name: value for name, value in settings.items() if value}


class _Variables:
    def __init__(self, environment: Mapping[str, str]) -> None:
        found = {
            name.removeprefix(PREFIX): text for name, text in environment.items() if name.startswith(PREFIX)
        }
        self._values = {
            name: text.rstrip("\r\n") if name.endswith("PASSWORD") else unquote(text)
            for name, text in found.items()
        }

    def __bool__(self) -> bool:
        # Kubernetes sets KCS_PORT and the like beside a Service named kcs.
        return any(name.startswith(("REDIS_", "WORKER_", "LOG_", "BROKER_")) for name in self._values)

    def text(self, name: str) -> str:
        return self._values.get(name, "")

    def choice(self, name: str, *words: str) -> str:
        if (word := self.text(name).lower()) and word not in words:
            raise UsageError(f"{PREFIX}{name} should be one of: {', '.join(words)}")
        return word

    def number(self, name: str) -> float:
        """A variable as a number. It is 0 if unset, which means the default to keda-celery-scaler too."""
        try:
            if 0 <= (number := float(self.text(name).removesuffix("s") or 0)) < 1e9:
                return number
        except ValueError:
            pass
        raise UsageError(f"{PREFIX}{name} should be a number, such as 5")

    def flag(self, name: str) -> bool:
        try:
            return boolean(self.text(name) or "false", name)
        except ValueError:
            raise UsageError(f"{PREFIX}{name} should be true or false") from None


def _queue_map(variables: _Variables) -> str:
    try:
        parse_queue_map(text := variables.text("WORKER_QUEUE_MAP"))
    except ValueError as error:
        raise UsageError(f"{PREFIX}WORKER_QUEUE_MAP {error}") from None
    return text


def _redis_url(variables: _Variables) -> str:
    variables.choice("BROKER_TYPE", "redis")
    is_sentinel = variables.choice("REDIS_TYPE", "standalone", "sentinel") == "sentinel"
    uses_tls = variables.flag("REDIS_TLS_ENABLED")
    options = {
        "username": variables.text("REDIS_USERNAME"),
        "password": variables.text("REDIS_PASSWORD"),
        "ssl": "true" if uses_tls else "",
        "ssl_server_hostname": variables.text("REDIS_TLS_SERVERNAME") if uses_tls else "",
        "socket_connect_timeout": _timeout(variables, "DIAL", 5),
        "socket_timeout": max(_timeout(variables, "READ", 3), _timeout(variables, "WRITE", 3)),
    }
    if is_sentinel:
        if not variables.text("REDIS_MASTER"):
            raise UsageError(f"{PREFIX}REDIS_MASTER is required with {PREFIX}REDIS_TYPE=sentinel")
        options["master_name"] = variables.text("REDIS_MASTER")
        options["sentinel_username"] = variables.text("REDIS_SENTINELUSERNAME")
        options["sentinel_password"] = variables.text("REDIS_SENTINELPASSWORD")
    database = variables.number("REDIS_DB")
    if not database.is_integer():
        raise UsageError(f"{PREFIX}REDIS_DB should be a whole number")
    # It has always used only the first of several standalone servers.
    servers = _servers(variables, 26379) if is_sentinel else _servers(variables, 6379)[:1]
    query = urlencode({name: value for name, value in options.items() if value}, quote_via=quote)
    scheme = "sentinel" if is_sentinel else "redis"
    return ";".join(f"{scheme}://{server}/{database:.0f}" for server in servers) + f"?{query}"


def _timeout(variables: _Variables, name: str, default: float) -> float:
    """A timeout in seconds.

    That project's manual says seconds and its code reads milliseconds, so we take both.
    """
    number = variables.number(f"REDIS_TIMEOUTS_{name}") or float(default)
    return number / 1000 if number > MAX_TIMEOUT_SECONDS else number


def _servers(variables: _Variables, default_port: int) -> list[Server]:
    found = [_SERVER.fullmatch(item) for item in split_names(variables.text("REDIS_SERVER")) or ["localhost"]]
    servers = [Server(each[1].strip("[]"), int(each[2] or default_port)) for each in found if each]
    if len(servers) < len(found) or not all(0 < server.port < 2**16 for server in servers):
        raise UsageError(
            f"{PREFIX}REDIS_SERVER should be like host:6379,other:6379; for a URL, set HEADROOM_REDIS_URL"
        )
    return servers
