"""The alerts and the Grafana dashboard, with promtool and a real Prometheus."""

import json
import re
from urllib.parse import urlencode, urlsplit

import pytest
import yaml

from headroom.local.http import get
from headroom.local.processes import free_port
from tests.support.cluster import run
from tests.support.demo import Demo
from tests.support.stage import ROOT, eventually

pytestmark = pytest.mark.deploy

FOLDER = ROOT / "deploy/monitoring"
RULES = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"][0]["rules"]
VARIABLES = {"$job": "demo", "$app": "", "$queue": ".*", "$__rate_interval": "1m", "$__range": "1h"}


def queries():
    grafana = json.loads((FOLDER / "grafana.json").read_text())
    texts = [target["expr"] for panel in grafana["panels"] for target in panel["targets"]]
    lookups = (
        re.match(r"label_values\((.*), (\w+)\)", each["query"]) for each in grafana["templating"]["list"]
    )
    texts += [f'label_replace({found[1]}, "it", "$1", "{found[2]}", "(.*)")' for found in lookups if found]
    # A rule gives nothing until it fires. With `bool`, it gives 0, and with `and` it needs both sides.
    texts += [
        re.sub(r" (>=|>|<|==) ", r" \1 bool ", rule["expr"].replace(" unless ", " and ")) for rule in RULES
    ]
    return [re.sub(r"\$[a-z_]+", lambda name: VARIABLES[name[0]], text) for text in texts]


def test_each_alert_fires_when_it_should():
    assert "SUCCESS" in run("promtool", "test", "rules", FOLDER / "alerts_test.yaml")
    assert all(rule["alert"] in (FOLDER / "alerts_test.yaml").read_text() for rule in RULES)


def test_every_query_has_data_from_the_demo_and_the_metrics_follow_convention(stage):
    demo, port = urlsplit(Demo(stage, "--keep-running").address()), free_port()
    limited = stage.tapped_pod("-c 2", sidecar=["--worker-memory-limit=1073741824"])  # The demo's have none.
    targets = [demo.netloc, f"127.0.0.1:{stage.aggregator().http_port}"]
    scrape = {"job_name": "demo", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    (stage.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    stage.processes.start("prometheus", ["prometheus", f"--web.listen-address=127.0.0.1:{port}"])

    def has_data(query):
        status, body = get(port, f"/api/v1/query?{urlencode({'query': query})}")
        return status == 200 and any(each["value"][1] != "NaN" for each in json.loads(body)["data"]["result"])

    unanswered = queries()

    def still_unanswered():
        unanswered[:] = [query for query in unanswered if not has_data(query)]
        return unanswered

    eventually(still_unanswered, [], seconds=120)
    for each in (demo.port, limited.ready().port):
        run("promtool", "check", "metrics", stdin=get(each, "/metrics")[1])
