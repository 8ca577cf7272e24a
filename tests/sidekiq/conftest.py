import shlex
from contextlib import closing
from pathlib import Path

import pytest

from headroom.local.sidekiq import SidekiqLedger
from tests.support.stage import Pod

APP = Path(__file__).with_name("app.rb")


class WatchedPod(Pod):
    """Its worker starts once its sidecar is up, as beside a native one."""

    def _start(self, command, env):
        wait = 'until [ -e "$0/workers" ]; do sleep 0.1; done; sleep 0.5; exec "$@"'
        super()._start(["/bin/sh", "-c", wait, str(self.run_dir), *command], env)


@pytest.fixture
def fleet(stage):
    """The stage, with Sidekiq in place of Celery."""
    stage.ledger = stage.enter_context(closing(SidekiqLedger(stage.folder, stage.url)))
    stage.send, start_aggregator = stage.ledger.send, stage.aggregator

    def command(flags="-c 2"):
        return ["sidekiq", "-r", str(APP), *shlex.split(flags)]

    def sidekiq(flags="-c 2", *, wrap=list, sidecar=(), **options):
        sidecar = ["--kind=sidekiq", *sidecar]
        return stage.pod(command=wrap(command(flags)), sidecar=sidecar, kind=WatchedPod, **options)

    stage.command, stage.sidekiq = command, sidekiq
    stage.aggregator = lambda *flags, **options: start_aggregator("--kind=sidekiq", *flags, **options)
    stage.queued = lambda: stage.redis.llen("queue:default")
    return stage
