"""What is left in Redis for the sidecars."""

from aggregator.fleet.findings import FindingsWriter
from heartbeat.encoding import findings_of
from heartbeat.readings import Source
from heartbeat.store import HeartbeatStore
from tests.support.queued import Driver
from tests.support.records import NOW, edge_of, worker


def test_a_verdict_is_withdrawn_though_its_pod_was_silent_when_the_lease_changed_hands(stage):
    driver, edge = Driver(stage), edge_of(one := worker(source=Source.TAP, tallies={}))
    writer, pod_id = FindingsWriter(HeartbeatStore(driver.store.redis, driver.store.keys)), one.pod().id

    def verdicts_after(now, stuck):
        driver.run(writer.write(edge.fleet(now), edge.reshaped(), stuck, {}))
        return [each.stuck for each in findings_of(stage.redis.hget("headroom:findings", pod_id)).values()]

    assert verdicts_after(NOW, {pod_id: {"7": "why"}}) == ["why"]
    writer.reset()
    verdicts_after(NOW + 12, {})
    edge.beat(one.pod(NOW + 13))
    assert verdicts_after(NOW + 13, {}) == []
