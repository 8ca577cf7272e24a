"""A tapped worker is never worse than a plain one, in scenarios that are drawn from seeds."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.differential.scenario import draw
from tests.differential.side import RECOVERY_SECONDS, Side, TappedWorker, Worker, holds
from tests.differential.verdict import faults_of, unfinished
from tests.support.forking import ForkingProcesses
from tests.support.stage import Stage

pytestmark = [
    pytest.mark.differential,
    pytest.mark.timeout(300),
    pytest.mark.filterwarnings("ignore:.*ETA.*quorum"),
]


def seeds(text):
    """From a text such as 7,20-29."""
    bounds = (part.split("-") for part in text.split(","))
    return [seed for each in bounds for seed in range(int(each[0]), int(each[-1]) + 1)]


@pytest.mark.parametrize("seed", seeds(os.environ.get("SEEDS", "0-9")))
def test_a_tapped_worker_is_no_worse_than_a_plain_one(tmp_path, request, monkeypatch, seed):
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    scenario, sides = draw(seed), []
    rabbit = request.getfixturevalue("rabbit") if scenario.broker in ("classic", "quorum") else None
    print(scenario)
    with ExitStack() as stack:
        for name, kind in ("plain", Worker), ("tapped", TappedWorker):
            (tmp_path / name).mkdir()
            stage = Stage(tmp_path / name, rabbit, ForkingProcesses, on_sqs=scenario.broker == "sqs")
            sides.append(stack.enter_context(closing(Side(stack.enter_context(stage), scenario, kind))))
        with ThreadPoolExecutor() as threads:
            list(threads.map(Side.play, sides))
        holds(lambda: not unfinished(scenario, *sides), RECOVERY_SECONDS)
        faults = faults_of(scenario, *sides)
    assert not faults, f"The tapped worker {faults}\n{scenario}\nLogs and ledgers: {tmp_path}"
