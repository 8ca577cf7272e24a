"""Unacknowledged counts and rates, from the management API. A sample never waits long for it."""

import asyncio
import logging
import re
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

import aiohttp
from pydantic import AliasPath, BaseModel, Field, ValidationError
from yarl import URL

from aggregator.brokers.rabbitmq.address import ManagementAddress, RabbitAddress
from aggregator.brokers.rabbitmq.depths import MAX_NAME_BYTES
from aggregator.brokers.samples import Rates
from aggregator.model.queue import RATE_WINDOW_SECONDS
from heartbeat.outages import Outage
from heartbeat.waiting import cancel

log = logging.getLogger(__name__)

LAG_SECONDS = 10.0
"""How old the API's figures may be: a queue reports every 5 s, and reports are gathered as often."""
_POLL_SECONDS = 1.5
"""The time between polls of the API: a few for each of its updates, which adds little to their lag."""
_WAIT_SECONDS = 0.3
"""How long a sample waits for a poll, before it goes on with the last figures."""
_TIMEOUT_SECONDS = 5.0
"""The limit on one poll. Figures that take longer are as old as the next update."""
_PAGE_QUEUES = 500
"""The API's largest page."""
_PATTERN_BYTES = 1024
"""The longest filter that RabbitMQ takes, from 4.2.6."""
_LIMITS = ("message-ttl", "max-length", "max-length-bytes")
_ADVICE = {
    401: "check its user, who needs the management tag and access to the vhost",
    404: "check --management-url, and the vhost",
}

_Rate = Annotated[float, Field(allow_inf_nan=False)]
_Table = dict[str, Any] | tuple[()] | None
"""RabbitMQ writes an empty table as an empty list."""


@dataclass(frozen=True, slots=True)
class Statistics:
    """One queue's figures. Each is None where RabbitMQ has none: the queue is new, or its metrics are off."""

    unacknowledged: int | None = None
    rates: Rates | None = None
    limit: str | None = None
    """A setting of its policy by which it may drop tasks. No worker can see a policy."""
    most_messages: int | None = None
    """Its length limit, by its policy or its own arguments."""


class _Traffic(BaseModel):
    published: _Rate = Field(0, validation_alias=AliasPath("publish_details", "avg_rate"))
    delivered: _Rate = Field(0, validation_alias=AliasPath("deliver_get_details", "avg_rate"))


class _Queue(BaseModel):
    name: str
    messages_unacknowledged: int | None = Field(None, ge=0, lt=2**53)
    message_stats: _Traffic | list[Any] | None = None
    effective_policy_definition: _Table = None
    arguments: _Table = None

    @property
    def statistics(self) -> Statistics:
        traffic, rates = self.message_stats, None
        if isinstance(traffic, _Traffic) and traffic.model_fields_set:
            # A counter that starts afresh gives a negative rate.
            rates = Rates(max(0, traffic.published), max(0, traffic.delivered))
        policy = dict(self.effective_policy_definition or ())
        own = dict(self.arguments or ())
        lengths = [
            each for each in (policy.get("max-length"), own.get("x-max-length")) if isinstance(each, int)
        ]
        limit = next((each for each in _LIMITS if each in policy), None)
        return Statistics(self.messages_unacknowledged, rates, limit, min(lengths, default=None))


class _Page(BaseModel):
    items: list[_Queue]


class Management:
    """Polls the management API in the background."""

    def __init__(self, address: ManagementAddress, broker: RabbitAddress) -> None:
        self._url = URL(f"{URL(address.root)}/api/queues/{quote(broker.vhost, safe='')}", encoded=True)
        self._login = address.login or broker.login
        self._tls = address.tls
        self._session: aiohttp.ClientSession | None = None
        self._polling: asyncio.Task[None] | None = None
        self._polled_at = 0.0
        self._asked: frozenset[str] = frozenset()
        self._statistics: dict[str, Statistics] = {}
        self.outage = Outage(log, "read RabbitMQ's management API")

    async def aclose(self) -> None:
        """Stop any poll, and close the connections."""
        if self._polling:
            await cancel(self._polling)
        if self._session:
            await self._session.close()

    def most_messages(self, queue: str) -> int | None:
        """A queue's length limit, if it was known to have one at the last poll."""
        return self._statistics.get(queue, Statistics()).most_messages

    async def read(self, queues: Collection[str]) -> dict[str, Statistics]:
        """The latest statistics of these queues. There are none while the API fails."""
        is_due = time.monotonic() - self._polled_at > _POLL_SECONDS or not self._asked.issuperset(queues)
        if is_due and (not self._polling or self._polling.done()):
            self._polled_at, self._asked = time.monotonic(), frozenset(queues)
            self._polling = asyncio.create_task(self._poll(self._asked), name="management")
            await asyncio.wait([self._polling], timeout=_WAIT_SECONDS)
        return self._statistics

    async def _poll(self, queues: Collection[str]) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                pages = [await self._fetch(pattern) for pattern in name_patterns(queues)]
        except (OSError, aiohttp.ClientError, ValueError) as error:
            self._statistics = {}
            self.outage.note(error)
            if self._session:  # The next one reads the certificates again.
                session, self._session = self._session, None
                await session.close()
        else:
            self._statistics = {name: each for page in pages for name, each in page.items()}
            self.outage.end()

    async def _fetch(self, pattern: str) -> dict[str, Statistics]:
        if not self._session:
            connector = aiohttp.TCPConnector(ssl=self._tls.context() if self._tls else True)
            self._session = aiohttp.ClientSession(connector=connector)
        query: dict[str, str | int] = {
            "name": pattern,
            "use_regex": "true",
            "page": 1,
            "page_size": _PAGE_QUEUES,
            "enable_queue_totals": "true",
            "msg_rates_age": round(RATE_WINDOW_SECONDS),
            "msg_rates_incr": 5,
            "columns": ",".join(_Queue.model_fields),
        }
        login = self._login.username or "", self._login.current_password() or ""
        async with self._session.get(
            self._url.with_query(query),
            headers={"Authorization": aiohttp.encode_basic_auth(*login)},
            allow_redirects=False,
        ) as response:
            if response.status != 200:
                raise OSError(
                    f"it answers {response.status}: {_ADVICE.get(response.status, response.reason)}"
                )
            return statistics_of(await response.read())


def statistics_of(answer: bytes) -> dict[str, Statistics]:
    """Parse one page of /api/queues. Raises OSError for anything else."""
    try:
        return {queue.name: queue.statistics for queue in _Page.model_validate_json(answer).items}
    except ValidationError:
        raise OSError("its answer is not a list of queues: check --management-url") from None


def name_patterns(queues: Collection[str]) -> Iterator[str]:
    """Regular expressions that together match just these queues, and not each worker's own ones."""
    names = [re.escape(queue) for queue in sorted(queues) if len(queue.encode()) <= MAX_NAME_BYTES]
    batch = ""
    for name in names:
        if len(f"^({batch}|{name})$".encode()) > _PATTERN_BYTES:
            yield f"^({batch})$"
            batch = ""
        batch = f"{batch}|{name}" if batch else name
    if batch:
        yield f"^({batch})$"
