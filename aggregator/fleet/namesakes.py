"""Which node names several workers have, so that what they say by themselves cannot be told apart."""

from aggregator.model.pod import Pod
from heartbeat.models import State


class Namesakes:
    """Follows which pods have a worker with each node name."""

    def __init__(self) -> None:
        self.shared: set[str] = set()
        self._bearers: dict[str, list[tuple[str, bool]]] = {}
        """By node name: each worker's pod id, and whether it counts as a namesake."""
        self._touched: set[str] = set()
        self._gone: set[str] = set()

    def replace(self, old: Pod | None, new: Pod | None) -> None:
        """Take a pod's old workers out, and put its new ones in."""
        for node, bearer in _names_in(old):
            self._bearers[node].remove(bearer)
            self._touched.add(node)
        for node, bearer in _names_in(new):
            self._bearers.setdefault(node, []).append(bearer)
            self._touched.add(node)

    def take_changes(self) -> set[str]:
        """The ids of the pods with a worker whose name has become shared, or has ceased to be."""
        touched = {node: self._bearers.get(node, []) for node in self._touched}
        self._touched = set()
        shared = {
            node for node, bearers in touched.items() if sum(is_namesake for _, is_namesake in bearers) > 1
        }
        changed = shared ^ self.shared.intersection(touched)
        self.shared ^= changed
        self._gone.update(node for node, bearers in touched.items() if not bearers)
        return {pod_id for node in changed for pod_id, _ in touched[node]}

    def take_gone(self) -> list[str]:
        """The names that no worker has any more, each once."""
        gone = [node for node in self._gone if not self._bearers.get(node)]
        self._gone = set()
        for node in gone:
            self._bearers.pop(node, None)
        return gone


def _names_in(pod: Pod | None) -> list[tuple[str, tuple[str, bool]]]:
    if not pod:
        return []
    # A worker that has said goodbye, and has no sidecar, only lingers.
    is_namesake = pod.shape.has_sidecar or pod.shape.state is not State.DRAINING
    return [(node, (pod.id, is_namesake)) for node, _ in {each.node_pid for each in pod.workers}]
