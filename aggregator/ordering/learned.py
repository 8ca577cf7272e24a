"""What the predictor has learned, in Redis, where the next lease holder finds it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from aggregator.ordering.durations import MAX_SECONDS
from aggregator.ordering.examples import Example, RankerModel
from aggregator.ordering.predictor import HISTORY, Predictor
from aggregator.runtime.store import Records, StateStore
from heartbeat.store import batches

KEEP_SECONDS = 30 * 86400
"""How long what has been learned is kept: enough for a monthly job's durations to last to its next run."""
_PAGE = 500
"""Examples in one command, so that none holds Redis up."""
_EXAMPLE = TypeAdapter(Example)
_MODEL = TypeAdapter(RankerModel)
_Recent = Annotated[Sequence[Annotated[float, Field(ge=0, le=MAX_SECONDS)]], Field(min_length=1)]


class LearnedStore:
    """Stores the durations, the examples and the ranker's model."""

    def __init__(self, store: StateStore) -> None:
        self._redis, self._keys, self._malformed = store
        recent: Any = _Recent
        self._durations: Records[Sequence[float]] = Records(
            store, self._keys.durations, recent, ttl_seconds=KEEP_SECONDS
        )
        self._names: set[str] = set()

    async def recall(self, predictor: Predictor) -> None:
        """Fill a new predictor with what is stored."""
        stored = await self._durations.read()
        self._names = set(stored)
        for name, seconds in stored.items():
            predictor.durations.add(name, *seconds)
        for start in range(0, HISTORY, _PAGE):
            for text in await self._redis.lrange(self._keys.completions, start, start + _PAGE - 1):
                try:
                    predictor.history.append(_EXAMPLE.validate_json(text))
                except ValidationError:
                    self._malformed.note("record", f"in the list {self._keys.completions!r}")

    async def keep(self, predictor: Predictor, examples: Sequence[Example]) -> None:
        """Store these new examples, and the durations of their names."""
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

    async def recall_model(self) -> RankerModel | None:
        """The stored model, if there is one that we can read."""
        with suppress(ValidationError):
            return _MODEL.validate_json(await self._redis.get(self._keys.ranker) or "")
        return None

    async def keep_model(self, model: RankerModel) -> None:
        """Store a model, in place of the last."""
        await self._redis.set(self._keys.ranker, _MODEL.dump_json(model), ex=KEEP_SECONDS)
