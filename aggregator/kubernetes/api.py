"""The few calls that are made to Kubernetes, from inside a pod. A full client would double our memory."""

import os
import re
import ssl
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

import aiohttp

from heartbeat.models import PodIdentity
from heartbeat.urls import Server

ANNOTATION = "controller.kubernetes.io/pod-deletion-cost"
ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


class RefusedError(OSError):
    """Kubernetes has refused a call, for lack of a Role or by an admission policy."""


class KubernetesApi:
    """Calls the API server with the pod's service account. Every failure is an OSError."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._tls: ssl.SSLContext | None = None

    async def may_patch_pods(self, namespace: str) -> bool:
        """Whether our service account may patch pods in this namespace."""
        attributes = {"namespace": namespace, "verb": "patch", "resource": "pods"}
        path = "apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        review = await self._call("POST", path, {"spec": {"resourceAttributes": attributes}}, "json")
        return bool(review.get("status", {}).get("allowed"))

    async def set_deletion_cost(self, pod: PodIdentity, cost: int) -> None:
        """Annotate a pod with its deletion cost. A pod that has gone is no error."""
        if not _NAME.fullmatch(pod.name):
            return
        # A UID from the downward API has dashes, and keeps the patch from a later pod of this name.
        metadata = {"annotations": {ANNOTATION: str(cost)}, **({"uid": pod.uid} if "-" in pod.uid else {})}
        path = f"api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
        await self._call("PATCH", path, {"metadata": metadata}, "merge-patch+json")

    async def is_gone(self, pod: PodIdentity) -> bool:
        """Whether a pod has been deleted or replaced, or has ended for good."""
        # A UID with dashes is from the downward API, and shows that the name is a real pod's.
        if not (_NAME.fullmatch(pod.name) and _NAME.fullmatch(pod.namespace) and "-" in pod.uid):
            return False
        found = await self._call("GET", f"api/v1/namespaces/{pod.namespace}/pods/{pod.name}", None, "json")
        if found.get("kind") == "Status":
            return found.get("reason") == "NotFound"
        is_another = found.get("metadata", {}).get("uid", pod.uid) != pod.uid
        return is_another or found.get("status", {}).get("phase") in ("Failed", "Succeeded")

    async def _call(
        self, method: str, path: str, body: Mapping[str, Any] | None, kind: str
    ) -> dict[str, Any]:
        if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
            raise OSError("the aggregator is not in a pod")
        server = Server(host, int(os.environ.get("KUBERNETES_SERVICE_PORT", 443)))
        token = (ACCOUNT / "token").read_text("utf-8")  # The kubelet rotates it.
        self._tls = self._tls or _trusting(ACCOUNT / "ca.crt")
        headers = {"Authorization": f"Bearer {token}", "Content-Type": f"application/{kind}"}
        try:
            async with self._session.request(
                method, f"https://{server}/{path}", json=body, headers=headers, ssl=self._tls
            ) as response:
                answer = dict(await response.json())
        except (aiohttp.ClientError, ValueError) as error:
            raise OSError(f"Kubernetes cannot be reached ({type(error).__name__})") from None
        message = str(answer.get("message"))[:300]
        is_gone = method != "POST" and (response.status in _GONE or "metadata.uid" in message)
        if not (response.ok or is_gone):
            error_type = RefusedError if response.status in _REFUSALS else OSError
            raise error_type(f"Kubernetes answered {response.status} ({message})")
        return answer


def _trusting(ca_file: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # From Python 3.13, it refuses the CA of an older EKS.
    return context


def has_token() -> bool:
    """Whether this process has a service account with which to call Kubernetes."""
    return (ACCOUNT / "token").exists()
