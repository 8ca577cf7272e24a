"""What the predictor has learned, in Redis, where the next lease holder finds it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError
from redis.asyncio import Redis

from aggregator.ordering.durations import MAX_SECONDS
from aggregator.ordering.examples import Example
from aggregator.ordering.model import Model
from aggregator.ordering.predictor import HISTORY, Predictor
from aggregator.records import Records
from aggregator.skips import Skips
from heartbeat.keys import Keys
from heartbeat.store import batches

KEEP_SECONDS = 30 * 86400
_PAGE = 500
_EXAMPLE = TypeAdapter(Example)
_MODEL = TypeAdapter(Model)
_Recent = Annotated[Sequence[Annotated[float, Field(ge=0, le=MAX_SECONDS)]], Field(min_length=1)]


class Memory:
    def __init__(self, redis: Redis, keys: Keys, skips: Skips) -> None:
        self._redis = redis
        self._keys = keys
        self._skips = skips
        self._durations: Records[Sequence[float]] = Records(
            redis,
            keys.durations,
            _Recent,  # type: ignore[type-abstract]
            skips,
            ttl_seconds=KEEP_SECONDS,
        )
        self._names: set[str] = set()

    async def recall(self, predictor: Predictor) -> None:
        stored = await self._durations.read()
        self._names = set(stored)
        for name, seconds in stored.items():
            predictor.durations.add(name, *seconds)
        for start in range(0, HISTORY, _PAGE):
            for text in await self._redis.lrange(self._keys.completions, start, start + _PAGE - 1):
                try:
                    predictor.history.append(_EXAMPLE.validate_json(text))
                except ValidationError:
                    self._skips.note("record", f"in the list {self._keys.completions!r}")

    async def keep(self, predictor: Predictor, examples: Sequence[Example]) -> None:
        recent = predictor.durations.recent
        changed = {each.features.name for each in examples} & recent.keys()
        await self._durations.write(
            {name: recent[name] for name in changed}, removed=self._names - set(recent)
        )
        self._names = set(recent)
        pipeline = self._redis.pipeline(transaction=False)
        for batch in batches(examples[-HISTORY:], _PAGE):
            pipeline.rpush(self._keys.completions, *map(_EXAMPLE.dump_json, batch))
        pipeline.ltrim(self._keys.completions, -HISTORY, -1)
        pipeline.expire(self._keys.completions, KEEP_SECONDS)
        await pipeline.execute()

    async def recall_model(self) -> Model | None:
        with suppress(ValidationError):
            return _MODEL.validate_json(await self._redis.get(self._keys.ranker) or "")
        return None

    async def keep_model(self, model: Model) -> None:
        await self._redis.set(self._keys.ranker, _MODEL.dump_json(model), ex=KEEP_SECONDS)
