"""What each task name uses, and what becomes of a pod that runs out of memory."""

import uuid
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from headroom.local.http import get
from tests.support.stage import celery, eventually

MIB = 2**20


def figures(aggregator, name, *fields):
    found = next((each for each in aggregator.api("tasks").get("tasks", []) if each["name"] == name), {})
    return [found.get(each) for each in fields]


@pytest.mark.parametrize(
    "pool", [pytest.param("prefork", marks=pytest.mark.every_celery), "solo", "threads", "gevent"]
)
def test_a_brief_peak_and_cpu_are_measured_to_a_tenth_where_they_can_be_and_are_otherwise_null(stage, pool):
    aggregator = stage.aggregator().ready()
    stage.tapped_pod(f"-P {pool} -c 1").ready()
    eventually(lambda: aggregator.queue("slots"), [1])
    stage.send(300, task="allocate"), stage.send(2, task="burn"), stage.send(100, task="allocate")
    stage.send(0)
    eventually(lambda: figures(aggregator, "work", "succeeded"), [1])

    [peak], [cpu] = (
        figures(aggregator, "allocate", "peak_memory_bytes"),
        figures(aggregator, "burn", "cpu_seconds"),
    )
    assert peak == (pytest.approx(300 * MIB, rel=0.1) if pool in ("prefork", "solo") else None)
    assert cpu == (None if pool == "gevent" else pytest.approx(2, rel=0.1))
    assert (figures(aggregator, "work", "peak_memory_bytes")[0] or 0) < 5 * MIB


def test_a_leak_is_told_from_a_peak_and_shared_pages_count_once(stage):
    aggregator = stage.aggregator().ready()
    pod = stage.tapped_pod("-c 6").ready()
    eventually(lambda: bool(pod.status()["workers"][0]["memory_bytes"]), True)
    resident = sum(each.memory_info().rss for each in pod.children())
    assert 0.1 * resident < pod.status()["workers"][0]["memory_bytes"] < 0.75 * resident

    eventually(lambda: aggregator.queue("slots"), [6])
    stage.send(1, 120, task="leak"), stage.send(8, 120, task="allocate")
    eventually(lambda: figures(aggregator, "allocate", "succeeded"), [120])
    [leaked], [left] = (figures(aggregator, name, "memory_growth_bytes") for name in ("leak", "allocate"))
    assert (0.7 * MIB < leaked < 1.1 * MIB, left < 0.2 * MIB) == (True, True)


def test_a_task_that_passes_celerys_limit_for_a_moment_is_treated_as_by_a_plain_worker(stage):
    config = {"worker_max_memory_per_child": 150_000}
    plain = psutil.Process(stage.bare_worker("-c 1 -Q plain --without-mingle", config=config).pid)
    tapped = psutil.Process(stage.tapped_pod("-c 1", config=config).ready().worker.pid)

    def child_after(worker, queue, task, mib):
        """The child that runs the next task."""
        stage.send(mib, task=task, queue=queue), stage.send(0, queue=queue)
        stage.assert_each_ran_once()
        return worker.children()[-1].pid

    tasks = ("allocate", 1), ("allocate", 200), ("allocate", 1), ("leak", 200)
    pids = [[child_after(*each, *task) for task in tasks] for each in ((plain, "plain"), (tapped, "celery"))]
    replaced = [[one != other for one, other in pairwise(each)] for each in pids]
    assert (replaced[1], replaced[1][1:]) == (replaced[0], [False, True])


@pytest.fixture
def limited(stage):
    """Wraps a command so that it runs under a limit of 300 MiB, in a new cgroup below this process's own."""
    lines = [each.split(":", 2) for each in Path("/proc/self/cgroup").read_text().splitlines()]
    own = next((f"memory{path}" for _, name, path in lines if name == "memory"), None)
    folder = Path("/sys/fs/cgroup", own or lines[-1][2].lstrip("/"), f"headroom-test-{uuid.uuid4().hex}")
    try:
        folder.mkdir()
        (folder / ("memory.limit_in_bytes" if own else "memory.max")).write_text(str(300 * MIB))
    except OSError as error:
        pytest.fail(f"it needs the right to make a cgroup, as root has: {error}")
    yield lambda command: ["/bin/sh", "-c", f'echo $$ > {folder}/cgroup.procs; exec "$@"', "sh", *command]
    stage.close()
    eventually((folder / "cgroup.procs").read_text, "")
    folder.rmdir()


@pytest.mark.optional
def test_a_pool_near_its_limit_is_named_before_the_kill_and_the_kill_names_its_task(stage, limited):
    aggregator = stage.aggregator().ready()
    pod = stage.tapped_pod(
        command=limited(celery("-c 3 --without-mingle")), sidecar=["--worker-memory-request=100000000"]
    )
    eventually(
        lambda: aggregator.queue("slots") == [3] and bool(pod.status()["workers"][0]["memory_bytes"]), True
    )
    stage.send((272 * MIB - pod.status()["workers"][0]["memory_bytes"]) // MIB, task="allocate")
    eventually(lambda: "of its memory limit" in aggregator.diagnoses().get("memory", ""), True)
    assert 'headroom_pool_memory_limit_ratio{pool="pod"} 0.' in get(aggregator.http_port, "/metrics")[1]
    eventually(
        lambda: [each["gain_in"] for each in aggregator.api("advice").get("advice", ())], ["OOM kills"]
    )
    [item] = aggregator.api("advice")["advice"]
    assert (item["settings"]["memory_limit_bytes"] > 600 * MIB, "of allocate" in item["evidence"][1]) == (
        True,
        True,
    )

    stage.send(600)
    stage.wait_for("started", 2)
    [killer] = stage.send(400, task="leak")
    eventually(lambda: aggregator.incidents("oom_kills", "name", "task_id"), [[1, "leak", killer]])
    assert aggregator.incidents("cause")[0][0].endswith("also running: work")
    assert "most likely for leak" in aggregator.diagnoses()["oom-killed"]
    assert stage.parked("task_id") == [[killer]]
