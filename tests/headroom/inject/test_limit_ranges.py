"""The sidecar's resources under LimitRanges, checked by Kubernetes' own rules."""

from random import Random

import pytest

from headroom.inject.limit_ranges import Limit, fitted
from headroom.inject.resources import amount, sidecar_resources
from headroom.inject.workloads import PodSpec
from heartbeat.errors import UsageError

SIZES = {"cpu": ["20m", "50m", "300m", "1", "2"], "memory": ["48Mi", "100Mi", "256Mi", "1Gi", "2G"]}
POD = PodSpec.model_validate({"containers": [{"name": "a", "resources": {"limits": {"memory": "1Gi"}}}]})
USUAL = sidecar_resources(POD, dict.fromkeys(SIZES, ("", "")))


@pytest.mark.parametrize("name", SIZES)
def test_whatever_a_range_asks_of_a_container_the_sidecar_is_admitted(name):
    random = Random(1)
    for _ in range(500):
        least, default, most = sorted(random.choices(SIZES[name], k=3), key=amount)
        drawn = {"min": least, "default": default, "max": most, "maxLimitRequestRatio": random.choice("137")}
        given = {key: each for key, each in drawn.items() if random.random() < 0.5}
        limit = Limit.model_validate(
            {"type": "Container"} | {key: {name: each} for key, each in given.items()}
        )

        found = fitted(USUAL, POD, [limit])

        request = amount(found["requests"][name])
        if not given:
            assert found == USUAL
            continue
        highest = amount(found["limits"][name])
        assert amount(given.get("min", 0)) <= request <= highest <= amount(given.get("max", "9E"))
        assert highest / request <= int(given.get("maxLimitRequestRatio", 10**9))


@pytest.mark.parametrize(("kind", "most"), [("Container", "32Mi"), ("Pod", "1100Mi")])
def test_a_range_with_no_room_for_the_sidecar_is_named(kind, most):
    with pytest.raises(UsageError, match="LimitRange"):
        fitted(USUAL, POD, [Limit.model_validate({"type": kind, "max": {"memory": most}})])


def test_the_sidecar_stays_within_a_pods_own_resources():
    def fitted_to(budget):
        worker = {"name": "a", "resources": {"requests": {"cpu": "100m"}}}
        pod = PodSpec.model_validate({"containers": [worker], "resources": budget})
        return fitted({}, pod, [Limit(type="Container", default={"cpu": "200m"})])

    assert fitted_to({"limits": {"cpu": "250m"}})["limits"] == {"cpu": "250m"}
    with pytest.raises(UsageError, match="the pod's own"):
        fitted_to({"requests": {"cpu": "100m"}})
