"""Each test here runs once for each commit in the Makefile's RELEASED."""

import os

import pytest

pytest.register_assert_rewrite("tests.released.busy_fleet", "tests.released.installs")

from tests.released.installs import Release  # noqa: E402


@pytest.fixture(scope="session", params=os.environ.get("RELEASED", "").split() or [None])
def release(request):
    assert request.param, "run it with `make test-released`"
    return Release(request.param)
