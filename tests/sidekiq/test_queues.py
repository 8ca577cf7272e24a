"""Sidekiq's weights, queues that something else holds back, and queues that are for one pod."""

import socket

import pytest

from tests.support.stage import eventually, throughout

pytestmark = pytest.mark.sidekiq


@pytest.mark.parametrize(("flags", "order"), [("-q a,3 -q b", [3, 0]), ("-q a -q b", [0, 0])])
def test_the_weights_of_its_queues_are_known_and_outlast_a_restart_of_the_sidecar(fleet, flags, order):
    pod, known = fleet.sidekiq(flags).ready(), [[[["a", order[0]], ["b", order[1]]]]]
    assert pod.values("queue_order") == known
    fleet.processes.kill(pod.sidecar)
    pod.sidecar = pod.start_sidecar()
    assert pod.ready().values("queue_order") == known


@pytest.mark.parametrize("limit", [0, 1], ids=["paused", "limited"])
def test_a_backlog_that_a_gem_holds_back_gets_no_more_pods_and_restarts_nothing(fleet, limit):
    pods = [fleet.sidekiq("-c 4", env={"APP_FETCH_LIMIT": str(each)}).ready() for each in (limit, 0)]
    aggregator, trigger = fleet.aggregator("--stuck-seconds=20").ready(), {"targetWaitSeconds": "5"}
    eventually(lambda: aggregator.value(**trigger), 0)
    fleet.send(3, 300)
    eventually(lambda: aggregator.queue("throttled", name="default"), [True])
    eventually(lambda: aggregator.value(**trigger), 2)
    throughout(
        25, lambda: [aggregator.value(**trigger), *(each.state() for each in pods)], [2, "ready", "ready"]
    )
    assert "jobs waiting beside" in aggregator.diagnoses()["rate-limit"]


def test_a_job_that_each_pod_repeats_for_itself_is_no_demand(fleet):
    own = f"sidekiq-alive-{socket.gethostname()}"
    fleet.sidekiq(f"-q {own} -q default").ready()
    aggregator, triggers = (
        fleet.aggregator().ready(),
        [{"pool": "pod", "targetWaitSeconds": "5"}, {"queue": "default"}],
    )
    eventually(lambda: [aggregator.value(**each) for each in triggers], [0, 0])
    for seconds in range(3, 24, 3):
        fleet.send(0, queue=own, countdown=seconds)

    def has_run_unnoticed():
        assert [(aggregator.value(**each), aggregator.active(**each)) for each in triggers] == [
            (0, False)
        ] * 2
        return fleet.count("finished") >= 5

    eventually(has_run_unnoticed, True)
    throughout(13, has_run_unnoticed, True)
    assert aggregator.pool()["queues"] == ["default"]
