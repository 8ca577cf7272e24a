"""How a call from KEDA ends."""

import asyncio
import weakref

import grpc
import pytest

from aggregator.keda.calls import Calls
from aggregator.model.errors import UnavailableError
from aggregator.model.snapshot import Snapshot


class Context:
    async def abort(self, code, details):
        raise grpc.aio.AbortError(code, details)


def test_a_refused_call_keeps_no_snapshot_alive_though_its_error_is_kept():
    seen = []

    def answer():
        seen.append(weakref.ref(snapshot := Snapshot(0, {})))
        raise UnavailableError(f"nothing is known at {snapshot.now}")

    async def call():
        async with Calls().serving("GetMetrics", Context()):
            answer()

    with pytest.raises(grpc.aio.AbortError) as kept:
        asyncio.run(call())
    assert (kept.value.args, seen[0]()) == ((grpc.StatusCode.UNAVAILABLE, "nothing is known at 0"), None)
