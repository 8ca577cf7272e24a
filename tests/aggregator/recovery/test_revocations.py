"""For how long a revocation is stored, against a real Redis and Celery's own commands."""

import asyncio
import json
import time
from contextlib import aclosing

import pytest

from aggregator.recovery.revocations import SIGHTING_SECONDS, RevocationKeeper
from aggregator.runtime.jobs import Jobs
from aggregator.runtime.replica import Replica
from heartbeat.revocations import REMEMBER_SECONDS
from tests.support.queued import Driver

DAY = 86400


@pytest.mark.parametrize(
    ("task_id", "retries", "countdown"),
    [("plain", 0, DAY), ("retried", 2, DAY), ("tenant/7", 0, DAY), ("é" * 100, 1, DAY), ("due", 0, 0)],
    ids=["plain", "a retry", "a slash", "long and not ASCII", "no ETA"],
)
def test_a_revocation_lasts_from_the_eta_of_a_task_that_no_sample_had_seen_yet(
    stage, task_id, retries, countdown
):
    driver, app = Driver(stage), stage.ledger.app
    keeper = RevocationKeeper(
        replica := Replica(driver.store), driver.broker.revocations, driver.broker.queues
    )
    due_at = time.time() + countdown

    def lapses_at():
        return stage.redis.zscore("headroom:revoked", json.dumps(task_id))

    async def revoke():
        async with aclosing(Jobs()) as jobs, asyncio.timeout(60):
            jobs.start(keeper.listening, keeper.listen, pause_seconds=1)
            while not lapses_at():
                app.control.revoke(task_id)
                await asyncio.sleep(0.1)
                await keeper.store()

    app.send_task("work", task_id=task_id, queue="q", countdown=countdown, retries=retries)
    driver.run(revoke())
    driver.sample()
    replica.clock.set(time.time() + SIGHTING_SECONDS)
    driver.run(keeper.store())

    assert lapses_at() == pytest.approx(due_at + REMEMBER_SECONDS, abs=120)
