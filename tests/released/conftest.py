"""These tests run against the Makefile's RELEASED, and those of stored data against its STORED_BY."""

import os

import pytest

pytest.register_assert_rewrite("tests.released.busy_fleet")

from tests.released.installs import Release  # noqa: E402


def installed(commit):
    assert commit, "run it with `make test-released`"
    return Release(commit)


@pytest.fixture(scope="session")
def release():
    return installed(os.environ.get("RELEASED"))


@pytest.fixture(scope="session", params=os.environ.get("STORED_BY", "").split() or [None])
def writer(request):
    """A release whose stored data must still open."""
    return installed(request.param)


@pytest.fixture(scope="session", params=os.environ.get("STORED_BY", "").split()[1:] or [None])
def later_writer(request):
    """One of those but the first, which had no wait history, incidents, revocations or schedules."""
    return installed(request.param)
