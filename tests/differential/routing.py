"""Each kind of routing as Celery's queues. Producers and workers share it, so it imports only kombu."""

from kombu import Exchange, Queue
from kombu.common import Broadcast


def queues_for(routing, arguments):
    """The queues `a` and `b`, and for a broadcast one more."""
    if routing in ("topic", "fanout"):
        exchange = Exchange("copies", type=routing)
        return [Queue(name, exchange, "job.*", queue_arguments=arguments) for name in "ab"]
    queues = [Queue(name, Exchange(name), name, queue_arguments=arguments) for name in "ab"]
    return queues + [Broadcast("everyone", queue="everyone")] * (routing == "broadcast")
