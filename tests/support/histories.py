"""A pool's history, made up minute by minute."""

from collections import Counter
from dataclasses import replace
from random import Random
from typing import NamedTuple

from aggregator.advice.item import MIB
from aggregator.model.usage import PoolSettings, PoolUsage
from aggregator.queues.periods import NameFigures, Period
from heartbeat.histogram import bucket_of

SETTINGS = PoolSettings(4, execution_pool="prefork", is_tapped=True, cpu_request_millicores=4000)


class Name(NamedTuple):
    rate: float
    seconds: float
    cpu_share: float = 0.9
    peak_mib: float = 1
    leak_mib: float = 0
    is_bursty: bool = False


def history(names, *, minutes=10, pods=2, late=0, seed=0, settings=SETTINGS, starved=0, mib=(200, 210)):
    """The periods of a pool and of its one queue."""
    random, pool, queue = Random(seed), [], []
    for start in range(0, 60 * minutes, 60):
        period = Period(start, start + 60, 60)
        for name, each in names.items():
            steps = Counter(
                0 if each.is_bursty else 5 * random.randrange(12) for _ in range(round(60 * each.rate))
            )
            runs, seconds = steps.total(), steps.total() * each.seconds
            used = (
                runs,
                seconds * each.cpu_share,
                round(each.peak_mib * MIB),
                round(runs * each.leak_mib * MIB),
            )
            figures = {name: NameFigures(runs, seconds, {}, {}, {}, *used)}
            period.add(
                Period(
                    start,
                    start + 60,
                    arrivals=dict(steps),
                    durations={bucket_of(each.seconds): runs},
                    names=figures,
                    waits={0: (1 - late) * runs, bucket_of(15): late * runs},
                    judged=runs,
                    late=late * runs,
                    busy_seconds=seconds,
                )
            )
        cpu = sum(each.cpu_seconds for each in period.names.values())
        most = mib[0] + (mib[1] - mib[0]) * (start / 60 + 1) / minutes
        sizes = (round(each * MIB) for each in (mib[0], most, most, 100))
        usage = PoolUsage(*sizes, 1000, 60 * pods, cpu, starved * period.busy_seconds, 0)
        queue.append(period)
        pool.append(
            replace(
                period,
                names={},
                pod_seconds=60 * pods,
                slot_seconds=60 * pods * settings.slots,
                peak_pods=pods,
                usage=usage,
                settings=settings,
            )
        )
    return pool, queue


STEADY = {"work": Name(2, 5)}
MIXED = {"mail": Name(4, 0.1), "report": Name(0.3, 12, is_bursty=True)}
