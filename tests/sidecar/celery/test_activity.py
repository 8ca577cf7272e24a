"""Whether a solo worker in epoll waits for its broker, or in a task."""

import pytest

from sidecar.celery import activity
from sidecar.proc import procfs

CELERY = {3: set(), 4: {"broker", "waker"}}
WITH_ASYNCIO = CELERY | {9: {"self-pipe"}}


@pytest.mark.parametrize(
    ("epolls", "waits_on", "expected"),
    [
        pytest.param(WITH_ASYNCIO, 9, False, id="in a task"),
        pytest.param(WITH_ASYNCIO, 4, True, id="idle, with a loop kept between tasks"),
        pytest.param(WITH_ASYNCIO, None, None, id="either, under Yama"),
        pytest.param(CELERY, None, True, id="idle, under Yama"),
        pytest.param({4: {"waker"}}, 4, True, id="idle, on SQS"),
        pytest.param({4: {"waker"}, 9: {"self-pipe"}}, 4, None, id="either, on SQS"),
    ],
)
def test_only_the_epoll_with_the_brokers_socket_is_celerys(monkeypatch, epolls, waits_on, expected):
    by_descriptor = {epoll: dict(enumerate(files)) for epoll, files in epolls.items()}
    monkeypatch.setattr(activity.procfs, "epolls", lambda _: by_descriptor)
    monkeypatch.setattr(procfs, "blocked_read", lambda _: waits_on and (waits_on, 1023))
    assert activity.waits_for_broker(1, {"broker"}) is expected
