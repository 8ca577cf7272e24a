"""The simulator, set up as `inject --tap` sets up a pool, and loads whose tasks turn slow."""

import math
from dataclasses import replace
from itertools import dropwhile
from random import Random
from statistics import fmean

from aggregator.planner.inputs import Goal
from aggregator.simulation.autoscaler import SCALE_DOWN_SECONDS, Behaviour
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.replay import Setup, replay
from headroom.simulation.workloads import Scenario, Stream


def tapped_pool(pods, *, warm_up_seconds=0, order=(), slots=4):
    """Pods with no prefetch, under an HPA with a short window and one large step."""
    behaviour = Behaviour(stabilization_seconds=SCALE_DOWN_SECONDS, min_replicas=1, scale_up_pods=100)
    shape = PodShape(slots, 30, 0, is_tapped=True, order=order)
    return Setup(shape, behaviour, pods, warm_up_seconds=warm_up_seconds)


def runs_away(queues, shared_slots, sigma=None, *, seed, is_tapped, maximum=None):
    """Whether a pool whose load outgrows a database ends up with far more slots than that can serve.

    Each queue is its tasks a second, their seconds and its target. `sigma` is the spread of those seconds.
    `maximum` is the pool's, as a multiple of the slots that the database serves.
    """
    streams = [
        Stream(rate, lambda at: 0.6 if at < 300 else 1, seconds, sigma, queue=f"q{number}")
        for number, (rate, seconds, _) in enumerate(queues)
    ]
    targets = tuple((f"q{number}", target) for number, (*_, target) in enumerate(queues))
    scenario = Scenario(2400, streams, shared_slots=shared_slots, queue_targets=targets)
    timeline = _timeline(scenario, seed, is_tapped, maximum and math.ceil(maximum * shared_slots / 4))
    return 4 * fmean(pods for at, _, pods in timeline if 1200 < at < 2400) > 2.5 * shared_slots


def is_cut_back(rate, before, after, sigma=None, *, seed, is_tapped, maximum=None, to=0.5):
    """Whether a pool whose tasks have merely grown longer is left with under a share `to` of its pods.

    `maximum` is the pool's, as a share of the pods that the longer tasks need.
    """
    quick = Stream(rate, lambda at: at < 600, before, sigma)
    slow = Stream(rate, lambda at: at >= 600, after, sigma)
    needed = rate * after / 4
    most_pods = maximum and math.ceil(maximum * needed)
    timeline = _timeline(Scenario(1800, [quick, slow]), seed, is_tapped, most_pods)
    return _least_share(timeline, most_pods or needed) < to


def is_cut_back_by_a_batch(rate, usual, batch_seconds, most_pods, *, seed, is_tapped, to=0.5):
    """The same, for a pool of quick tasks that a batch of slow ones keeps at its maximum to the end."""
    tasks = most_pods * 4 / batch_seconds * 1300  # Enough to fill its slots for 1,300 s.
    batch = Stream(tasks / 20, lambda at: 600 <= at < 620, batch_seconds)
    scenario = Scenario(1800, [Stream(rate, task_seconds=usual), batch])
    return _least_share(_timeline(scenario, seed, is_tapped, most_pods), most_pods) < to


def _least_share(timeline, of_pods):
    """A pool's smallest size as a share of `of_pods`, once its tasks were slow and it had 80% of those."""
    shares = (pods / of_pods for at, _, pods in timeline if 600 < at < 1750)
    return min(dropwhile(lambda each: each < 0.8, shares), default=0)


def _timeline(scenario, seed, is_tapped, most_pods):
    pods = int(sum(each.peak_rate * each.share(0) * each.task_seconds for each in scenario.sources) / 3) + 1
    setup = tapped_pool(pods) if is_tapped else Setup(PodShape(4, 30), Behaviour(min_replicas=1), pods)
    behaviour = replace(setup.behaviour, max_replicas=most_pods or setup.behaviour.max_replicas)
    setup = replace(setup, behaviour=behaviour, shared_slots=scenario.shared_slots)
    policy = TargetWait(Goal(5), dict(scenario.queue_targets), period_seconds=2)
    return replay(scenario.arrivals(Random(seed)), policy, setup).timeline
