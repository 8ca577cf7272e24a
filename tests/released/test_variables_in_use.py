"""The new programs act on a release's variables, with no flag at all, as its manifests start them."""

import json

import pytest

from headroom.local.http import get
from headroom.local.processes import LOOPBACK, free_port, is_listening
from tests.released.installs import NEW
from tests.released.shapes import gone, values
from tests.support.stage import celery, eventually

pytestmark = pytest.mark.released

IDENTITY = {"POD_NAME": "one", "POD_NAMESPACE": "shop", "POD_UID": "u", "POOL": "mailers"}
SHAPE = {"GRACE_SECONDS": 77, "QUEUES": "mail", "CONCURRENCY": 7}
DUTIES = {"WATCH": "mail=9", "ORDER": "mail=shadow", "RANKER": False}
SHOWN = {
    "pods": [{"name": "one", "namespace": "shop", "uid": "u", "state": "ready"}],
    "pools": [{"name": "mailers", "grace_seconds": 77}],
    "mail": {"slots": 7, "target_wait_seconds": 9, "ordering": {"mode": "shadow"}},
}


def variables(**settings):
    return {f"HEADROOM_{name}": str(value) for name, value in settings.items()}


def test_a_pod_and_an_aggregator_run_on_variables_alone(stage):
    port, http_port, grpc_port, run_dir = free_port(), free_port(), free_port(), stage.folder / "run"
    worker = stage.processes.start("worker", celery("-c 1 -Q mail --without-mingle"), stage.env())
    shared = variables(REDIS_URL=stage.url, KEY_PREFIX="shop", HOST=LOOPBACK, LOG_FORMAT="json")
    roles = {
        "sidecar": variables(PORT=port, RUN_DIR=run_dir, UNDER=worker.pid, **IDENTITY, **SHAPE),
        "aggregator": variables(HTTP_PORT=http_port, GRPC_PORT=grpc_port, **DUTIES),
    }
    for role, own in roles.items():
        stage.processes.start(role, [*NEW.program, role], shared | own)

    def shown():
        status = json.loads(NEW.headroom("status", **variables(URL=f"{LOOPBACK}:{http_port}", JSON=True)))
        return status | {each["name"]: each for each in status["queues"]}

    eventually(lambda: [get(each, "/readyz")[0] for each in (port, http_port)], [200, 200])
    eventually(lambda: gone(values(SHOWN), values(shown())), [])
    assert is_listening(grpc_port)
    assert stage.redis.keys("shop:*") and not stage.redis.keys("headroom:*")
    assert json.loads(stage.processes.log("aggregator").splitlines()[0])

    NEW.headroom("drain", **variables(RUN_DIR=run_dir))
    assert worker.wait(45) == 0
