"""What the webhook would do with the pods of some workloads, in a labelled namespace."""

import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from headroom.inject.documents import Manifest
from headroom.inject.limit_ranges import limits_in
from headroom.inject.other_kinds import JOB_KINDS
from headroom.inject.sidecar import TAP_VOLUME, secrets_of
from headroom.inject.workloads import Workload, is_workload, value_at
from headroom.webhook.apps import WebhookApps
from headroom.webhook.mutation import decide, has_sidecar
from heartbeat.errors import UsageError
from heartbeat.pod_metadata import INJECT, PREFIX, PodMetadata

_TEMPLATES = (
    ("spec", "template"),
    ("spec", "jobTemplate", "spec", "template"),
    ("spec", "jobTargetRef", "template"),
)
_RESTARTED = ("Deployment", "StatefulSet", "DaemonSet")


class Preview(NamedTuple):
    """One workload's pods, as they would be."""

    workload: str
    sidecar: bool
    tap: bool
    notes: list[str]
    namespace: str = ""
    is_changed: bool = False


def previews(manifests: Sequence[Manifest], apps: WebhookApps) -> list[Preview]:
    """A preview of each workload. A Pod, ReplicaSet or Job stands for an owner that is not given."""
    found: dict[tuple[str, str], Preview] = {}
    pods = [(each, pod) for each in manifests if (pod := _pod_of(each))]
    given = {(_namespace_of(each), each["kind"], _metadata(each).name) for each, _ in pods}
    for manifest, pod in pods:
        kind, name = _owner_of(manifest)
        if kind == manifest["kind"] or (_namespace_of(manifest), kind, name) not in given:
            each = _preview(f"{kind}/{name}", manifest, pod, manifests, apps)
            found.setdefault((each.namespace, each.workload), each)
    return list(found.values())


def out_of_reach(preview: Preview) -> Preview:
    """The preview of the same workload, in a namespace whose pods the webhook is not asked about."""
    if not preview.is_changed:
        return preview
    note = (
        f"the webhook does not see the namespace {preview.namespace}: list it in workerNamespaces. "
        "It never sees kube-system, or its own"
    )
    return Preview(preview.workload, False, False, [note], preview.namespace)


def restart_commands(found: Sequence[Preview]) -> Iterator[str]:
    """For each namespace, the command that restarts the workloads which would change, and no others."""
    changed = [each for each in found if each.is_changed and each.workload.startswith(_RESTARTED)]
    for namespace in dict.fromkeys(each.namespace for each in changed):
        names = (each.workload.lower() for each in changed if each.namespace == namespace)
        yield shlex.join(["kubectl", *["-n", namespace] * bool(namespace), "rollout", "restart", *names])


def _pod_of(manifest: Manifest) -> Manifest | None:
    """A pod as this object would have it made."""
    if manifest.get("kind") == "Pod":
        return manifest
    for path in _TEMPLATES if isinstance(manifest.get("kind"), str) else ():
        template = value_at(manifest, path)
        if isinstance(spec := value_at(template, ("spec",)), dict) and "containers" in spec:
            name, kind = str(manifest["metadata"]["name"]), str(manifest.get("kind"))
            owner = {"kind": "Job" if kind in JOB_KINDS else kind, "name": name}
            own = template.get("metadata")
            metadata = (own if isinstance(own, dict) else {}) | {
                "generateName": f"{name}-",
                "ownerReferences": [owner],
            }
            return {"kind": "Pod", "metadata": metadata, "spec": spec}
    return None


def _owner_of(manifest: Manifest) -> tuple[str, str]:
    metadata = _metadata(manifest)
    if not metadata.owner.kind or manifest["kind"] not in ("Pod", "ReplicaSet", "Job"):
        return manifest["kind"], metadata.name
    if metadata.owner.kind == "ReplicaSet" and metadata.workload != metadata.owner.name:
        return "Deployment" if "pod-template-hash" in metadata.labels else "Rollout", metadata.workload
    return metadata.owner.kind, metadata.owner.name


def _namespace_of(manifest: Manifest) -> str:
    return Workload(manifest).namespace or ""


def _metadata(manifest: Manifest) -> PodMetadata:
    read = ("name", "labels", "annotations", "ownerReferences")
    try:
        return PodMetadata.model_validate(
            {key: each for key, each in manifest["metadata"].items() if key in read}
        )
    except ValueError:
        raise UsageError(f"{Workload(manifest)} is not valid: its metadata has the wrong type") from None


def _preview(
    name: str, manifest: Manifest, pod: Manifest, manifests: Sequence[Manifest], apps: WebhookApps
) -> Preview:
    namespace = _namespace_of(manifest)
    try:
        had_sidecar = has_sidecar(Workload(pod))
    except UsageError as error:
        problem = f"{name}{str(error).removeprefix(str(Workload(pod)))}"
        if is_workload(manifest):
            raise UsageError(problem) from None
        # Another kind's controller may fill in what its template leaves out, as Knative's does.
        return Preview(name, False, False, [f"it cannot be previewed: {problem}"], namespace, False)
    made, warnings = decide(
        pod,
        partial(apps.defaults_for, namespace),
        in_labelled_namespace=True,
        limits=limits_in(manifests, namespace),
    )
    wired = Workload(made)
    sidecar = has_sidecar(wired)
    tap = any(each.name == TAP_VOLUME for each in wired.pod.volumes)
    notes = [each.replace("no sidecar was added", "no sidecar would be added") for each in warnings]
    own = _metadata(manifest)
    for key in (own.labels | own.annotations).keys() - Workload(pod).annotations.keys():
        if str(key).startswith(PREFIX) and key != f"{PREFIX}injected":
            notes.append(f"the webhook sees only pods: move {key} to the pod template")
    preview = Preview(name, sidecar, tap, notes, namespace, sidecar and not had_sidecar)
    if had_sidecar:
        notes.append("it has the sidecar already")
    elif sidecar:
        notes += [f"its namespace needs the Secret {each}" for each in secrets_of(made["spec"], pod["spec"])]
        restart = next(restart_commands([preview]), None)
        notes.append(f"restart it with: {restart}" if restart else "have its pods made anew")
    elif not warnings:
        is_refused = INJECT in Workload(pod).annotations
        notes.append(
            "it has opted out" if is_refused else f'it runs no worker; if it does, set {INJECT} to "true"'
        )
    return preview
