"""The simulator, set up as `inject --tap` sets up a pool."""

from aggregator.simulation.autoscaler import SCALE_DOWN_SECONDS, Behaviour
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.replay import Setup


def tapped_pool(pods, *, warm_up_seconds=0, order=(), slots=4):
    """Pods with no prefetch, under an HPA with a short window and one large step."""
    behaviour = Behaviour(stabilization_seconds=SCALE_DOWN_SECONDS, min_replicas=1, scale_up_pods=100)
    shape = PodShape(slots, 30, 0, is_tapped=True, order=order)
    return Setup(shape, behaviour, pods, warm_up_seconds=warm_up_seconds)
