"""Connecting to Redis, the same way on both sides."""

from collections import deque
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from types import SimpleNamespace
from typing import Any, cast

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis, SSLConnection, UnixDomainSocketConnection
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool, SentinelManagedConnection
from redis.backoff import NoBackoff
from redis.commands.core import AsyncScript
from redis.credentials import CredentialProvider

from heartbeat.credentials import Login, Tls
from heartbeat.redis_address import RedisAddress, Sentinels
from heartbeat.urls import Server


def connect(address: RedisAddress) -> Redis:
    """A client that fails fast: every caller is a loop, whose next turn is the retry."""
    options: dict[str, Any] = _options(address, address.login) | {"db": address.database}
    pool: ConnectionPool
    if address.sentinels:
        pool = _MasterPool(address, address.sentinels, tls=address.tls, **options)
    elif address.socket_path:
        pool = ConnectionPool(UnixDomainSocketConnection, path=address.socket_path, **options)
    else:
        pool = _DirectPool(address.servers, tls=address.tls, **options)
    return Redis.from_pool(pool)


def load_script(redis: Redis, package: str, *names: str) -> AsyncScript:
    """The named Lua files, joined into one script."""
    return redis.register_script(_read_script(package, names))


def _options(address: RedisAddress, login: Login) -> dict[str, Any]:
    return {
        "protocol": 2,
        "socket_timeout": address.timeout_seconds,
        "socket_connect_timeout": address.connect_seconds,
        "retry": Retry(NoBackoff(), 0),
        "credential_provider": _Credentials(login) if login != Login() else None,
        "driver_info": None,  # It would need CLIENT in the ACL.
    }


class _Credentials(CredentialProvider):
    def __init__(self, login: Login) -> None:
        self._login = login

    async def get_credentials_async(self) -> tuple[str] | tuple[str, str]:
        username, password = self._login.username, self._login.current_password() or ""
        return (username, password) if username else (password,)


class _Securable(SSLConnection):
    """A connection with our own TLS, or none. redis-py's own has no setting for the server's name."""

    def __init__(self, *, tls: Tls | None, **options: Any) -> None:
        super().__init__(**options)
        self.ssl_context = cast(Any, SimpleNamespace(get=tls.context if tls else lambda: None))


class _Direct(_Securable):
    def __init__(self, *, pool: "_DirectPool", **options: Any) -> None:
        super().__init__(**options)
        self._pool = pool

    async def connect_check_health(self, *arguments: Any, **options: Any) -> None:
        if self.is_connected:
            return
        servers = self._pool.servers
        self.host, self.port = server = servers[0]
        try:
            await super().connect_check_health(*arguments, **options)
        except (exceptions.ConnectionError, exceptions.TimeoutError):
            servers.rotate(-1 if servers[0] == server else 0)
            raise

    async def read_response(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await super().read_response(*arguments, **options)
        except exceptions.TimeoutError:
            if len(self._pool.servers) > 1:
                await self._move_on()
            raise
        except exceptions.ResponseError as error:
            if "read only replica" not in str(error):  # From a script, Redis 6.2 gives it no code.
                raise
            await self._move_on()  # After a provider's failover, the same name leads to the new master.
            raise exceptions.ConnectionError(str(error)) from None

    async def _move_on(self) -> None:
        if self._pool.servers[0] == (self.host, self.port):
            self._pool.servers.rotate(-1)
            await self._pool.disconnect()


class _DirectPool(ConnectionPool):
    """A pool that stays with one server until that fails and then tries the next, as Celery does."""

    def __init__(self, servers: Iterable[Server], **options: Any) -> None:
        super().__init__(_Direct, pool=self, **options)
        self.servers = deque(servers)


class _ToMaster(SentinelManagedConnection, _Securable):
    pass


class _SentinelClient(Redis):
    def __repr__(self) -> str:
        """The sentinel's address alone, which is quoted in the error when none names a master."""
        return str(self.connection_pool.connection_kwargs["pool"].servers[0])


class _MasterPool(SentinelConnectionPool):
    def __init__(self, address: RedisAddress, sentinels: Sentinels, **options: Any) -> None:
        theirs: dict[str, Any] = _options(address, sentinels.login) | {"tls": sentinels.tls}
        manager = Sentinel([])
        manager.sentinels = [
            _SentinelClient.from_pool(_DirectPool([server], **theirs)) for server in address.servers
        ]
        super().__init__(sentinels.master_name, manager, connection_class=_ToMaster, **options)  # type: ignore[no-untyped-call]

    async def aclose(self) -> None:
        await super().aclose()
        await self.sentinel_manager.aclose()


@cache
def _read_script(package: str, names: tuple[str, ...]) -> str:
    return "".join(files(package).joinpath(name).read_text("utf-8") for name in names)
