"""The tap leaves other processes alone, and a worker outlives its failure."""

import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from headroom.local.processes import LOOPBACK
from sidecar.run_dir import RunDir
from tests.support.stage import WORKER_PYTHON, TappedPodInSight, eventually, throughout

pytestmark = pytest.mark.optional
AGENTS = Path(sys.prefix, "agents/bin")


@pytest.mark.every_celery
def test_in_any_other_process_it_imports_and_starts_nothing_and_runs_the_users_sitecustomize(stage):
    RunDir(stage.folder / "run")
    own = stage.sitecustomize("print('own')")["PYTHONPATH"]
    script = (
        "import sys; early = {name.partition('.')[0] for name in sys.modules}; "
        "sys.meta_path[0].find_spec(fullname='any', path=None, target=None); "
        "import celery.apps.worker, celery.beat, sitecustomize, threading; "
        "print(early & {'celery', 'threading', 'socket', 'json'}, threading.active_count(), "
        "sitecustomize.__file__, 'headroom_tap.hooks' in sys.modules)"
    )
    path = {"PYTHONPATH": f"{stage.folder}/run/tap:{own}"}
    result = subprocess.run([WORKER_PYTHON, "-c", script], env=path, capture_output=True, text=True)

    assert (result.stdout, result.stderr) == (f"own\nset() 1 {own}/sitecustomize.py False\n", "")
    assert list((stage.folder / "run/tapped").iterdir()) == []


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("import celery; celery.VERSION, celery.__version__ = (6, 0, 0), '6.0.0'", "Celery 6.0.0 is not"),
        ("import os, shutil; shutil.rmtree(os.environ['PYTHONPATH'].split(':')[0] + 'ped')", "No such file"),
        ("import headroom_tap.journal as journal; journal.ENTRY = None", "AttributeError"),
        # The real write, to the device that is always full.
        ("import os; full, pwrite = os.open('/dev/full', os.O_WRONLY), os.pwrite; "
         "os.pwrite = lambda _, *rest: pwrite(full, *rest)", "No space left"),
    ],
    ids=["unknown-celery", "missing-volume", "bug", "full-volume"],
)  # fmt: skip
def test_on_any_failure_it_says_one_line_and_the_sidecar_looks_from_outside(stage, sabotage, cause):
    pod = stage.tapped_pod(kind=TappedPodInSight, env=stage.sitecustomize(sabotage)).ready()
    stage.send(0, 3)
    stage.send(7)
    stage.wait_for("started", 4)

    eventually(lambda: pod.facts("running"), [[(1, "process table")]])
    [line] = pod.tap_lines()
    assert cause in line
    pod.delete()
    assert "sending SIG" in pod.log("sidecar")
    stage.assert_each_ran_once()
    assert stage.redis.exists("headroom:manifests") == 0


def test_it_stays_out_of_a_threads_worker_whose_app_has_patched_its_sockets(stage):
    patch = stage.sitecustomize("from gevent import monkey; monkey.patch_all()")
    pod = stage.tapped_pod("-P threads", kind=TappedPodInSight, sidecar=["--prefetch=fit"], env=patch)
    stage.send(0, 6)

    stage.assert_each_ran_once()
    [line] = pod.tap_lines()
    assert "has patched sockets" in line


def test_a_task_that_uses_up_the_descriptors_for_a_moment_does_not_switch_it_off(stage):
    pod = stage.tapped_pod("-P threads").ready()
    stage.send(1, task="use_up_descriptors")

    eventually(lambda: pod.tally("outcomes"), [{"succeeded": 1}])
    assert pod.tap_lines() == []


def test_the_copy_of_a_large_task_takes_no_room_once_it_has_ended(stage):
    pod = stage.tapped_pod("-P threads").ready()
    stage.send(600)
    stage.wait_for("started", 1)
    stage.ledger.app.send_task("nothing", ["x" * 2**20])

    eventually(lambda: pod.tally("outcomes"), [{"succeeded": 1}])
    [copies] = (pod.run_dir / "tapped").glob("*.copies")
    assert 512 * copies.stat().st_blocks < 2**16 < copies.stat().st_size


def test_a_tap_that_fails_in_a_drain_is_not_taken_for_a_death(stage):
    gate = stage.folder / "gate"
    stage.aggregator()
    pod = stage.tapped_pod("-P threads -c 2", kind=TappedPodInSight, grace=120).ready()
    stage.send(str(gate), task="until")
    stage.send(3)
    stage.send(0, 2)
    eventually(lambda: (stage.count("started"), stage.redis.llen("celery")), (2, 0))
    pod.start_hook()
    eventually(lambda: (stage.redis.exists("headroom:manifests"), stage.in_broker()), (1, (2, 0)))

    shutil.rmtree(pod.run_dir / "tapped")

    eventually(lambda: "switched off" in pod.tap_lines()[-1], True)
    eventually(lambda: stage.redis.exists("headroom:manifests"), 0)
    throughout(1, pod.state, "draining")
    gate.touch()
    assert pod.worker.wait(30) in (0, 1)
    assert stage.parked() == []
    stage.finish_elsewhere()


@pytest.mark.parametrize("pool", ["threads", "gevent"])
def test_a_task_that_forks_neither_writes_to_the_journal_nor_keeps_the_worker_alive(stage, pool):
    stage.aggregator()
    pod = stage.tapped_pod(f"-P {pool} -c 2").ready()
    [task_id] = stage.send(600, task="fork")
    stage.wait_for("started", 2)
    throughout(1, lambda: pod.state(), "ready")

    pod.worker.kill()  # Its child lives on.

    eventually(lambda: stage.parked("task_id"), [[task_id]])
    assert pod.tap_lines() == []


@pytest.fixture
def datadog():
    """Stands in for its agent, and keeps what it is sent."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

        do_GET = do_POST = do_PUT = answer  # noqa: N815

    with HTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://{LOOPBACK}:{server.server_port}", bodies
        server.shutdown()


@pytest.mark.parametrize("tap_comes", ["first", "second"])
@pytest.mark.parametrize(
    ("launcher", "folder"),
    [
        ("opentelemetry-instrument", "opentelemetry/instrumentation/auto_instrumentation"),
        ("ddtrace-run", "ddtrace/bootstrap"),
    ],
)
def test_it_runs_beside_an_agent_whichever_is_first_on_the_path(datadog, stage, launcher, folder, tap_comes):
    url, bodies = datadog
    env = {
        "OTEL_TRACES_EXPORTER": "console",
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_LOGS_EXPORTER": "none",
        "OTEL_BSP_SCHEDULE_DELAY": "100",
        "DD_TRACE_AGENT_URL": url,
        "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
        "DD_REMOTE_CONFIGURATION_ENABLED": "false",
    }
    python = [str(AGENTS / launcher), str(AGENTS / "python")]
    if tap_comes == "first":
        env["PYTHONPATH"] = str(next(AGENTS.parent.glob(f"lib/*/site-packages/{folder}")))
        del python[0]
    pod = stage.tapped_pod(wrap=lambda command: [*python, *command[1:]], env=env)
    stage.send(0)

    eventually(lambda: pod.tally("outcomes"), [{"succeeded": 1}])
    eventually(lambda: "run/work" in pod.log("worker") or b"celery.run" in b"".join(bodies), True)
    assert pod.tap_lines() == []
