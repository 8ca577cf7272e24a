"""What Prometheus and a terminal are shown of a real fleet."""

import re

from prometheus_client.parser import text_string_to_metric_families

from headroom.local.http import get
from headroom.local.processes import HEADROOM
from tests.support.stage import ROOT, eventually

ODD = 'a"\\\n{b}'


def scrape(port):
    text = get(port, "/metrics")[1]
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def values(port, name, **labels):
    return [
        each.value
        for each in scrape(port)
        if each.name == f"headroom_{name}" and labels.items() <= each.labels.items()
    ]


def test_signals_drains_and_errors_are_counted_and_the_unknown_is_absent(stage):
    aggregator = stage.aggregator("--watch=celery=5").ready()
    port, pod = aggregator.http_port, stage.pod(grace=3).ready()
    stage.send(60, 5)
    eventually(aggregator.value, 250)
    assert (aggregator.value(queue=ODD), aggregator.value(mode="Nope")) == (0, "INVALID_ARGUMENT")

    assert values(port, "queue_load_ratio", queue="celery") == [2.5]
    assert values(port, "queue_tasks", queue="celery") == [0, 3, 0, 2, 0, 0]
    assert values(port, "queue_slots", queue=ODD) == [0]
    assert values(port, "trigger_wanted_pods", mode="Load", queue="celery") == [3]
    assert values(port, "rpcs_total", method="GetMetricSpec", code="INVALID_ARGUMENT") == [1]
    eventually(lambda: len(values(port, "trigger_wanted_pods", scaled_object="--watch")), 1)
    eventually(lambda: values(pod.port, "sidecar_running_tasks"), [2])
    assert values(pod.port, "sidecar_state", state="ready") == [1]

    manual = (ROOT / "docs/reference/monitoring.md").read_text()
    types = get(port, "/metrics")[1] + get(pod.port, "/metrics")[1]
    assert set(re.findall(r"# TYPE (headroom_\w+)", types)) == set(re.findall(r"`(headroom_\w+)`", manual))

    assert values(port, "drain_tasks_total", outcome="cut_off") == [0]
    pod.delete()
    eventually(lambda: values(port, "drain_tasks_total", outcome="cut_off"), [2])
    assert values(port, "drains_total") == [0, 0, 0, 0, 0, 0, 1]

    stage.stop_redis()
    eventually(lambda: values(port, "queue_load_ratio"), [])
    eventually(lambda: values(port, "snapshot_age_seconds")[0] > 2, True)


def test_status_on_a_small_screen_splits_no_word_and_says_what_it_hides(stage):
    aggregator = stage.aggregator("--watch=reports=5").ready()
    command = [*HEADROOM, "status", "--watch", f"--url=127.0.0.1:{aggregator.http_port}"]
    screen = {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "80", "LINES": "13"}
    stage.processes.start("watch", command, screen)
    words = ("SCHEDULED", "STRANDED", "WANTED", "lines do not fit")
    eventually(lambda: [word for word in words if word not in stage.processes.log("watch")], [])


def test_status_keeps_watching_and_says_when_it_is_stale(stage):
    aggregator = stage.aggregator("--watch=celery=5").ready()
    command = [*HEADROOM, "status", "--watch", f"--url=127.0.0.1:{aggregator.http_port}"]
    watcher = stage.processes.start("watch", command, {"HEADROOM_WATCH": "celery=5"})
    stage.send(1, 7)
    eventually(lambda: "has 7 waiting and no worker" in stage.processes.log("watch"), True)

    stage.stop_redis()

    eventually(lambda: "WANTED" in stage.processes.log("watch").partition("STALE, last read at")[2], True)
    watcher.send_signal(2)
    assert watcher.wait(30) == 130
