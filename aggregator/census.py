"""Who is there: every pod and worker, by the sidecars' heartbeats, Celery's, and the workers' answers."""

import logging
from asyncio import to_thread
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from redis.asyncio import Redis

from aggregator.broker import Broker
from aggregator.pods import Pods, SeenPod
from aggregator.questions import Questions
from aggregator.roster import Member, roster
from aggregator.settings import AggregatorSettings
from aggregator.skips import Skips
from aggregator.voices import MAX_VOICES, Event, Voices, event_of
from aggregator.workers import Worker, worker_of
from heartbeat.keys import Keys
from heartbeat.outages import FAILURES, Outage
from heartbeat.store import Store

log = logging.getLogger(__name__)


class Fleet(NamedTuple):
    pods: Sequence[SeenPod]
    workers: Sequence[Worker]
    newer_pods: Mapping[str, int]


class Census:
    def __init__(self, settings: AggregatorSettings, redis: Redis, broker: Broker, skips: Skips) -> None:
        keys = Keys(settings.key_prefix)
        self._questions = Questions(redis, broker, skips, key_prefix=keys.answers)
        self.listening = Outage(log, "listen to Celery's heartbeats")
        self.expects_replies = False
        self._skips = skips
        self._asking = Outage(log, "ask the workers about themselves")
        self._pods = Pods(Store(redis, keys), skips)
        self._voices = Voices(skips, queue_map=settings.queue_map, stale_seconds=settings.stale_seconds)
        self._inbox: deque[tuple[Event, float]] = deque(maxlen=MAX_VOICES)
        self._has_been_deaf = False
        self._workers: dict[str, Worker] = {}

    def hear(self, body: object, now: float) -> None:
        """The event waits for the next census, since a thread may be walking the voices just now."""
        if event := event_of(body, self._skips):
            self._inbox.append((event, now))

    def go_deaf(self) -> None:
        self._inbox.clear()
        self._has_been_deaf = True

    def has_heard_answers(self, now: float) -> bool:
        return self._questions.all_have_had_their_turn(now)

    async def take(self, now: float, *, may_ask: bool, scheduled_tasks: int) -> Fleet:
        pods = await self._pods.refresh(now)
        if self._has_been_deaf:
            self._voices.forget_all()
        heard, self._inbox, self._has_been_deaf = self._inbox, deque(maxlen=MAX_VOICES), False
        members = await to_thread(self._members, pods, heard, now)
        await self._questions.read_answers()
        self.expects_replies = may_ask and await self._ask(now, scheduled_tasks)
        return Fleet(pods, await to_thread(self._merge, members, now), self._pods.newer)

    def _members(
        self, pods: Sequence[SeenPod], heard: Iterable[tuple[Event, float]], now: float
    ) -> list[Member]:
        for event, at in heard:
            self._voices.hear(event, at)
        members = roster(pods, self._voices, now)
        self._questions.take_stock(members)
        return members

    async def _ask(self, now: float, scheduled_tasks: int) -> bool:
        try:
            has_asked = await self._questions.pursue(now, scheduled_tasks=scheduled_tasks)
        except FAILURES as error:  # A user who may not ask can still count.
            self._asking.note(error)
            return False
        if has_asked:
            self._asking.end()
        return has_asked

    def _merge(self, members: Sequence[Member], now: float) -> list[Worker]:
        answer_of, before = self._questions.answer_of, self._workers
        workers = [worker_of(each, answer_of(each), now, before.get(each.key)) for each in members]
        self._workers = {worker.key: worker for worker in workers}
        return workers
