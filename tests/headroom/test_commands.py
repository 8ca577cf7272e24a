"""The command line, as a user meets it."""

import json
import os
import re
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from aggregator.model.trigger import Trigger
from aggregator.settings import AggregatorSettings
from headroom.cli import COMMANDS
from headroom.inject.settings import InjectSettings
from headroom.local.processes import free_port
from headroom.simulation.settings import SimulateSettings
from sidecar.settings import SidecarSettings
from tests.support.forking import headroom
from tests.support.stage import ROOT

URL = "--redis-url=redis://127.0.0.1:1/0"


def test_help_and_version():
    assert re.fullmatch(r"headroom \d+\.\d+\.\d+\n", headroom("--version").stdout)
    for command in COMMANDS:
        assert command in headroom("--help").stdout
        assert headroom(command, "--help").stdout.startswith(f"usage: headroom {command}")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sidecar"], "--redis-url (HEADROOM_REDIS_URL) is required"),
        (["sidecar", "--redis-url=http://:s3cret@host"], "should look like redis://"),
        (["sidecar", "--redis-url=redis://:s3cret@host/zero"], "database number"),
        (["aggregator", URL, "--broker-url=kafka://key:s3cret@host"], "no other broker"),
        (["aggregator", URL, "--broker-url=sqs://key:s3cret/x@"], "written as %2F"),
        (["aggregator", URL, "--broker-url=sqs://", "--kind=sidekiq"], "should be a Redis"),
        (
            ["aggregator", URL, "--broker-url=amqp://u:s3cret@host", "--order=a=active"],
            "needs Celery on a Redis broker",
        ),
        (["sidecar", "--redis=redis://:s3cret@host"], "unknown flag --redis"),
        (["sidecar", URL, "--port=http"], "--port (HEADROOM_PORT) should be a valid integer"),
        (["aggregator", URL, "--transport-options={'sep': ':'}"], "double quotes"),
        (["aggregator", URL, '--transport-options={"priority_steps": 3}'], "priority_steps"),
        (["aggregator", URL, "--watch=celery"], "celery=5"),
        (["aggregator", URL, "--order=celery"], "celery=active"),
        (["aggregator", URL, "--order=a=fifo", "--order=a=active"], "two modes"),
        (["aggregator", URL, "--seed-durations=missing.json"], "No such file"),
        (["aggregator", URL, "--grpc-cert-file=a"], "--grpc-key-file"),
        (["aggregator", URL, "--grpc-cert-file=a", "--grpc-key-file=b"], "No such file"),
        (["inject", "-"], "--image is required"),
        (["inject", "missing.yaml", URL, "--image=i"], "No such file"),
        (["order", URL, "celery", "fastest"], "shadow"),
        (["simulate"], "--trace FILE or --scenario"),
        (["simulate", "--trace=missing.csv"], "No such file"),
        (["drain", "--run-dir=missing"], "--run-dir"),
        (["sidekick"], "invalid choice"),
        (["redis://:s3cret@host"], "invalid choice"),
        (["parked", "redis://:s3cret@HOST"], "invalid choice"),
        (["order", URL, "redis://:s3cret@host", "active"], "--redis-url"),
        (["--redis-url", "redis://:s3cret@host", "parked", "list"], "the command first"),
        (["simulate", "--trace=a.csv", "--plot=./a.csv"], "overwrite"),
    ],
)
def test_a_wrong_setting_is_one_line_and_exit_code_2(arguments, cause):
    result = headroom(*arguments)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr
    assert "s3cret" not in result.stderr


def test_a_taken_port_and_an_absent_aggregator_are_explained(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = [URL, "--host=127.0.0.1", f"--port={taken.getsockname()[1]}", f"--under={os.getpid()}"]
        result = headroom("sidecar", *flags, f"--run-dir={tmp_path}")
    assert (result.returncode, result.stderr.endswith("change --port\n")) == (1, True)
    result = headroom("status", f"--url=127.0.0.1:{free_port()}")
    assert (result.returncode, "set --url" in result.stderr, result.stderr.count("\n")) == (1, True, 1)


def test_variables_as_people_save_them_mean_the_same(monkeypatch):
    variables = {
        "REDIS_URL": '"redis://host:6379/2"\r\n',
        "QUEUES": " a, 'b',",
        "LOG_LEVEL": "DEBUG",
        "CONCURRENCY": "",
        "PORT": "tcp://10.0.0.1:6000",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"HEADROOM_{name}", value)
    settings = SidecarSettings()
    assert settings.redis_url.get_secret_value() == "redis://host:6379/2"
    assert (settings.queues, settings.log_level, settings.concurrency, settings.port) == (
        ("a", "b"),
        "debug",
        None,
        8790,
    )


@pytest.mark.parametrize(
    "pod", ["mail-worker-6d9f7c5b8-x2x4k", "mail-worker-12", "mail-worker-x2x4k", "mail-worker"]
)
def test_a_pool_is_named_after_its_workload(pod):
    assert SidecarSettings(redis_url="redis://host", pod_name=pod).pool_name == "mail-worker"


def test_drain_needs_no_installed_package(tmp_path):
    result = subprocess.run(
        [sys.executable, "-S", "-m", "headroom", "drain", f"--run-dir={tmp_path}"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "no sidecar has run" in result.stderr) == (2, True)


def test_simulate_prints_a_table_or_json_and_writes_a_plot(tmp_path):
    (tmp_path / "a<b.csv").write_text("timestamp,duration\n" + "".join(f"{at},10\n" for at in range(900)))
    assert "fixed-fleet-best" in headroom("simulate", "--trace=a<b.csv", cwd=tmp_path).stdout
    assert "a<b.csv" in "".join(ElementTree.parse(tmp_path / "headroom-simulation.svg").getroot().itertext())

    # With prefetch, one task a second keeps going to the same pod, whose poll is then always the oldest.
    flags = "--trace=a<b.csv", "--target-wait=5", "--prefetch-multiplier=0", "--json"
    results = json.loads(headroom("simulate", *flags, cwd=tmp_path).stdout)
    by_policy = {each["policy"]: each for each in results}
    assert by_policy["fixed-fleet-best"]["pod_hours"] == pytest.approx(3 * 899 / 3600, abs=0.001)
    assert by_policy["headroom"]["p95_wait_seconds"] <= 5


@pytest.mark.parametrize("column", ["duration", "duration_s"])
def test_simulate_says_when_it_has_to_draw_the_durations(tmp_path, column):
    (tmp_path / "a.csv").write_text(f"timestamp,{column}\n0,1\n5,1\n")
    result = headroom("simulate", "--trace=a.csv", "--json", "--seeds=1", cwd=tmp_path)
    assert (result.returncode, "has no `duration`" in result.stderr) == (0, column != "duration")


def test_simulate_names_a_queue_that_has_no_durations_and_reads_names_as_trace_writes_them(tmp_path):
    (tmp_path / "a.csv").write_text('timestamp,duration,queue\n0,1,"\'2fa"\n5,,mail\n')
    flags = "--json", "--seeds=1", "--policy=headroom", "--queue-targets=2fa=2"
    result = headroom("simulate", "--trace=a.csv", *flags, cwd=tmp_path)
    assert json.loads(result.stdout)[0]["queues"].keys() == {"2fa", "mail"}
    assert "has no `duration` for mail," in result.stderr


def test_the_manual_names_every_flag_and_trigger_key():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("**/*.md"))
    settings = (SidecarSettings, AggregatorSettings, SimulateSettings, InjectSettings)
    names = [f"`--{name.rstrip('_').replace('_', '-')}" for each in settings for name in each.model_fields]
    names += [f"`{field.alias}`" for field in Trigger.model_fields.values()]
    assert [name for name in names if name not in manual] == []


def test_a_closed_pipe_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [
        sys.executable,
        "-m",
        "headroom",
        "preview",
        ROOT / "tests/manifests/shop.yaml",
        "--json",
        URL,
        "--image=i",
    ]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
