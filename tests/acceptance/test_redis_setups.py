"""Real workers, sidecars and aggregators, on each way of running Redis."""

import json
import re
from urllib.parse import quote

import pytest
import redis

from headroom.local.processes import LOOPBACK, free_port, wait_until
from tests.support.redis_setups import ACLS, SentinelGroup, Servers, add_user
from tests.support.stage import LATE, QUIET, ROOT, eventually

pytestmark = pytest.mark.optional

ODD = " s3cret\"'@:/?#;%20 é$ "


def assert_counts(stage, aggregator, pod):
    """It takes the sidecar, Celery's heartbeats, the question, and the broker."""
    stage.send(60, 12)
    eventually(lambda: aggregator.queue("running", "reserved", "queued", "load"), [2, 8, 2, 600])
    eventually(lambda: pod.facts("queues"), [[(["celery"], "celery")]])
    assert pod.state() == "ready"
    assert "s3cret" not in stage.processes.log(aggregator.name) + pod.log("sidecar")


def error_of(aggregator):
    return wait_until(lambda: re.search("cannot read.*", aggregator.log()), "an error")[0]


def test_tls_with_an_own_ca_a_client_certificate_and_a_server_name(stage):
    servers = Servers(stage)
    plain = f"rediss://:s3cret@{LOOPBACK}:{servers.start('requirepass s3cret')}/2"
    stage.use_broker(plain, broker_use_ssl=servers.celery_ssl)
    url = f"{plain}?{servers.query}"

    assert_counts(stage, stage.aggregator(url=url), stage.pod(sidecar=[f"--redis-url={url}"]))
    assert "ssl_ca_certs" in error_of(stage.aggregator(url=plain))
    assert "ssl_server_hostname" in error_of(stage.aggregator(url=url.partition("&ssl_server")[0]))


def test_a_sidecar_trusts_the_systems_cas_for_redis_though_it_hides_them_as_it_starts(stage):
    stage.processes.forked = ()
    servers = Servers(stage)
    port = servers.start("requirepass s3cret")
    query = re.sub("ssl_ca_certs=[^&]*&", "", servers.query)
    url = f"rediss://:s3cret@{LOOPBACK}:{port}/2?"
    pod = stage.pod(
        sidecar=[f"--redis-url={url}{query}"], sidecar_env={"SSL_CERT_FILE": servers.certificates.ca}
    )

    assert "ssl_ca_certs" not in query
    aggregator = stage.aggregator(url=url + servers.query)
    eventually(lambda: aggregator.workers("pod"), [[pod.name]])


def test_a_unix_socket_and_readiness_on_it_with_no_aggregator(stage, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "r"
    server = stage.processes.start_redis(free_port(), "--unixsocket", str(path), "--requirepass", "s3cret")
    stage.use_broker(url := f"redis+socket://:s3cret@{path}?virtual_host=3")
    pod = stage.pod(sidecar=[f"--redis-url=unix://:s3cret@{path}?db=3"]).ready()

    assert_counts(stage, stage.aggregator(url=url), pod)
    stage.processes.kill(server)
    eventually(pod.state, "disconnected")


@pytest.mark.every_celery
@pytest.mark.every_server
def test_sentinel_with_tls_and_its_own_password_as_celery_is_given_it(stage):
    group = SentinelGroup(stage)
    stage.use_broker(
        group.celery_url, broker_transport_options=group.transport_options, broker_use_ssl=group.celery_ssl
    )
    stage.processes.kill(group.processes[group.sentinels[0]])
    options = f"--transport-options={json.dumps(group.transport_options)}"

    aggregator = stage.aggregator(options, url=group.celery_url)
    assert_counts(stage, aggregator, stage.pod(sidecar=[f"--redis-url={group.celery_url}", options]))
    refusal = error_of(stage.aggregator(url=group.url.replace("watcher-pw", "wrong-pw")))
    assert ("check the user and password" in refusal, "-pw" in refusal) == (True, False)


def test_a_failover_list_and_a_master_that_becomes_a_replica_behind_its_address(stage):
    stage.processes.start_redis(other := free_port())
    relay = stage.relay_to(other)
    (frozen := stage.relay_to(other)).swallow()
    url = ";".join(f"redis://{LOOPBACK}:{port}/1" for port in (free_port(), frozen.port, relay.port))
    aggregator = stage.aggregator(url=url).ready()
    stage.send(0, 3)

    relay.to_port = stage.port
    with redis.Redis(LOOPBACK, other) as demoted:
        demoted.replicaof(LOOPBACK, free_port())

    eventually(aggregator.value, 300)


def test_odd_passwords_in_a_url_a_variable_and_a_file_that_is_rotated(stage):
    file, url = stage.folder / "password", stage.url.replace("//", "//odd@")
    file.write_text(f"\ufeff{ODD}\r\n")
    stage.redis.acl_setuser(
        "odd", enabled=True, passwords=[f"+{ODD}"], keys="*", channels=["*"], commands=["+@all"]
    )
    for flags, each in [
        ([], url.replace("odd", f"odd:{quote(ODD, safe='')}")),
        ([f"--redis-password={ODD}"], url),
    ]:
        assert stage.headroom("parked", "list", *flags, url=each).stdout == "No task is parked.\n"
    aggregator = stage.aggregator(f"--redis-password-file={file}", url=url).ready()
    pod = stage.pod(sidecar=[f"--redis-url={url}", f"--redis-password-file={file}"]).ready()

    stage.redis.execute_command("ACL SETUSER odd resetpass >s3cret-2")
    stage.redis.client_kill_filter(user="odd")
    eventually(lambda: "check the user and password" in pod.status()["redis"], True)
    eventually(aggregator.value, "UNAVAILABLE")
    file.write_text("s3cret-2")

    assert_counts(stage, aggregator, pod)


@pytest.mark.every_server
def test_everything_works_under_the_manuals_acls_with_the_state_apart(stage):
    stage.processes.start_redis(port := free_port())
    state, gate = stage.enter_context(redis.Redis(LOOPBACK, port, db=4)), stage.folder / "gate"
    add_user(state, "sidecar", "s3cret", "sidecar")
    add_user(state, "state", "s3cret", "state")
    add_user(stage.redis, "broker", "s3cret", "broker")
    url = f"redis://state:s3cret@{LOOPBACK}:{port}/4"
    sidecar = [f"--redis-url={url.replace('state', 'sidecar')}"]
    (stage.folder / "seeds.json").write_text('{"work": 1, "until": 9}')
    broker_url = stage.url.replace("//", "//broker:s3cret@")
    aggregator = stage.aggregator(f"--broker-url={broker_url}", "--seed-durations=seeds.json", url=url)
    assert_counts(
        stage,
        aggregator,
        plain := stage.pod(sidecar=sidecar, config=LATE | {"worker_prefetch_multiplier": 5}),
    )
    stage.processes.kill(plain.worker)
    stage.redis.flushdb()

    add_user(stage.redis, "broker", "s3cret", "broker", "recovery")
    pod = stage.tapped_pod("-c 1", sidecar=sidecar)
    stage.send(0)
    running, held = stage.send(str(gate), 2, task="until")
    eventually(stage.in_broker, (0, 1))
    eventually(lambda: pod.tally("started"), [2])
    pod.kill_worker()
    eventually(
        lambda: (stage.queued_ids(), len(stage.parked(url=url.replace("state:s3cret@", "")))), ([held], 1)
    )
    assert stage.headroom("parked", "requeue", "--all", url=url).stdout == "requeued 1\n"

    add_user(stage.redis, "broker", "s3cret", "broker", "ordering")
    short = stage.send(0)
    assert stage.headroom("order", "celery", "active", url=url).returncode == 0
    eventually(stage.queued_ids, [*short, running, held])
    pod.start_worker()
    eventually(lambda: state.llen("headroom:completions"), 1)

    assert state.acl_log() == stage.redis.acl_log() == []
    assert (aggregator.value(queue="forbidden"), aggregator.active()) == ("UNAVAILABLE", True)
    assert aggregator.value() > 0


def test_the_acls_have_each_command_that_the_code_sends_and_no_other():
    sent = {"select", "evalsha", "script|load", "multi", "exec", "info", "bitfield_ro", "subscribe", "ping"}
    paths = {path for kind in ("py", "lua") for path in ROOT.glob(f"[ahs]*/**/*.{kind}")}
    # `headroom.local` stands in for the user's app, whose rights are not Headroom's.
    for path in paths - set(ROOT.glob("headroom/local/*")):
        calls = re.findall(
            r"(?:(?<!hi)redis|pipeline)\.(?:call\(')?([a-zA-Z]+)(?:_iter)?[(']", path.read_text()
        )
        sent |= {name.lower() for name in calls} - {"call", "close", "execute", "pipeline"}
    granted = {rule[1:] for role in ACLS.keys() - {"sentinel"} for rule in ACLS[role] if rule[0] == "+"}
    assert granted == sent


@pytest.mark.parametrize("database", [0, 1])
def test_a_redis_cluster_is_named_as_the_cause(stage, database):
    port = free_port()
    stage.processes.start_redis(port, "--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    with redis.Redis(LOOPBACK, port) as node:
        node.execute_command("CLUSTER ADDSLOTSRANGE 0 16383")
        wait_until(lambda: node.cluster("info")["cluster_state"] == "ok", "the cluster to form")
    url = f"redis://{LOOPBACK}:{port}/{database}"
    aggregator, pod = (
        stage.aggregator(f"--broker-url={url}"),
        stage.pod(QUIET, sidecar=[f"--redis-url={url}"]),
    )

    assert "Redis Cluster is not supported" in error_of(aggregator)
    assert aggregator.value() == "UNAVAILABLE"
    eventually(lambda: "Redis Cluster is not supported" in pod.status().get("redis", ""), True)
