"""Asks each new worker about itself, at most twice, and shares the answers with the other replicas."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError
from redis.asyncio import Redis

from aggregator.answers import QUESTION, Answer, with_reply
from aggregator.broker import Broker
from aggregator.roster import Member
from aggregator.skips import Skips
from heartbeat.store import batches

ATTEMPTS = 2
RETRY_SECONDS = 5.0
_REPLY_SECONDS = 1.0
_BATCH = 100
_KEEP_SECONDS = 24 * 3600
_ANSWER = TypeAdapter(Answer)


class Questions:
    def __init__(self, redis: Redis, broker: Broker, skips: Skips, *, key_prefix: str) -> None:
        self._redis = redis
        self._broker = broker
        self._skips = skips
        self._key_prefix = key_prefix
        self._answers: dict[str, Answer] = {}
        self._open: list[Member] = []

    def answer_of(self, member: Member) -> Answer | None:
        """Only one given by this run of the worker: node names, and even pids, come again."""
        answer = self._answers.get(member.node)
        if answer and answer.pid == member.pid and answer.asked_at >= (member.started_at or 0) - 1:
            return None if member.ambiguous else answer
        return None

    def take_stock(self, members: Sequence[Member]) -> None:
        for node in self._answers.keys() - {member.node for member in members}:
            del self._answers[node]
        self._open = self._unanswered(members)

    def all_have_had_their_turn(self, now: float) -> bool:
        answers = map(self.answer_of, self._open)
        return all(each and (each.complete or now - each.asked_at > _REPLY_SECONDS) for each in answers)

    async def read_answers(self) -> None:
        """Those that another replica has collected."""
        for batch in batches([member.node for member in self._open]):
            for node, text in zip(batch, await self._redis.mget(map(self._key, batch)), strict=True):
                try:
                    if text:
                        self._answers[node] = _ANSWER.validate_json(text)
                except ValidationError:
                    self._skips.note("answer", f"in the key {self._key(node)!r}")

    async def pursue(self, now: float, *, scheduled_tasks: int) -> bool:
        """The lease holder's job. Returns whether a question has just gone out."""
        unanswered = self._unanswered(self._open)
        if any(self.answer_of(member) for member in unanswered):
            await self._store(await self._collect(scheduled_tasks))
        asked: dict[str, Answer] = {}
        for member in unanswered:
            before = self.answer_of(member)
            if len(asked) == _BATCH:
                break
            if before is None:
                asked[member.node] = Answer(member.pid, now)
            elif not before.complete and before.attempts < ATTEMPTS and now - before.asked_at > RETRY_SECONDS:
                asked[member.node] = replace(before, asked_at=now, attempts=before.attempts + 1)
        if asked:
            # Recorded first, so that an asker that keeps dying does not keep asking.
            await self._store(asked)
            await self._broker.ask(asked, QUESTION)
        return bool(asked)

    def _unanswered(self, members: Sequence[Member]) -> list[Member]:
        return [
            member
            for member in members
            if not ((answer := self.answer_of(member)) and answer.complete) and member.is_worth_asking
        ]

    async def _collect(self, scheduled_tasks: int) -> dict[str, Answer]:
        changed: dict[str, Answer] = {}
        for reply in await self._broker.replies():
            if answer := changed.get(reply.node) or self._answers.get(reply.node):
                try:
                    changed[reply.node] = with_reply(answer, reply, scheduled_tasks=scheduled_tasks)
                except ValidationError:
                    self._skips.note("reply", f"from {reply.node!r}")
        return changed

    async def _store(self, answers: dict[str, Answer]) -> None:
        pipeline = self._redis.pipeline(transaction=False)
        for node, answer in answers.items():
            pipeline.set(self._key(node), _ANSWER.dump_json(answer), ex=_KEEP_SECONDS)
        await pipeline.execute()
        self._answers |= answers

    def _key(self, node: str) -> str:
        return f"{self._key_prefix}:{node}"
