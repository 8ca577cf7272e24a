"""What stands in for KEDA: its kinds, an HPA for each ScaledObject, and a server of their metrics."""

import fcntl
import json
import tempfile
from base64 import b64encode
from pathlib import Path

from heartbeat.pod_metadata import INJECT
from tests.support.certificates import Certificates


def define_kedas_kinds(namespace):
    """The kinds and the metrics' API are the whole cluster's, so one test at a time has them."""
    lock = namespace.enter_context((Path(tempfile.gettempdir()) / "headroom-keda.lock").open("w"))
    fcntl.flock(lock, fcntl.LOCK_EX)
    for kind in ("ScaledObject", "TriggerAuthentication"):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": "keda.sh",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        }
        create_for_now(
            namespace, "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{kind.lower()}s.keda.sh", spec
        )
        namespace.kubectl("wait", "--for=condition=Established", f"crd/{kind.lower()}s.keda.sh")


def create_for_now(namespace, version, kind, name, spec):
    """Never over a real KEDA's."""
    manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
    namespace.kubectl("create", "-f", "-", stdin=json.dumps(manifest))
    namespace.callback(namespace.kubectl, "delete", kind, name)


def store_certificates(namespace):
    made = Certificates(namespace.folder, f"headroom.{namespace.name}.svc")
    for name, (cert, key) in {"server": made.server, "client": made.client}.items():
        files = {"ca.crt": made.ca, "tls.crt": cert, "tls.key": key}
        data = {name: b64encode(Path(path).read_bytes()).decode() for name, path in files.items()}
        namespace.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data})


def stand_in_for_keda(namespace, *others, is_mutual=False):
    """Makes of each namespace's ScaledObject what KEDA would. The server runs in the first."""
    specs = {each: each.get("scaledobject/worker")["spec"] for each in (namespace, *others)}
    triggers = {each.name: spec["triggers"][0]["metadata"] for each, spec in specs.items()}
    secret = "client"
    if is_mutual:
        reference = specs[namespace]["triggers"][0]["authenticationRef"]["name"]
        secrets = namespace.get(f"triggerauthentication/{reference}")["spec"]
        [secret] = {each["name"] for each in secrets["secretTargetRef"]}
    adapter = namespace.bare_pod(
        "adapter", ["python", "adapter.py", json.dumps(triggers), "mutual" * is_mutual]
    )
    adapter["metadata"]["labels"][INJECT] = "false"
    adapter["spec"]["volumes"].append({"name": "tls", "secret": {"secretName": secret}})
    adapter["spec"]["containers"][0]["volumeMounts"].append({"name": "tls", "mountPath": "/tls"})
    adapter["spec"]["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 8443}, "periodSeconds": 1}
    namespace.apply(adapter)
    namespace.kubectl("expose", "pod/adapter", "--port=8443")
    namespace.wait_for_pod("adapter")
    service = {
        "group": "external.metrics.k8s.io",
        "version": "v1beta1",
        "service": {"namespace": namespace.name, "name": "adapter", "port": 8443},
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    create_for_now(
        namespace, "apiregistration.k8s.io/v1", "APIService", "v1beta1.external.metrics.k8s.io", service
    )
    for each, spec in specs.items():
        each.apply(hpa_of(spec))


def hpa_of(scaled):
    target = {"type": scaled["triggers"][0].get("metricType", "AverageValue"), "averageValue": "1"}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment"} | scaled["scaleTargetRef"],
        "minReplicas": scaled["minReplicaCount"],
        "maxReplicas": scaled["maxReplicaCount"],
        "metrics": [{"type": "External", "external": {"metric": {"name": "s0-replicas"}, "target": target}}],
        **scaled["advanced"]["horizontalPodAutoscalerConfig"],
    }
    return {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "worker"},
        "spec": spec,
    }
