"""One aggregator for several apps, each with its own Redis."""

import json
import signal
from contextlib import closing

import grpc
import pytest
import redis
import yaml

from headroom.local.http import get
from headroom.local.keda import KedaClient
from headroom.local.processes import LOOPBACK, free_port
from tests.support.forking import headroom
from tests.support.stage import eventually, throughout

LENGTH = {"mode": "QueueLength", "queue": "q"}


class Cluster:
    """A Celery app on the stage's Redis, and a Sidekiq app on another, with queues of one name."""

    def __init__(self, stage):
        self.stage, self.path = stage, stage.folder / "apps.yaml"
        self.server = stage.processes.start_redis(port := free_port())
        self.forum = stage.enter_context(redis.Redis(LOOPBACK, port))
        self.apps = {
            "shop": {"redis-url": stage.url, "namespaces": ["shop", "both"]},
            "forum": {
                "redisUrl": f"redis://{LOOPBACK}:{port}",
                "kind": "sidekiq",
                "namespaces": "forum, both",
            },
        }
        stage.send(0, 3, queue="q")
        self.forum.lpush("queue:q", *[json.dumps({"class": "Work", "queue": "q"})] * 5)

    def write(self):
        self.path.with_suffix(".new").write_text(yaml.safe_dump(self.apps))
        self.path.with_suffix(".new").replace(self.path)

    def start(self, *flags, **options):
        self.write()
        self.aggregator = self.stage.aggregator(f"--apps={self.path}", *flags, url="", **options).ready()
        self.url = f"--url=localhost:{self.aggregator.http_port}"
        return self.aggregator

    def value(self, namespace, **metadata):
        with closing(KedaClient(self.aggregator.grpc_port, namespace)) as keda:
            try:
                return keda.metric(LENGTH | metadata).metricValueFloat
            except grpc.RpcError as error:
                return f"{error.code().name}: {error.details()}"

    def standings(self):
        return [(each["name"], each["standing"]) for each in self.aggregator.api("apps")["apps"]]


@pytest.fixture
def cluster(stage):
    return Cluster(stage)


def test_a_trigger_reaches_only_an_app_that_lists_its_namespace(cluster):
    aggregator = cluster.start()
    eventually(
        lambda: [cluster.value("shop"), cluster.value("forum"), cluster.value("both", app="forum")], [3, 5, 5]
    )
    assert "set the trigger's `app` to forum or shop" in cluster.value("both")
    assert "no app named 'forum' lists the namespace 'shop'" in cluster.value("shop", app="forum")
    assert cluster.value("other").startswith("INVALID_ARGUMENT: no app lists the namespace 'other'")
    assert "trigger other/workers" in [each["subject"] for each in aggregator.api("diagnoses")["diagnoses"]]


def test_the_api_the_metrics_the_commands_and_the_log_name_the_app(cluster):
    aggregator = cluster.start()
    eventually(lambda: [cluster.value("shop"), cluster.value("forum")], [3, 5])
    assert [
        (each := aggregator.api(f"queues?app={name}"))["app"] and each["queues"][0]["queued"]
        for name in cluster.apps
    ] == [3, 5]
    assert [get(aggregator.http_port, f"/api/queues{query}")[0] for query in ("", "?app=nope")] == [400, 404]
    metrics = get(aggregator.http_port, "/metrics")[1]
    assert 'headroom_queue_tasks{app="forum",queue="q",state="queued"} 5.0' in metrics
    assert metrics.count("# TYPE headroom_rpcs_total") == 1
    assert "set --app, or ?app=, to one of forum, shop" in headroom("status", cluster.url).stderr
    assert json.loads(headroom("status", cluster.url, "--app=forum", "--json").stdout)["app"] == "forum"
    assert "forum: queue q: has 5 waiting and no worker" in headroom("doctor", cluster.url).stdout
    costs = json.loads(headroom("report", cluster.url, "--json").stdout)["costs"]
    assert [each["app"] for each in costs if each["part"] == "headroom"] == ["forum", "shop"]
    assert "shop: this replica holds the lease" in aggregator.log()

    cluster.forum.hset("headroom:parked", "ticket", "{}")
    checked = headroom("parked", "check", f"--apps={cluster.path}")
    assert (checked.returncode, checked.stdout.startswith("forum: 1 still parked")) == (1, True)
    assert headroom("parked", "check", f"--apps={cluster.path}", "--app=shop").returncode == 0


def test_a_frozen_redis_a_wrong_password_and_a_missing_secret_hold_up_no_other_app(cluster):
    cluster.apps["locked"] = {
        "redis-url": cluster.stage.url.replace("//", "//me:s3cret@"),
        "key-prefix": "x",
        "namespaces": ["locked"],
    }
    cluster.apps["wrong"] = {"redis-url": cluster.stage.url, "key-prefix": "y", "stuck-seconds": "abc"}
    cluster.apps["unset"] = {"redis-url": "$(NO_SUCH_VARIABLE)", "namespaces": ["unset"]}
    # No app may be sent the process's own password: these servers would refuse it.
    aggregator = cluster.start(env={"HEADROOM_REDIS_PASSWORD": "not theirs"})
    eventually(lambda: cluster.value("forum"), 5)
    cluster.server.send_signal(signal.SIGSTOP)
    cluster.stage.callback(cluster.server.send_signal, signal.SIGCONT)

    def is_frozen():
        assert (cluster.value("shop"), get(aggregator.http_port, "/readyz")[0]) == (3, 200)
        return str(cluster.value("forum")).startswith("UNAVAILABLE")

    eventually(is_frozen, True)
    throughout(2, is_frozen, True)
    assert "the environment has no NO_SUCH_VARIABLE" in cluster.value("unset")
    assert "check the user and password" in cluster.value("locked")
    assert [name for name, standing in cluster.standings() if standing == "unreachable"] == [
        "forum",
        "locked",
        "unset",
        "wrong",
    ]
    advised = headroom("advise", cluster.url, "--json")
    assert (advised.returncode, json.loads(advised.stdout)["advice"]) == (1, [])
    assert "left out forum" in advised.stderr
    assert cluster.standings()[-1][0] == "shop"
    assert "s3cret" not in aggregator.log()


def test_an_app_comes_and_goes_with_no_gap_in_anothers_answers_and_keeps_what_it_stored(cluster):
    forum = cluster.apps.pop("forum")
    cluster.forum.hset("headroom:parked", "ticket", "{}")
    aggregator = cluster.start()
    eventually(lambda: cluster.value("shop"), 3)

    def forums():
        assert cluster.value("shop") == 3
        return str(cluster.value("forum"))[:7]

    cluster.apps["forum"] = forum
    cluster.write()
    eventually(forums, "5.0")
    assert aggregator.api("queues?app=forum")["parked"] == 1
    cluster.path.write_text("shop: [")
    eventually(lambda: forums() == "5.0" and "bad-apps" in aggregator.diagnoses(), True)
    del cluster.apps["forum"]
    cluster.write()
    eventually(forums, "INVALID")
    assert not cluster.forum.exists("headroom:lease")


def test_an_app_with_aggregators_of_its_own_is_served_only_there(cluster):
    cluster.apps["forum"]["served-at"] = "headroom-forum.headroom.svc:6000"
    cluster.start()
    assert "set scalerAddress to headroom-forum.headroom.svc:6000" in cluster.value("forum")
    assert not cluster.forum.exists("headroom:lease")
    assert "not-checked" in cluster.aggregator.diagnoses()
    assert "left out forum" in headroom("report", cluster.url).stderr
    cluster.start("--app=forum")
    eventually(lambda: cluster.value("forum"), 5)
    assert "has other aggregators" in cluster.value("shop")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it should have each app's name"),
        ("a: {redis-url: [", "it is not YAML at line"),
        ("a: {redis-password: s3cret, redis-password: s3cret2}", "duplicate key"),
        ("a:\n  redis-password: *s3cret", "needs quotes"),
        ("a:\n  redis-password: !s3cret", "needs quotes"),
        ("a: {redis-password: !!int s3cret}", "a value cannot be read"),
        ("a: {redis-password: !!bool s3cret}", "a value cannot be read"),
        ("a: {redis-url: 'redis://r', redis-password:s3cret}", "a space after"),
        ("a: {redis-ur: 'redis://r'}", "did you mean redis-url?"),
        ("a: {redis-url: 'redis://r', http-port: 1}", "it is for the whole process"),
        ("a: {redis-url: 'redis://r', redis-password: 0123}", "put its redis-password in quotes"),
        ("a: {redis-url: 'http://:s3cret@r'}", "the app a: redis-url"),
        ("a: {kind: celery}", "redis-url is required"),
        ("a:\t\n  kind:\tcelery\t# after tabs", "redis-url is required"),
        ("a: {redis-url: 'redis://r', namespaces: [Shop Floor]}", "not the name of a namespace"),
        ("a: {redis-url: 'redis://r'}\nb: {redis-url: 'redis://r:6379/0'}", "the same Redis and key-prefix"),
        ("a: {redis-url: 'redis://r'}\nb: {redis-url: 'redis://r', served-at: 'b:1'}", "the same Redis"),
        ("a: &a {redis-url: *a}", "apps.yaml"),
        ("\n".join(f"a{each}: {{}}" for each in range(101)), "more than 100 apps"),
    ],
    ids=lambda each: each[:30],
)
def test_a_wrong_file_gets_its_cause_and_shows_no_password(tmp_path, text, cause):
    (tmp_path / "apps.yaml").write_text(text)
    result = headroom("aggregator", "--apps=apps.yaml", cwd=tmp_path)
    assert (result.returncode, cause in result.stderr, "s3cret" in result.stderr) == (2, True, False), (
        result.stderr
    )
