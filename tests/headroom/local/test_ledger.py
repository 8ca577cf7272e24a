"""The ledger that the demo, the tests and the benchmarks send their tasks through."""

from contextlib import closing

from headroom.local.ledger import Ledger
from tests.support.stage import Stage


def test_closing_a_ledger_leaves_one_on_another_broker_sending(stage, tmp_path_factory):
    stage.send(0)
    with Stage(tmp_path_factory.mktemp("other")) as other:
        other.send(0)

    stage.send(0)

    assert stage.redis.llen("celery") == 2


def test_a_ledger_can_follow_a_closed_one_on_the_same_broker(stage):
    for _ in range(2):
        with closing(Ledger(stage.folder, stage.url)) as ledger:
            ledger.send(0)

    assert stage.redis.llen("celery") == 2
