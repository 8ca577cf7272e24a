import gc
import json
import os
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from headroom.local.processes import Processes  # noqa: E402
from tests.support.forking import ForkingProcesses  # noqa: E402
from tests.support.rabbit import Rabbit, RabbitServer  # noqa: E402
from tests.support.stage import Stage  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

_RABBIT = "TEST_RABBIT"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_addoption(parser):
    parser.addoption("--rabbitmq", action="store_true", help="start a RabbitMQ for the tests that take one")


def pytest_configure(config):
    """One RabbitMQ serves all of xdist's processes, since it takes seconds of CPU to start."""
    if config.getoption("--rabbitmq") and _RABBIT not in os.environ:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ[_RABBIT] = json.dumps(asdict(RabbitServer(stack.enter_context(Processes(folder))).rabbit))


def pytest_collection_finish():
    """Every full collection would otherwise walk all the imported modules."""
    gc.freeze()


@pytest.fixture
def rabbit():
    assert _RABBIT in os.environ, "run it with --rabbitmq"
    return Rabbit(**json.loads(os.environ[_RABBIT]))


@pytest.fixture
def stage(tmp_path, request, monkeypatch):
    if not request.node.get_closest_marker("install"):
        monkeypatch.setenv("SSL_CERT_FILE", os.devnull)  # Loading the system's CAs is a fifth of a start.
    needs, takes = (request.node.get_closest_marker(name) for name in ("rabbitmq", "every_broker"))
    is_on_rabbit = needs or (takes and request.config.getoption("--rabbitmq"))
    rabbit = request.getfixturevalue("rabbit") if is_on_rabbit else None
    with Stage(
        tmp_path, rabbit, ForkingProcesses, on_sqs=bool(request.node.get_closest_marker("sqs"))
    ) as stage:
        yield stage
    logs = stage.show_logs()
    ours = [text for name, text in logs.items() if "sidecar" in name or "aggregator" in name]
    assert not any("Traceback" in text for text in ours)
