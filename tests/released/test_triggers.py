"""Every trigger key and mode of a release still means to KEDA what it meant."""

from functools import partial
from itertools import product

import grpc
import pytest

from tests.support.stage import eventually

pytestmark = pytest.mark.released

KEYS_AND_MODES = """
import json
from aggregator.model import trigger
print(json.dumps([[each.alias for each in trigger.Trigger.model_fields.values()], list(trigger.Mode)]))
"""
"""For the release's own interpreter."""
KEDAS_KEYS = ["queueName", "queueLength", "listName", "listLength", "activationListLength"]
WRONG = "x" * 600
"""No key takes it. An unknown key is ignored, so a refusal is what shows that a key is read."""


def spec(aggregator, metadata):
    try:
        answer = aggregator.keda.spec(metadata)
    except grpc.RpcError as error:
        return error.code().name
    return answer.metricName, answer.targetSize, answer.targetSizeFloat


def answers(aggregator, metadata):
    return aggregator.value(**metadata), aggregator.active(**metadata)


@pytest.fixture
def aggregators(stage, release):
    old = stage.aggregator("--key-prefix=released", "--no-ask-workers", program=release.program)
    new = stage.aggregator("--no-ask-workers")
    return old.ready(), new.ready()


def test_every_key_and_mode_is_still_read_and_gives_the_same_metric_and_target(release, aggregators):
    old, new = aggregators
    keys, modes = release.evaluate(KEYS_AND_MODES)
    keys = [each for each in keys + KEDAS_KEYS if each in release.shown]
    assert {"targetWaitSeconds", "listLength", "queueName"} < set(keys)
    surroundings = [{}, *({"mode": mode, "value": "3", "targetWaitSeconds": "4"} for mode in modes)]

    for key, suffix in product(keys, ("", "FromEnv")):
        triggers = [
            {name: text for name, text in others.items() if name != key} | {key + suffix: value}
            for others, value in product(surroundings, modes if key == "mode" else ("7", "true"))
        ]
        taken = [(each, answer) for each in triggers if (answer := spec(old, each)) != "INVALID_ARGUMENT"]
        assert taken and all(isinstance(answer, tuple) for _, answer in taken), key
        assert [(each, spec(new, each)) for each, _ in taken] == taken

        wrong = taken[0][0] | {key + suffix: WRONG}
        assert (spec(old, wrong), spec(new, wrong)) == ("INVALID_ARGUMENT",) * 2, key + suffix


def test_the_same_backlog_gives_the_same_values_activity_and_pushes(stage, aggregators):
    stage.send(0, 5, queue="mail")
    length = {"queue": "mail", "mode": "QueueLength"}
    cases = [
        ({"queue": "mail"}, (500, True)),
        ({"queue": "mail", "activationLoadValue": "600"}, (500, False)),
        (length, (5, True)),
        (length | {"activationValue": "6"}, (5, False)),
        ({"listName": "mail", "listLength": "2", "activationListLength": "6"}, (5, False)),
        ({"queueName": "mail", "queueLength": "2"}, (5, True)),
    ]
    for aggregator, (trigger, expected) in product(aggregators, cases):
        eventually(partial(answers, aggregator, trigger), expected)
    assert [next(each.keda.pushes(length)) for each in aggregators] == [True, True]
