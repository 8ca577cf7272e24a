"""moto's server, made to carry out one SQS call at a time. Run it with moto's own flags.

moto serves each request on a thread, and locks nothing. On a busy machine it gives one message to two polls,
and a delete can undo a send or another delete. A ledger would blame Headroom for those.
"""

from threading import Condition
from unittest.mock import patch

from moto import server
from moto.core.common_types import TYPE_RESPONSE
from moto.sqs.models import Queue
from moto.sqs.responses import SQSResponse

_turn = Condition()
_call_action = SQSResponse.call_action


def _call_in_turn(response: SQSResponse) -> TYPE_RESPONSE:
    with _turn:
        return _call_action(response)


if __name__ == "__main__":
    # A long poll gives up its turn until any message is sent. moto's own wait ends at once, so that the poll
    # would keep its turn, if a queue has messages that it may not give out.
    with (
        patch("moto.sqs.models.Condition", lambda: _turn),
        patch.object(Queue, "wait_for_messages", lambda _, timeout: _turn.wait(timeout)),
        patch.object(SQSResponse, "call_action", _call_in_turn),
    ):
        server.main()
