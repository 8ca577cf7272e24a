"""Counts the tasks in SQS's queues, with one request a second for each. It never receives a message."""

import asyncio
import json
import math
import time
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from types import MappingProxyType

from aggregator.brokers.held_totals import add_held_tasks
from aggregator.brokers.samples import Horizon, QueueSample
from aggregator.brokers.sightings import BEFORE_WE_LOOKED, Sighting
from aggregator.brokers.sqs.address import FIFO, LAG_SECONDS, SqsAddress
from aggregator.brokers.sqs.client import SqsClient, SqsError
from aggregator.model.fleet import Fleet
from aggregator.model.queue import QueuePolicy

_FRESH_SECONDS = 0.9
"""A sample that comes sooner uses the last answer, since each request is paid for."""
_PATIENCE_SECONDS, _STALE_SECONDS = 0.5, 5.0
"""How long a sample waits for the answers, and the oldest answer that it uses instead."""
_DEAD_LETTER_SECONDS, _DEAD_LETTER_LOOKS = 30.0, 120
"""A dead-letter queue is read so often, and compared with its least size in so many looks: an hour's."""
_COUNTS = tuple(f"ApproximateNumberOfMessages{each}" for each in ("", "NotVisible", "Delayed"))
_UNSEEN = "SQS shows no such queue, though it is in use: check the region, the account and sqs:GetQueueUrl"
_AT_RISK = (
    "has tasks that are held for about as long as its visibility timeout, after which SQS delivers them "
    "again: raise the queue's own VisibilityTimeout above your longest ETA and late-ack task"
)


class _Queue:
    """One queue's latest answer."""

    def __init__(self) -> None:
        self.counts, self.exists, self.failure = (0, 0, 0), False, "SQS has yet to answer"
        self.asked_at = self.answered_at = self.dead_letters_at = -math.inf
        self.asking: asyncio.Task[None] | None = None
        self.policy = QueuePolicy()
        self.dead_letters: deque[int] = deque(maxlen=_DEAD_LETTER_LOOKS)


class SqsQueues:
    """The QueueReader for SQS."""

    caught_up = True
    sightings: Mapping[str, Sighting] = MappingProxyType({})

    def __init__(self, client: SqsClient, address: SqsAddress) -> None:
        self._client, self._address = client, address
        self._queues: dict[str, _Queue] = {}

    @property
    def policies(self) -> dict[str, QueuePolicy]:
        """What each queue does with a task that is held for too long, or comes back too often."""
        return {name: each.policy for name, each in self._queues.items()}

    async def sample(self, queues: Collection[str], horizon: Horizon, fleet: Fleet) -> dict[str, QueueSample]:
        """Each queue's counts, with what its workers add. One that is slow to answer holds up no other."""
        self._queues = {name: self._queues.get(name) or _Queue() for name in queues}
        for name, queue in self._queues.items():
            if not queue.asking and time.monotonic() - queue.asked_at > _FRESH_SECONDS:
                queue.asked_at, queue.asking = time.monotonic(), asyncio.create_task(self._ask(name, queue))
        if asking := [each.asking for each in self._queues.values() if each.asking]:
            await asyncio.wait(asking, timeout=_PATIENCE_SECONDS)
        samples = {name: _sample_of(name, queue, fleet) for name, queue in self._queues.items()}
        in_flight = {name: queue.counts[1] for name, queue in self._queues.items()}
        await asyncio.to_thread(add_held_tasks, samples, in_flight, fleet)
        return samples

    async def has_grown(self, queues: Collection[str]) -> bool:
        """False: asking between samples would multiply the bill, for counts that are late anyway."""
        return False

    async def _ask(self, name: str, queue: _Queue) -> None:
        try:
            found = await self._attributes(self._address.name_of(name))
            queued, in_flight, delayed = (int(found[each]) for each in _COUNTS)
            queue.counts = (queued, in_flight, delayed)
            queue.exists = True
            queue.failure = ""
            queue.answered_at = time.monotonic()
            await self._read_policy(name, queue, found)
        except SqsError as error:
            is_expected = queue.exists or bool(self._address.options.predefined_queues)
            queue.failure = _UNSEEN * is_expected if error.is_missing else str(error)
            queue.answered_at = time.monotonic()
        except (ValueError, LookupError, TypeError, AttributeError):
            queue.failure = "the answer is not one of SQS's: check --broker-url"
        finally:
            queue.asking = None

    async def _read_policy(self, name: str, queue: _Queue, found: Mapping[str, str]) -> None:
        redrive = json.loads(found.get("RedrivePolicy") or "{}")
        target = str(redrive.get("deadLetterTargetArn", "")).rpartition(":")[2]
        if target and time.monotonic() - queue.dead_letters_at > _DEAD_LETTER_SECONDS:
            queue.dead_letters_at = time.monotonic()
            with suppress(SqsError):  # The client notes a refusal, and scaling does not need this.
                theirs = await self._attributes(target, beside=self._address.name_of(name))
                queue.dead_letters.append(int(theirs[_COUNTS[0]]))
        growth = queue.dead_letters[-1] - min(queue.dead_letters) if target and queue.dead_letters else 0
        queue.policy = QueuePolicy(float(found["VisibilityTimeout"]), target, growth)

    async def _attributes(self, name: str, beside: str = "") -> Mapping[str, str]:
        answer = await self._client.call("GetQueueAttributes", name, beside=beside, AttributeNames=["All"])
        return dict(answer["Attributes"])


def _sample_of(name: str, queue: _Queue, fleet: Fleet) -> QueueSample:
    (queued, _, delayed), groups = queue.counts, fleet.groups_of([name])
    doubt = queue.failure
    if not doubt and time.monotonic() - queue.answered_at > _STALE_SECONDS:
        doubt = "SQS is slow to answer: check the network between the aggregator and SQS"
    # AWS gives the same answer for a queue that is not there, and for one that we may not see.
    if not (doubt or queue.exists) and any(each.setup.is_ready and each.setup.is_exact for each in groups):
        doubt = _UNSEEN
    return QueueSample(
        queued=queued,
        queued_scheduled=delayed,
        declared=queue.exists or (bool(doubt) and set("*?").isdisjoint(name)),  # A pattern is no queue.
        may_be_deleted=doubt == _UNSEEN and not groups,
        estimated=True,
        shows_messages=False,
        queued_since=BEFORE_WE_LOOKED,
        consumers=sum(each.size for each in groups),
        lag_seconds=LAG_SECONDS,
        keeps_order=name.endswith(FIFO),
        queued_lag_seconds=LAG_SECONDS * (not name.endswith(FIFO)),
        at_risk=_AT_RISK
        if any(name in (each.setup.reading.overheld.value or ()) for each in groups)
        else None,
        doubt=doubt or None,
    )
