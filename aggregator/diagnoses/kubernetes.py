"""Diagnoses of how the pods stand with Kubernetes: which were missed, and which are not protected."""

from collections.abc import Iterator

from aggregator.diagnoses.diagnosis import Diagnosis, fault, some, split_fix, warning
from aggregator.kubernetes.costs import heeds_cost
from aggregator.kubernetes.jobs import KubernetesJobs
from aggregator.kubernetes.marks import NODE_DRAIN_SECONDS
from aggregator.model.apps import is_listed
from aggregator.model.grouping import grouped
from aggregator.model.snapshot import Snapshot
from heartbeat.models import State

_ADD_NAMESPACE = (
    "list the namespace in the chart's workerNamespaces, or in its app's namespaces, which adds the Role"
)


def of_kubernetes_jobs(jobs: KubernetesJobs) -> Iterator[Diagnosis]:
    """Diagnoses of the calls to Kubernetes, and of the pods that they show to have no sidecar."""
    if refused := jobs.patcher.refused:
        problem = "the aggregator may not patch pods there, so a busy one may go before an idle one"
        yield warning("deletion-cost", some("namespace", refused), problem, _ADD_NAMESPACE)
    fix = "it needs a way to Kubernetes' API, its token, and no policy against listing or patching pods"
    if outage := jobs.patcher.outage.description:
        yield warning("deletion-cost", "aggregator", outage, fix)
    if outage := jobs.protecting.description:
        yield warning("unprotected", "aggregator", outage, fix)
    if outage := jobs.listing.description:
        yield warning("missed", "aggregator", outage, fix)
    for why, pods in grouped((why, pod) for pod, why in jobs.missed.found.items()).items():
        yield warning("missed", some("pod", pods), *split_fix(why, "see the pod's annotations"))
    for note, pods in grouped((note, pod) for pod, note in jobs.missed.notes.items()).items():
        yield warning("left-out", some("pod", pods), *split_fix(note, "see `headroom preview`"))


def of_unprotected_pools(snapshot: Snapshot, jobs: KubernetesJobs) -> Iterator[Diagnosis]:
    """Diagnoses of pools in namespaces where the aggregator marks no pod."""
    for name, pool in snapshot.pools.items():
        namespaces = {shape.namespace for shape, _ in snapshot.fleet.shapes_of([name]) if shape.namespace}
        uncosted = {each for each in namespaces if not is_listed(each, jobs.patcher.namespaces)}
        pods = snapshot.fleet.pods_of(name) if uncosted and snapshot.coverage.is_scaled(name) else ()
        if any(each.shape.namespace in uncosted and heeds_cost(each) for each in pods):
            problem = "a scale-in may take a busy pod while others are idle"
            yield warning("deletion-cost", f"pool {name}", problem, _ADD_NAMESPACE)
        is_marked = all(is_listed(each, jobs.namespaces) for each in namespaces)
        if pool.longest_seconds > NODE_DRAIN_SECONDS and not is_marked:
            problem = (
                f"a {snapshot.kind.task} has taken {pool.longest_seconds:.0f} s, "
                f"and cluster-autoscaler gives a pod {NODE_DRAIN_SECONDS} s whatever its grace period"
            )
            yield warning("unprotected", f"pool {name}", problem, _ADD_NAMESPACE)


def of_beat(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Diagnoses of pools that should not be scaled, since their pods run beat."""
    for name in snapshot.pools:
        shapes = snapshot.fleet.shapes_of([name])
        schedulers = sum(
            pods for shape, pods in shapes if shape.runs_scheduler and shape.state is not State.DRAINING
        )
        if schedulers > 1 or (schedulers and snapshot.coverage.is_scaled(name)):
            held = f"so it is held at one pod, whatever its {snapshot.kind.task}s need"
            problem = f"its pods run beat, {'and each sends the schedule' if schedulers > 1 else held}"
            yield fault("beat", f"pool {name}", problem, "run beat in a Deployment of its own")
