import re
from collections import deque
from random import Random

import pytest
import yaml

from aggregator.simulation.autoscaler import Autoscaler, Behaviour, Metric
from aggregator.simulation.fleet import EXIT_SECONDS, Fleet, PodShape
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import Setup, replay
from headroom.simulation.trace import Row, read_trace
from headroom.simulation.workloads import SCENARIOS, trace_arrivals
from heartbeat.errors import UsageError
from tests.support.stage import ROOT


def synced(replicas, *values, ready=None, per_pod=True):
    autoscaler, history = Autoscaler(Behaviour(), replicas=replicas), []
    for turn, value in enumerate(values):
        autoscaler.sync(Metric(value, 1, per_pod), ready_pods=ready or autoscaler.replicas, now=15 * turn)
        history.append(autoscaler.replicas)
    return history


def test_the_hpa_has_its_tolerance_its_scale_up_limit_and_its_stabilization():
    assert synced(10, 11, 9, 12) == [10, 10, 12]
    assert synced(1, 50, 50, 50, 50, 50) == [4, 8, 16, 32, 50]
    assert synced(10, *[2] * 22)[-2:] == [10, 2]
    assert synced(10, 3, ready=4, per_pod=False) == [12]


def test_a_prefetched_task_waits_for_its_own_pod_and_returns_only_when_that_has_drained():
    tasks = [Arrival(0, 1), Arrival(0, 20), Arrival(0, 1), Arrival(0, 1)]
    fleet = Fleet(tasks, PodShape(slots=1), pods=2)
    fleet.run_until(5)
    assert (fleet.running, len(fleet.reserved)) == (1, 1)
    fleet.scale_to(1)
    fleet.run_until(60)
    assert [*fleet.waits, fleet.pod_seconds] == pytest.approx([0, 0, 1, 20, 40 + EXIT_SECONDS], abs=0.05)


def test_a_shared_limit_slows_every_task_alike():
    fleet = Fleet([*[Arrival(0, 10)] * 4, Arrival(99, 1)], PodShape(), pods=1, shared_slots=2)
    fleet.run_until(19.9)
    assert fleet.finished == 0
    fleet.run_until(20.1)
    assert fleet.finished == 4


@pytest.mark.parametrize(
    ("order", "first"),
    [((), "abab"), ((("b", 0), ("a", 0)), "bbbb"), ((("a", 10**6), ("b", 1)), "aaaa")],
    ids=["in turn", "by priority", "by weight"],
)
def test_a_worker_picks_among_its_queues_in_its_order(order, first):
    tasks = [Arrival(0, 1, "c"), *(Arrival(0.5, 1, queue) for queue in "aaaabbbb")]
    fleet = Fleet(tasks, PodShape(slots=1, prefetch_multiplier=0, order=order), pods=1)
    fleet.run_until(60)
    assert "".join(task.queue for task in fleet.started[1:5]) == first


def trace(tmp_path, content):
    (path := tmp_path / "trace.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_trace(path)
    return [(round(row.at - rows[0].at, 3), row.seconds, row.task) for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        "timestamp,duration,task\n0,2.5,a\n1.5,,b\n",
        '\ufeff\r\n"TIMESTAMP" , Task,Duration ,Other\r\n,,\r\n 1.5,"b",,x\r\n\r\n0, a ,"2.5",y',
        "timestamp;duration;task\n0;2,5;a\n1,5;;b\n",
        "timestamp\tduration\ttask\n1700000000000\t2.5\ta\n1700000001500\t\tb\n",
        "timestamp,duration,task\r2023-11-16 18:17:03.9799600,2.5,a\r2023-11-16T19:17:05.47996+01:00,,b\r",
    ],
)
def test_a_trace_reads_the_same_however_it_was_exported(tmp_path, content):
    assert trace(tmp_path, content) == [(0, 2.5, "a"), (1.5, None, "b")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "should name the column timestamp"),
        ("time,task\n1,a", "should name the column timestamp"),
        ("timestamp\n", "no arrivals"),
        ("\ntimestamp\n1\n\n03/04/2024", "line 5: the timestamp"),
        ("timestamp\nnan", "line 2: the timestamp"),
        ("timestamp,duration\n1,-2", "line 2: the duration"),
        ("timestamp,duration\n1,2,5", "more cells"),
        ('timestamp,task\n1,"a\n2,b\n', "quote"),
        ("timestamp\n0\n9999999", "limit is 8"),
        ("timestamp\n1".encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_a_bad_trace_gets_its_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        trace(tmp_path, content)


def test_a_missing_duration_is_borrowed_from_a_task_of_that_name():
    rows = [Row(5, 7, "a"), Row(6, 99, "b"), Row(8, None, "a")]
    assert trace_arrivals(rows, Random(0), 10)[2][:2] == (3, 7)


class Recipe:
    """A scalingModifiers formula from the manual. They keep to what expr and Python read alike."""

    period_seconds = 15

    def __init__(self, heading):
        page = (ROOT / "docs/how-to/tune-scaling.md").read_text()
        spec = yaml.safe_load(re.search(rf"### {heading}\n.*?```yaml\n(.*?)```", page, re.DOTALL)[1])
        self.modifiers, self.least_pods = spec["advanced"]["scalingModifiers"], spec.get("minReplicaCount", 0)
        self.modes = {each["name"]: each["metadata"]["mode"] for each in spec["triggers"]}
        self.starts, self.rates, self.pods = deque([0, 0, 0], maxlen=3), [], []

    def look(self, fleet):
        self.starts.append(len(fleet.waits))
        self.rates.append((self.starts[-1] - self.starts[0]) / 30)
        self.pods.append(fleet.ready_pods + fleet.starting_pods)
        demand = fleet.running_on_ready + fleet.queued + len(fleet.reserved)
        values = {"Load": 100 * demand / max(1, 4 * fleet.ready_pods), "DeliverGetRate": self.rates[-1]}
        value = eval(self.modifiers["formula"], {name: values[mode] for name, mode in self.modes.items()})
        return Metric(value, float(self.modifiers["target"]), self.modifiers["metricType"] == "AverageValue")

    def run(self, pods):
        replay(SCENARIOS["steady"].arrivals(Random(0), 10), self, Setup(PodShape(), Behaviour(), pods))
        return self


def test_the_hysteresis_recipe_holds_still_inside_its_band_and_moves_outside_it():
    assert set(Recipe("Hysteresis").run(22).pods) == {22}
    assert 15 < Recipe("Hysteresis").run(5).pods[-1] < 35 > Recipe("Hysteresis").run(80).pods[-1]


def test_the_cap_recipe_keeps_the_delivery_rate_near_its_cap_under_a_growing_backlog():
    settled = Recipe("A cap on the delivery rate").run(1).rates[60:200]
    assert 2.5 < sum(settled) / len(settled) < 3.9


@pytest.mark.parametrize("heading", ["Hysteresis", "A cap on the delivery rate"])
def test_no_recipe_lets_keda_take_a_busy_pool_to_zero_on_a_formula_of_zero(heading):
    assert Recipe(heading).least_pods >= 1
