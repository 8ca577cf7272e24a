"""In place of klippa-app/keda-celery-scaler, with only its variables and its trigger metadata."""

import json
import os
import re

import pytest

from aggregator.settings import AggregatorSettings
from headroom.local.processes import LOOPBACK
from heartbeat.errors import UsageError
from tests.support.certificates import SERVER_NAME
from tests.support.redis_setups import SentinelGroup
from tests.support.stage import NO_REMOTE_CONTROL, ROOT, eventually


def info(queues, concurrency):
    return {"APP_WORKER_INFO": json.dumps({"queues": queues, "concurrency": concurrency})}


def test_workers_count_once_by_their_heartbeat_by_the_map_or_by_a_sidecar(stage):
    variables = {
        "KCS_BROKER_TYPE": "redis",
        "KCS_REDIS_SERVER": f"{LOOPBACK}:{stage.port},unused.invalid",
        "KCS_REDIS_DB": "1",
        "KCS_LOG_LEVEL": "warn",
        "KCS_WORKER_QUEUE_MAP": "bare-1:mail,sms;bare:wrong:9;pod:wrong:9",
    }
    aggregator = stage.aggregator(url="", env=variables)
    options = {"config": NO_REMOTE_CONTROL}
    stage.bare_worker("-P threads -c 1 -Q mail,sms", **options)
    stage.bare_worker("-P threads -c 3 -Q mail", **options, **info(["mail"], 3))
    pod = stage.pod("-P threads -c 4 -Q mail", **options, env=info(["mail"], 4)).ready()
    trigger = {"queue": "mail", "scaleLoadValue": "70", "activationLoadValue": "0"}

    eventually(lambda: [aggregator.queue("slots", name=name) for name in ("mail", "sms")], [[8], [1]])
    eventually(lambda: (aggregator.value(**trigger), aggregator.active(**trigger)), (0, False))
    spec = aggregator.keda.spec(trigger)
    assert (spec.metricName, spec.targetSize, len(aggregator.workers("pid"))) == ("workerLoad", 70, 3)
    stage.send(60, 80, queue="mail")
    eventually(lambda: aggregator.value(**trigger), 1000)

    stage.processes.kill(pod.sidecar)
    eventually(lambda: aggregator.workers("pod"), [[None]] * 3)
    assert (aggregator.value(**trigger), " info " in aggregator.log()) == (1000, False)


@pytest.mark.optional
def test_sentinel_and_tls_from_its_variables(stage):
    group = SentinelGroup(stage, wants_certificate=False)
    variables = {
        "TYPE": "sentinel",
        "SERVER": ",".join(f"{LOOPBACK}:{port}" for port in group.sentinels),
        "MASTER": "main",
        "USERNAME": "default",
        "PASSWORD": "master-pw",
        "SENTINELUSERNAME": "watcher",
        "SENTINELPASSWORD": "watcher-pw",
        "TLS_ENABLED": "true",
        "TLS_SERVERNAME": SERVER_NAME,
    }
    env = {f"KCS_REDIS_{name}": text for name, text in variables.items()}
    aggregator = stage.aggregator(url="", env=env | {"SSL_CERT_FILE": group.certificates.ca})
    stage.use_broker(
        group.celery_url.replace("/1;", ";").removesuffix("/1"),
        broker_transport_options=group.transport_options,
        broker_use_ssl=group.celery_ssl,
    )
    stage.send(0, 3)

    eventually(aggregator.value, 300)


@pytest.fixture
def settings(monkeypatch):
    def read(**variables):
        monkeypatch.setattr(os, "environ", variables)
        return AggregatorSettings()

    return read


def test_its_defaults_and_both_units_of_its_timeouts(settings):
    read = settings(KCS_REDIS_SERVER="redis", KCS_WORKER_STALE_TIME="30", KCS_REDIS_CONNECTIONS_MAX="10")
    redis = read.redis
    assert (read.grpc_port, read.stale_seconds, redis.servers) == (6000, 30, (("redis", 6379),))
    assert (redis.database, redis.connect_seconds, redis.timeout_seconds, redis.tls) == (0, 5, 3, None)
    redis = settings(KCS_REDIS_TIMEOUTS_DIAL="1500", KCS_REDIS_TIMEOUTS_WRITE="7").redis
    assert (redis.connect_seconds, redis.timeout_seconds) == (1.5, 7)


def test_ours_win_and_a_wrong_one_of_its_own_is_named(settings):
    theirs = {"KCS_REDIS_SERVER": "redis://theirs", "KCS_LOG_LEVEL": "trace"}
    read = settings(**theirs, HEADROOM_REDIS_URL="redis://ours", HEADROOM_LOG_LEVEL="error")
    assert (read.redis.servers[0].host, read.log_level) == ("ours", "error")
    with pytest.raises(UsageError, match="KCS_REDIS_SERVER should be like host:6379"):
        settings(**theirs)


def test_the_migration_page_names_every_variable():
    source, page = (
        (ROOT / path).read_text()
        for path in ("aggregator/keda_celery_scaler.py", "docs/reference/commands.md")
    )
    names = re.findall(r'"((?:REDIS|WORKER|LOG|BROKER)_[A-Z_]+)"', source)
    assert len(names) > 15
    assert [name for name in names if f"KCS_{name}" not in page] == []
