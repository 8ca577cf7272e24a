"""Gives a dead worker's tasks back to SQS by their receipt handles, and sends parked tasks again."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from aggregator.brokers.kombu_format import envelope_of, parsing
from aggregator.brokers.protocols import Delivery, Envelope, RefusedError
from aggregator.brokers.sqs.address import FIFO, SqsAddress
from aggregator.brokers.sqs.client import SqsClient, SqsError
from aggregator.brokers.sqs.queues import SqsQueues
from aggregator.model.queue import QueuePolicy

_LAPSED = (
    "ReceiptHandleIsInvalid",
    "InvalidParameterValue",
    "AWS.SimpleQueueService.MessageNotInflight",
    "MessageNotInflight",
)
"""The codes for a message that is no longer held under a handle."""
_LONGEST_POLL_SECONDS = 20
"""SQS's own limit on a long poll."""
_REFUSED = ("InvalidParameterValue", "InvalidMessageContents", "MissingParameter")
"""The codes for a message that SQS will never take."""


class SqsRecovery(NamedTuple):
    """The Restorer and the Requeuer for SQS."""

    client: SqsClient
    address: SqsAddress
    queues: SqsQueues
    now: Callable[[], float]

    async def held_message(self, delivery: Delivery) -> bytes | None:
        """Empty for a task that is held, since SQS shows no message without delivering it.

        Past the visibility timeout it may be another worker's, and is left alone.
        """
        timeout = self.queues.policies.get(delivery.queue, QueuePolicy()).visibility_timeout or math.inf
        return b"" if delivery.received_at and self.now() - delivery.received_at < timeout else None

    async def restore(self, delivery: Delivery, message: bytes) -> bool:
        """Make a held task visible, once the dead worker's last poll can no longer hide it again."""
        seconds = min(_LONGEST_POLL_SECONDS, math.ceil(delivery.poll_seconds))
        return await self._with_handle("ChangeMessageVisibility", delivery, VisibilityTimeout=seconds)

    async def discard(self, delivery: Delivery) -> None:
        """Delete a held task."""
        await self._with_handle("DeleteMessage", delivery)

    def envelope_of(self, message: bytes, queue: str) -> Envelope:
        """What parking needs to know of a message."""
        return envelope_of(message)

    async def requeue(self, message: bytes, *, queue: str, ticket: str) -> None:
        """Send a parked task. Should we die before it is unparked, only a FIFO queue knows it again."""
        with parsing():
            copy = json.loads(message)
            parameters = {"MessageBody": copy["body"], **copy["sqs"]}
        parameters |= {"MessageDeduplicationId": ticket} if queue.endswith(FIFO) else {}
        try:
            await self.client.call("SendMessage", self.address.name_of(queue), **parameters)
        except SqsError as error:
            if error.is_denied or error.is_missing or error.code in _REFUSED:
                raise RefusedError(str(error)) from None
            raise

    async def _with_handle(self, action: str, delivery: Delivery, **parameters: Any) -> bool:
        """Act on a held task. Returns False if no later try would do better: the timeout then returns it."""
        try:
            await self.client.call(
                action,
                self.address.name_of(delivery.queue),
                ReceiptHandle=delivery.tag,
                **parameters,
            )
        except SqsError as error:
            if error.is_denied or error.is_missing or error.code in _LAPSED:
                return False
            raise
        return True
