"""The flags of `headroom simulate` that shape our own row."""

import csv
import json

import pytest

from tests.support.forking import headroom

MONDAY = 1767571200


@pytest.fixture
def simulate(tmp_path):
    """On a trace of a burst at its start, and then one task every 10 s."""
    times = [0] * 300 + list(range(10, 1200, 10))
    (trace := tmp_path / "trace.csv").write_text(
        "timestamp,duration\n" + "".join(f"{MONDAY + at},5\n" for at in times)
    )
    return lambda *flags: headroom("simulate", f"--trace={trace}", "--json", "--max-pods=40", *flags)


def test_the_tap_changes_only_our_row_and_the_warm_up_is_left_out(simulate):
    plain, tapped = (json.loads(simulate(*flags).stdout) for flags in ([], ["--tap"]))
    assert (plain[1:] == tapped[1:], tapped[0]["pod_hours"] < plain[0]["pod_hours"]) == (True, True)
    [warm] = json.loads(simulate("--tap", "--policy=Headroom", "--warm-up-seconds=590").stdout)
    assert (warm["pod_hours"], warm["p95_wait_seconds"]) == (pytest.approx(600 / 3600, abs=0.002), 0)


def test_the_timeline_is_on_the_traces_clock_and_shows_the_window(simulate, tmp_path):
    def seconds_held(*flags):
        assert simulate("--policy=headroom", f"--timeline={tmp_path / 'out.csv'}", *flags).returncode == 0
        rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
        assert [float(each["timestamp"]) - MONDAY for each in rows[:2]] == [15, 30]
        return 15 * sum(int(each["replicas"]) > max(1, int(each["wanted"])) for each in rows)

    assert seconds_held("--scale-down-seconds=0") == 0 < seconds_held("--tap") < 100 < seconds_held()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--policy=best"], "should be one of headroom"),
        (["--warm-up-seconds=5000"], "leaves no task"),
        (["--policy=load-formula", "--timeline=out.csv"], "--timeline is of the policy headroom"),
    ],
)
def test_flags_that_cannot_work_get_their_cause(simulate, flags, words):
    refusal = simulate(*flags)
    assert (refusal.returncode, words in refusal.stderr) == (2, True)


def replayed(tmp_path, rows, *flags):
    (tmp_path / "own.csv").write_text(rows)
    return headroom("simulate", "--trace=own.csv", "--json", *flags, cwd=tmp_path)


def test_the_load_formula_may_let_many_tasks_queue_under_a_lax_target(tmp_path):
    rows = "timestamp,duration\n" + "".join(f"{at},1\n" * 200 for at in range(0, 1800, 300))
    flags = "--target-wait=300", "--prefetch-multiplier=0", "--policy=load-formula-best"
    [row] = json.loads(replayed(tmp_path, rows, *flags).stdout)
    assert int(row["setting"].removeprefix("at ")) > 1000


def test_the_timeline_has_the_moment_at_which_a_pool_wakes(tmp_path):
    replayed(
        tmp_path, "timestamp,duration\n0,1\n", "--initial-pods=0", "--policy=headroom", "--timeline=t.csv"
    )
    first = next(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert (float(first["timestamp"]) < 5, first["replicas"]) == (True, "1")


@pytest.mark.parametrize(
    ("rows", "note"),
    [
        ("timestamp,duration\n" + "0,600\n" * 40, "so some figures are too low"),
        ("timestamp,duration,queue_name\n0,1,mail\n", "the column 'queue_name' is not read"),
        ("timestamp,duration,task\n0,1,known\n1,,other\n", "has no `duration` for other,"),
    ],
)
def test_what_would_mislead_is_said(tmp_path, rows, note):
    assert note in replayed(tmp_path, rows, "--policy=headroom", "--seeds=1").stderr
