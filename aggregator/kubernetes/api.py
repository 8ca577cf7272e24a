"""The few calls that are made to Kubernetes, from inside a pod. A full client would double our memory."""

import json
import os
import re
import ssl
from base64 import b64decode, urlsafe_b64decode
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from hashlib import sha256
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import aiohttp

from aggregator.model.apps import EVERYWHERE
from heartbeat.models import PodIdentity
from heartbeat.pod_metadata import PodMetadata
from heartbeat.urls import Server

ANNOTATION = "controller.kubernetes.io/pod-deletion-cost"
ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


_TIMEOUT = aiohttp.ClientTimeout(total=5)
"""The limit on one call to Kubernetes. A patch that takes longer is out of date."""
_PAGE_PODS = 250
"""Pods to list in one call, whose metadata is a few MiB."""
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


class ForbiddenError(OSError):
    """Kubernetes has refused a call, for lack of a Role or by an admission policy."""


class KubernetesApi:
    """Calls the API server with the pod's service account. Every failure is an OSError."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._tls: ssl.SSLContext | None = None

    async def may_patch_pods(self, namespace: str) -> bool:
        """Whether our service account may patch pods in this namespace."""
        attributes = {"namespace": namespace.strip(EVERYWHERE), "verb": "patch", "resource": "pods"}
        path = "apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        review = await self._call("POST", path, {"spec": {"resourceAttributes": attributes}}, "json")
        return bool(review.get("status", {}).get("allowed"))

    async def set_deletion_cost(self, pod: PodIdentity, cost: int) -> None:
        """Annotate a pod with its deletion cost. A pod that has gone is no error."""
        if not are_names((pod.namespace, pod.name)):
            return
        # A UID from the downward API has dashes, and keeps the patch from a later pod of this name.
        metadata = {"annotations": {ANNOTATION: str(cost)}, **({"uid": pod.uid} if "-" in pod.uid else {})}
        path = f"api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
        await self._call("PATCH", path, {"metadata": metadata}, "merge-patch+json")

    async def find(self, pod: PodIdentity, *, may_list: bool) -> bool:
        """Whether this very pod is in the cluster, and has not ended for good."""
        if may_list:
            selector = f"metadata.name={pod.name},status.phase!=Failed,status.phase!=Succeeded"
            return pod.uid in [each.uid async for each in self.pods(pod.namespace, fieldSelector=selector)]
        found = await self.look(f"api/v1/namespaces/{pod.namespace}/pods/{pod.name}") or {}
        has_ended = found.get("status", {}).get("phase") in ("Failed", "Succeeded")
        return found.get("metadata", {}).get("uid") == pod.uid and not has_ended

    async def oom_kill_time(self, pod: PodIdentity) -> float | None:
        """When a container of this pod was last killed for memory."""
        query = urlencode({"fieldSelector": f"metadata.name={pod.name}"})
        found = await self.look(f"api/v1/namespaces/{pod.namespace}/pods?{query}") or {}
        ends = (
            container.get(state, {}).get("terminated", {})
            for item in found.get("items") or ()
            for container in item.get("status", {}).get("containerStatuses", ())
            for state in ("state", "lastState")
        )
        times = (
            each["finishedAt"]
            for each in ends
            if each.get("reason") == "OOMKilled" and each.get("finishedAt")
        )
        return max((datetime.fromisoformat(each).timestamp() for each in times), default=None)

    async def secret(self, namespace: str, name: str) -> dict[str, str]:
        """A Secret's values, by key."""
        data = (await self.get(f"api/v1/namespaces/{namespace}/secrets/{name}")).get("data") or {}
        return {key: b64decode(text).decode(errors="replace") for key, text in data.items()}

    async def pods(self, namespace: str, **selectors: str) -> AsyncIterator[PodMetadata]:
        """The metadata of a namespace's pods, or of all. Their specs are never fetched."""
        path = "api/v1/pods" if namespace == EVERYWHERE else f"api/v1/namespaces/{namespace}/pods"
        query = selectors | {"limit": str(_PAGE_PODS)}
        while True:
            page = await self._call("GET", f"{path}?{urlencode(query)}", None, "json", accept=_ONLY_METADATA)
            for item in page.get("items") or ():
                yield PodMetadata.model_validate(item["metadata"])
            if not (token := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = token

    async def amend_pod(self, pod: PodMetadata, changes: Mapping[str, Any]) -> bool:
        """Change a pod's metadata, unless it has changed or gone since it was read."""
        path = f"api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
        return await self.amend(
            path, {"metadata": {"resourceVersion": pod.resource_version}}, {"metadata": changes}
        )

    async def look(self, path: str) -> dict[str, Any] | None:
        """An object, or None if there is none."""
        found = await self._call("GET", path, None, "json")
        return None if found.get("kind") == "Status" else found

    async def get(self, path: str) -> dict[str, Any]:
        """An object that must exist."""
        if (found := await self.look(path)) is None:
            raise OSError(f"Kubernetes has no {path}")
        return found

    async def amend(self, path: str, read: Mapping[str, Any], changes: Mapping[str, Any]) -> bool:
        """Merge changes into an object, unless it has changed or gone since it was read."""
        metadata = {**changes.get("metadata", {}), "resourceVersion": read["metadata"]["resourceVersion"]}
        answer = await self._call("PATCH", path, {**changes, "metadata": metadata}, "merge-patch+json")
        return answer.get("kind") != "Status"

    async def _call(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | None,
        kind: str,
        *,
        accept: str = "application/json",
    ) -> dict[str, Any]:
        if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
            raise OSError("this is not in a pod")
        server = Server(host, int(os.environ.get("KUBERNETES_SERVICE_PORT", 443)))
        token = (ACCOUNT / "token").read_text("utf-8")  # The kubelet rotates it.
        self._tls = self._tls or _trusting(ACCOUNT / "ca.crt")
        headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": f"application/{kind}",
            "Accept": accept,
        }
        try:
            async with self._session.request(
                method, f"https://{server}/{path}", json=body, headers=headers, ssl=self._tls
            ) as response:
                answer = {"kind": "Status"} if response.status == 404 else dict(await response.json())
        except (aiohttp.ClientError, ValueError) as error:
            raise OSError(f"Kubernetes cannot be reached ({type(error).__name__})") from None
        message = str(answer.get("message"))[:300]
        is_gone = method != "POST" and (response.status in _GONE or "metadata.uid" in message)
        if not (response.ok or is_gone):
            error_type = ForbiddenError if response.status in _REFUSALS else OSError
            raise error_type(f"Kubernetes answered {response.status} ({message})")
        return answer


@asynccontextmanager
async def connect_to_kubernetes() -> AsyncIterator[KubernetesApi]:
    """The API, for as long as this is open."""
    async with aiohttp.ClientSession(timeout=_TIMEOUT) as session:
        yield KubernetesApi(session)


def are_names(texts: Collection[str]) -> bool:
    """Whether these texts, which come from heartbeats, are fit to stand in a path."""
    return all(map(_NAME.fullmatch, texts))


def _trusting(ca_file: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # From Python 3.13, it refuses the CA of an older EKS.
    return context


def has_token() -> bool:
    """Whether this process has a service account with which to call Kubernetes."""
    return (ACCOUNT / "token").exists()


def cluster_id() -> str:
    """What tells this cluster from any other: its CA, and the UID that it gave our service account."""
    uid = ""
    with suppress(ValueError, LookupError):
        claims = (ACCOUNT / "token").read_text("utf-8").split(".")[1]
        uid = json.loads(urlsafe_b64decode(f"{claims}=="))["kubernetes.io"]["serviceaccount"]["uid"]
    return sha256((ACCOUNT / "ca.crt").read_bytes() + uid.encode()).hexdigest()[:16]
