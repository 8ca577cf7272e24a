"""Keeps the predictor's ranker trained, in a thread."""

import asyncio
import logging
import time
from importlib import import_module

from aggregator.ordering.learned import LearnedStore
from aggregator.ordering.predictor import LEAST_HISTORY, RETRAIN_EVERY, Predictor

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
"""Between checks for enough new examples."""
_REST_FACTOR = 9
"""Rest this many times as long as a training took, so that training uses a tenth of a core at most."""


class Trainer:
    """Loads the ranker if it is installed, and retrains it as examples come."""

    def __init__(self, predictor: Predictor, learned: LearnedStore) -> None:
        self._predictor = predictor
        self._learned = learned
        self._obstacle: str | None = "is off, by --no-ranker"

    @property
    def state(self) -> str:
        """Words that complete "the ranker ...", for the report."""
        if self._obstacle:
            return self._obstacle
        if not self._predictor.ranker:
            return f"has not been trained: it needs {LEAST_HISTORY} completions"
        model = self._predictor.ranker.model
        verdict = "is in use" if model.has_won else "is not in use"
        return f"{verdict}: it gains {model.advantage:.0%} over the rolling mean, on unseen completions"

    async def run(self) -> None:
        """Train for ever. It returns at once if LightGBM is not installed."""
        self._obstacle = "is loading"
        try:
            await asyncio.to_thread(import_module, "aggregator.ordering.ranker")
        except (ImportError, OSError) as error:
            self._obstacle = f"is not installed ({error}): it needs the `ranker` extra, and libgomp"
            return
        from lightgbm.basic import LightGBMError

        from aggregator.ordering.ranker import Ranker, train

        predictor, stored = self._predictor, await self._learned.recall_model()
        predictor.untrained += 0 if stored else RETRAIN_EVERY
        while True:
            began_at = time.monotonic()
            try:
                if model := stored:
                    stored = None
                    predictor.ranker = await asyncio.to_thread(Ranker, model)
                elif predictor.wants_training:
                    predictor.ranker = await asyncio.to_thread(train, predictor.begin_training())
                    await self._learned.keep_model(predictor.ranker.model)
            except LightGBMError as error:
                log.warning(
                    "the ranker failed, so the rolling mean is used until its next training: %s", error
                )
                predictor.ranker = None
            self._obstacle = None
            await asyncio.sleep(max(_LOOK_SECONDS, _REST_FACTOR * (time.monotonic() - began_at)))
