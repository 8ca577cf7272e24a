"""A manifest that a release injected can be injected again, and given back as it was."""

import pytest
import yaml

from tests.released.installs import NEW

pytestmark = pytest.mark.released

OWN_PROBES = """\
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: reports}
spec:
  replicas: 2
  template:
    spec:
      containers:
        - name: worker
          image: shop:1
          command: [celery, -A, shop, worker]  # With no PYTHONPATH, so the tap wraps it.
          readinessProbe:
            exec: {command: [celery, inspect, ping]}
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
"""
SCALED = "--scaled-object=headroom.headroom.svc:6000"
CASES = {
    "plain": (None, ""),
    "tapped and scaled": (None, f"--tap --pids=separate --grace-seconds=900 {SCALED}"),
    "ordinary sidecar": (None, "--tap --no-native --no-shell --redis-password-secret=redis:password"),
    "own probes": (OWN_PROBES, f"--tap --own-probes=replace --own-prestop=replace --user=7:7 {SCALED}"),
}


def inject(install, text, flags, image):
    return install.headroom(
        "inject", "-", f"--image={image}", "--redis-url=redis://redis/0", *flags.split(), stdin=text
    )


def remove(install, text):
    return install.headroom("inject", "-", "--remove", stdin=text)


def objects(text):
    return [each for each in yaml.safe_load_all(text) if each]


@pytest.mark.parametrize(("original", "flags"), CASES.values(), ids=CASES)
def test_a_released_injection_is_replaced_and_removed_with_nothing_left_over(writer, original, flags):
    original = original or (writer.source / "tests/manifests/shop.yaml").read_text()
    old = inject(writer, original, flags, "headroom:old")
    assert "headroom:old" in old

    again, removed = inject(NEW, old, flags, "headroom:new"), remove(NEW, old)

    assert objects(again) == objects(inject(NEW, original, flags, "headroom:new"))
    assert objects(removed) == objects(remove(NEW, again)) == objects(original)
    assert removed == remove(writer, old)  # Comments and layout too.
