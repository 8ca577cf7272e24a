"""LightGBM's LambdaRank. This is the only module that needs the `ranker` extra."""

from collections.abc import Sequence
from dataclasses import replace

import lightgbm
import numpy as np
from numpy.typing import NDArray

from aggregator.ordering.durations import TypicalDurations
from aggregator.ordering.examples import Example, Features, RankerModel, advantage

_GRADES = 16
"""The grades into which durations are cut for LambdaRank: enough that tasks of one grade differ little."""
_GROUP = 25
"""Tasks that are ranked against each other in training. Its cost grows with the square."""
_TREES = 60
"""The trees in a model: enough for six features, and few enough to train in about a second."""
_TRIAL_SPAN = 600
"""The newest examples, of which every third is kept back to try the model on."""
_QUANTILES = np.linspace(0, 1, 41)
"""The points at which scores are mapped to seconds."""
_PARAMETERS = {
    "objective": "lambdarank",
    # Every place in a queue matters, and not only the first few as in a search.
    "label_gain": list(range(_GRADES)),
    "lambdarank_truncation_level": _GROUP,
    "num_leaves": 8,
    "min_data_in_leaf": 10,
    "min_data_per_group": 10,
    "num_threads": 1,
    "verbosity": -1,
}


class Ranker:
    """A trained model, ready to predict."""

    def __init__(self, model: RankerModel) -> None:
        self.model = model
        self._booster = lightgbm.Booster(model_str=model.trees)

    def expect(self, tasks: Sequence[Features]) -> list[float]:
        """The expected seconds of each task."""
        scores = _scores(self._booster, _matrix(tasks, self.model.names))
        return list(map(float, np.interp(scores, self.model.scores, self.model.seconds)))


def train(history: Sequence[Example]) -> Ranker:
    """Train a ranker, and try it on some of the newest examples, which are kept from it.

    Those are spread out, since tasks that an ordered queue ends together are alike.
    """
    kept_back = range(len(history))[-_TRIAL_SPAN::3]
    unseen = [history[index] for index in kept_back]
    seen = [each for index, each in enumerate(history) if index not in kept_back]
    model, means = _fit(seen), TypicalDurations({})
    for example in seen:
        means.add(example.features.name, example.seconds)
    expected = Ranker(model).expect([each.features for each in unseen])
    return Ranker(replace(model, advantage=advantage(unseen, expected, means)))


def _fit(examples: Sequence[Example]) -> RankerModel:
    # A group of neighbours would teach little, for the same reason.
    examples = [examples[index] for index in np.random.default_rng(0).permutation(len(examples))]
    names = tuple(sorted({each.features.name for each in examples}))
    matrix = _matrix([each.features for each in examples], names)
    seconds = np.array([each.seconds for each in examples])
    grades = _GRADES - 1 - np.searchsorted(np.quantile(seconds, np.arange(1, _GRADES) / _GRADES), seconds)
    groups = [len(group) for group in np.array_split(seconds, max(1, len(seconds) // _GROUP))]
    data = lightgbm.Dataset(matrix, grades, group=groups, categorical_feature=[0])
    booster = lightgbm.train(_PARAMETERS, data, _TREES)
    scores, scale = (
        tuple(np.quantile(each, _QUANTILES).tolist()) for each in (_scores(booster, matrix), seconds)
    )
    return RankerModel(1, booster.model_to_string(), names, scores, scale)


def _scores(booster: lightgbm.Booster, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """Score each task: the lower the score, the shorter the task is expected to be."""
    return -np.asarray(booster.predict(matrix, num_threads=1), dtype=float)


def _matrix(tasks: Sequence[Features], names: Sequence[str]) -> NDArray[np.float64]:
    """The features as numbers. What is unknown becomes NaN, which the trees take as missing."""
    codes = {name: code for code, name in enumerate(names)}
    rows = [
        (codes.get(each.name), each.mean, each.spread, each.payload_bytes, each.retries, each.at // 3600 % 24)
        for each in tasks
    ]
    return np.array(rows, dtype=float)
