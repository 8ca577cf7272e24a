"""What a test does to its broker, the same way for both kinds."""

import json
import uuid
from contextlib import contextmanager, suppress

import amqp

from headroom.local.processes import LOOPBACK
from tests.support.rabbit import ADMIN
from tests.support.relay import Relay


class RedisDatabase:
    flags = ()

    def __init__(self, stage):
        self._redis, self.url, self.config = stage.redis, stage.url, {}
        self.stop, self.restart = stage.stop_redis, stage.restart_redis

    def queued(self, queue="celery"):
        return self._redis.llen(queue)

    def held(self, queue="celery"):
        return self._redis.hlen("unacked")

    def queued_ids(self, queue="celery"):
        return [json.loads(text)["headers"]["id"] for text in reversed(self._redis.lrange(queue, 0, -1))]

    def purge(self, queue):
        self._redis.delete(queue)

    def has_consumer(self):
        return self._redis.pubsub_numpat() == 2


class RabbitVhost:
    """One test's part of a RabbitMQ that many share. It is reached through a relay, which stands for it."""

    def __init__(self, rabbit):
        self.rabbit, self.name = rabbit, uuid.uuid4().hex
        rabbit.api("PUT", f"vhosts/{self.name}", {})
        rabbit.api(
            "PUT", f"permissions/{self.name}/admin", dict.fromkeys(("configure", "write", "read"), ".*")
        )
        self.relay = Relay(rabbit.amqp)
        self.stop, self.restart = self.relay.cut, self.relay.mend
        self.url = f"amqp://{ADMIN}@{LOOPBACK}:{self.relay.port}/{self.name}"
        self.management_url = f"http://{LOOPBACK}:{rabbit.http}"
        self.flags = f"--broker-url={self.url}", f"--management-url={self.management_url}"
        self.config = {}

    def close(self):
        self.relay.close()
        self.rabbit.api("DELETE", f"vhosts/{self.name}")

    @contextmanager
    def channel(self):
        """It ends quietly at a queue that has yet to be declared."""
        login = ADMIN.split(":")
        with (
            amqp.Connection(f"{LOOPBACK}:{self.rabbit.amqp}", *login, virtual_host=self.name) as connection,
            suppress(amqp.NotFound),
        ):
            yield connection.channel()

    def queued(self, queue="celery"):
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).message_count
        return 0

    def held(self, queue="celery"):
        """Some seconds late."""
        return self.rabbit.api("GET", f"queues/{self.name}/{queue}").get("messages_unacknowledged")

    def messages(self, queue="celery"):
        """They go back to their places, marked as redelivered."""
        with self.channel() as channel:
            return list(iter(lambda: channel.basic_get(queue), None))
        return []

    def queued_ids(self, queue="celery"):
        return [message.headers["id"] for message in self.messages(queue)]

    def purge(self, queue):
        with self.channel() as channel:
            channel.queue_purge(queue)

    def has_consumer(self):
        with self.channel() as channel:
            return channel.queue_declare("celery", passive=True).consumer_count > 0
        return False
