"""Tasks drawn from a history, and the unit of a trace's times."""

from collections import Counter
from random import Random
from statistics import fmean

import pytest

from aggregator.queues.periods import NameFigures, Period
from aggregator.simulation.drawn_trace import draw_tasks, replayable
from headroom.simulation.trace import read_trace, unit_doubt
from heartbeat.errors import UsageError
from heartbeat.histogram import bucket_of
from tests.support.forking import headroom


def test_a_burst_keeps_its_times_and_its_own_durations_though_it_was_worked_off_later():
    slow, quick = {bucket_of(40): 30}, {bucket_of(1): 10}
    periods = [
        Period(0, 60, arrivals={10: 29.6, 15: 0.4}, names={"slow": NameFigures(30, 0)}),
        Period(60, 120, arrivals={55: 10}, durations=slow, names={"slow": NameFigures(0, 1200)}),
        Period(120, 180, durations=quick, names={"quick": NameFigures(10, 10)}),
    ]
    rows = list(draw_tasks(periods, Random(0)))
    assert rows == sorted(rows)
    found = Counter((row.at // 5 * 5, row.task, round(row.seconds, -1)) for row in rows)
    assert found == {(10, "slow", 40): 30, (115, "quick", 0): 10}


def test_with_no_durations_they_are_drawn_around_what_the_busy_slots_imply():
    period = Period(0, 60, arrivals={0: 4000}, waits={0: 4000}, busy_seconds=12_000)
    assert fmean(row.seconds for row in draw_tasks([period], Random(0))) == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(("tasks", "kept"), [(1, 8), (600_000, 3)])
def test_only_the_newest_part_that_simulate_reads_is_exported(tasks, kept):
    days = [Period(86400 * day, 86400 * (day + 1), arrivals={0: tasks}) for day in range(30)]
    assert replayable(days) == days[-kept:]


def saved(tmp_path, *timestamps):
    (path := tmp_path / "trace.csv").write_text("\n".join(map(str, ["timestamp", *timestamps])))
    return path


def test_day_numbers_are_refused_until_the_flag_settles_them(tmp_path):
    path = saved(tmp_path, 46027.5, 46027.5 + 1 / 1440)
    with pytest.raises(UsageError, match="--time-unit days"):
        read_trace(path)
    spans = [(rows := read_trace(path, unit))[1].at - rows[0].at for unit in ("days", "seconds")]
    assert spans == pytest.approx([60, 1 / 1440])
    for unit, code in ((" Day ", 0), ("ms", 0), ("m", 2), ("weeks", 2)):
        assert headroom("simulate", f"--trace={path}", f"--time-unit={unit}", "--json").returncode == code


@pytest.mark.parametrize(
    ("timestamps", "is_doubted"),
    [
        ((0.5, 0.52), True),
        (range(0, 600_000, 1000), True),
        ((0, 0, 0), False),
        ((0, 0.5), False),
        (range(0, 200_000, 20), False),
        ((43200.5, 46800), False),
        ((1_800_000_000, 1_800_200_000), False),
    ],
)
def test_times_of_day_and_milliseconds_are_doubted_and_plain_seconds_are_not(
    tmp_path, timestamps, is_doubted
):
    assert ("--time-unit" in (unit_doubt(read_trace(saved(tmp_path, *timestamps))) or "")) is is_doubted
