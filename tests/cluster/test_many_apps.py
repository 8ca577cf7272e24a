"""One release for several teams' apps, under the real API server, kubelet and HPA."""

import json
import os
from contextlib import ExitStack

import pytest

from headroom.local.processes import Processes
from heartbeat.pod_metadata import APP, INJECT
from tests.cluster.keda import define_kedas_kinds, stand_in_for_keda, store_certificates
from tests.released.installs import Release
from tests.support.cluster import HOST, IMAGE, Namespace, run
from tests.support.rabbit import ADMIN, RabbitServer
from tests.support.stage import ROOT, eventually, throughout

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(not HOST, reason="its servers run on this machine: set HEADROOM_TEST_HOST"),
]

IN_SECRET = {"secretName": "servers", "urlKey": "redis"}


@pytest.fixture
def team(tmp_path):
    """Makes a team's namespace, with its own Redis. Every team's Secret has the same name."""

    def make(name, broker_url=None):
        namespace = stack.enter_context(Namespace(tmp_path / name, broker_url))
        urls = f"--from-literal=redis={namespace.redis_url}", f"--from-literal=broker={broker_url}"
        namespace.kubectl("create", "secret", "generic", "servers", *urls)
        return namespace

    with ExitStack() as stack:
        yield make


@pytest.fixture
def rabbit_url(tmp_path):
    with Processes(tmp_path) as processes:
        yield f"amqp://{ADMIN}@{HOST}:{RabbitServer(processes, also_on=HOST).rabbit.amqp}//"


def helm(verb, home, chart=ROOT / "deploy/chart", **values):
    values = {"image": IMAGE, "replicas": 1} | values
    run("helm", verb, "headroom", chart, "-n", home, "--wait", "-f-", stdin=json.dumps(values))


def ask(home, *arguments):
    """What a command prints as JSON in the aggregator's pod, or None while it fails."""
    text = run(
        "kubectl", "-n", home, "exec", "deploy/headroom", "--", "headroom", *arguments, "--json", check=False
    )
    return json.JSONDecoder().raw_decode(text)[0] if text.startswith(("[", "{")) else None


def scaled_object(address, **metadata):
    trigger = {"type": "external-push", "metadata": {"scalerAddress": address} | metadata}
    spec = {
        "scaleTargetRef": {"name": "worker"},
        "minReplicaCount": 1,
        "maxReplicaCount": 2,
        "triggers": [trigger],
    }
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"name": "worker"},
        "spec": spec,
    }


def refusal(namespace, manifest):
    return namespace.kubectl("create", "--dry-run=server", "-f-", stdin=json.dumps(manifest), check=False)


def size(namespace):
    return namespace.get("deployment/worker")["spec"]["replicas"]


def test_three_teams_apps_scale_to_their_own_targets_from_one_install_and_one_outage_stays_its_own(
    rabbit_url, team
):
    teams = {"shop": team("shop"), "mail": team("mail", rabbit_url), "forum": team("forum")}
    shop, mail, forum = teams.values()
    define_kedas_kinds(shop)
    store_certificates(shop)
    home = shop.another_namespace("home")
    apps = {name: {"namespaces": [each.name], "redis": IN_SECRET} for name, each in teams.items()}
    apps["mail"]["broker"] = IN_SECRET | {"urlKey": "broker"}
    apps["forum"]["kind"] = "sidekiq"

    # The users' commands: one install, one label, and an apply by each team.
    helm("install", home, apps=apps, webhook={"enabled": True, "replicas": 1})
    run("kubectl", "label", "namespace", shop.name, mail.name, forum.name, f"{INJECT}=true")
    shop.wait_for_webhook()
    address, targets = f"headroom.{home}.svc:6000", {"shop": "5", "mail": "600", "forum": "10"}
    for name, each in teams.items():
        worker = each.plain_sidekiq("-c 1") if each is forum else each.plain_worker("-c 1")
        each.apply(worker, scaled_object(address, targetWaitSeconds=targets[name]))
    for name, each in teams.items():
        each.roll_out()
        assert [pod["metadata"]["annotations"][APP] for pod in each.pods()] == [name]
        assert each.get("scaledobject/worker")["spec"]["fallback"]["replicas"] == 1
    stand_in_for_keda(shop, mail, forum)

    beat = shop.plain_worker("-B")
    beat["metadata"]["name"], beat["spec"]["replicas"] = "beat", 0
    shop.apply(beat)
    for_beat = scaled_object(address, targetWaitSeconds="5")
    for_beat["spec"]["scaleTargetRef"]["name"] = "beat"
    assert "Deployment/beat cannot be scaled" in refusal(shop, for_beat)
    assert "set metricType: Value" in refusal(shop, scaled_object(address, mode="Load"))
    assert "no app named 'mail'" in refusal(shop, scaled_object(address, app="mail", targetWaitSeconds="5"))

    def triggers(app):
        found = (ask(home, "status", f"--app={app}") or {}).get("triggers", [])
        return [(each["pool"], each["value"] is not None) for each in found]

    for name in teams:
        eventually(lambda name=name: triggers(name), [("worker", True)], seconds=120)
    for each in (shop, mail):
        each.send(4, 0.5)
        each.assert_each_ran_once()

    # The same work for each. Only the apps whose targets it would miss get a second pod.
    jobs = [f"job-{number:02}" for number in range(25)]
    for jid in jobs:
        forum.send_job(jid, 2)
    shop.send(25, 2), mail.send(25, 2)
    eventually(lambda: [size(shop), size(forum)], [2, 2], seconds=90)
    for each in (shop, mail):
        each.assert_each_ran_once()
    eventually(lambda: sorted(forum.listed("finished")), jobs, seconds=90)
    assert sorted(forum.listed("started")) == jobs
    assert "SuccessfulRescale" not in mail.kubectl("get", "events"), ask(home, "status", "--app=mail")
    assert size(mail) == 1

    def aggregator_is_ready():
        return (
            run("kubectl", "-n", home, "get", "deploy/headroom", "-ojsonpath={.status.readyReplicas}") == "1"
        )

    with forum.frozen_redis():
        eventually(lambda: triggers("forum"), [])
        shop.send(5, 0), mail.send(5, 0)
        well = [[("worker", True)]] * 2
        throughout(10, lambda: aggregator_is_ready() and [triggers("shop"), triggers("mail")], well)
        shop.assert_each_ran_once(), mail.assert_each_ran_once()
    eventually(lambda: triggers("forum"), [("worker", True)])

    # A lost node, with no setting but the app's namespaces.
    mail.ask("hold(1)")
    eventually(lambda: mail.ask("ledger.scard('holding')"), 1)
    throughout(5, lambda: mail.ledger("unfinished"), [1])
    mail.kubectl("delete", "pod", mail.only_pod(), "--force", "--grace-period=0")
    eventually(
        lambda: [each["name"] for each in ask(home, "parked", "list", "--app=mail")], ["hold"], seconds=90
    )
    eventually(lambda: mail.ask("ledger.exists('headroom:silences', 'headroom:manifests')"), 0, seconds=60)

    run("kubectl", "-n", home, "scale", "deployment/headroom-webhook", "--replicas=0")
    run("kubectl", "-n", home, "wait", "--for=delete", "pod", "-l", "app.kubernetes.io/name=headroom-webhook")
    unasked = scaled_object(address, targetWaitSeconds="5") | {"metadata": {"name": "other"}}
    unasked["spec"]["scaleTargetRef"]["name"] = "other"
    shop.apply(unasked)
    shop.kubectl("delete", "hpa,scaledobject", "worker")

    def kinds():
        return {each["kind"] for each in ask(home, "doctor", "--app=shop")}

    eventually(lambda: "not-asked" in kinds(), True, seconds=120)


def test_two_earlier_releases_become_one_with_their_parked_tasks_and_their_history(team):
    chart, image = (
        Release(os.environ["RELEASED"]).source / "deploy/chart",
        os.environ["HEADROOM_TEST_RELEASED_IMAGE"],
    )
    teams = {name: team(name) for name in ("shop", "mail")}
    homes = {name: each.another_namespace("home") for name, each in teams.items()}

    def stored(home, *app):
        pools = (ask(home, "report", *app) or {}).get("pools", [])
        return [each["task_id"] for each in ask(home, "parked", "list", *app)], [
            each["tasks"] for each in pools
        ]

    for name, each in teams.items():
        helm("install", homes[name], chart, image=image, redis={"url": each.redis_url})
        each.apply(each.injected(each.plain_worker("-c 2"), "--tap", "--grace-seconds=10"))
    for name, each in teams.items():
        each.roll_out()
        eventually(lambda name=name: len((ask(homes[name], "status") or {}).get("workers", [])), 1)
        each.send(10, 0.1), each.ask("hold(1)")
        eventually(lambda each=each: each.ledger("started"), [11])
    for name, each in teams.items():
        eventually(lambda name=name: stored(homes[name])[1], [11], seconds=90)
        each.kubectl("delete", "pod", each.only_pod())
        eventually(lambda name=name: len(stored(homes[name])[0]), 1, seconds=90)
    before = {name: stored(home) for name, home in homes.items()}

    apps = {name: {"namespaces": [each.name], "redis": IN_SECRET} for name, each in teams.items()}
    helm("upgrade", home := homes["shop"], apps=apps)
    run("helm", "uninstall", "headroom", "-n", homes["mail"], "--no-hooks")

    eventually(lambda: {name: stored(home, f"--app={name}") for name in teams}, before, seconds=90)
    for name, each in teams.items():
        each.roll_out()
        each.ask(f"ledger.sadd('released', {each.only_pod()!r})")
        run(
            "kubectl",
            "-n",
            home,
            "exec",
            "deploy/headroom",
            "--",
            "headroom",
            "parked",
            "requeue",
            "--all",
            f"--app={name}",
        )
        eventually(lambda each=each: each.ledger("unfinished", "duplicated"), [0, 0])
