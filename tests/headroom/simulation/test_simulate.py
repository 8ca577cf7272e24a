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
