import pytest
import yaml

from tests.support.cluster import IMAGE, Namespace, run
from tests.support.stage import ROOT


class Example(Namespace):
    """One of the hand-wired examples in deploy/, which the tests scale by hand."""

    def load(self, folder):
        text = run("kubectl", "kustomize", ROOT / "deploy" / folder).replace("headroom-example", self.name)
        text = text.replace("image: headroom:dev", f"image: {IMAGE}").replace(
            "redis://redis:6379/0", self.redis_url
        )
        self.objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text)}
        self.spec = self.objects["Deployment", "worker"]["spec"]["template"]["spec"]

    def start(self, aggregators=1):
        self.objects["Deployment", "aggregator"]["spec"]["replicas"] = aggregators
        [aggregator] = self.objects["Deployment", "aggregator"]["spec"]["template"]["spec"]["containers"]
        aggregator["env"].append({"name": "HEADROOM_EXPOSE_API", "value": "true"})
        self.apply(
            *(
                each
                for (kind, name), each in self.objects.items()
                if kind not in ("ScaledObject", "Namespace") and name != "redis"
            )
        )


@pytest.fixture(autouse=True)
def _has_an_image():
    assert IMAGE, "set HEADROOM_TEST_IMAGE to an image of this checkout that the cluster has"


@pytest.fixture
def namespace(tmp_path):
    with Namespace(tmp_path) as namespace:
        yield namespace


@pytest.fixture
def example(tmp_path, request):
    with Example(tmp_path) as example:
        example.load(getattr(request, "param", "example"))
        yield example
