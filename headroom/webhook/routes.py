"""The webhook's routes: an AdmissionReview comes in, and goes back with a patch."""

import json
import logging
from base64 import b64encode
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from aggregator.model.apps import App
from aggregator.model.scaled_object import MALFORMED
from headroom.inject.json_patch import edits
from headroom.inject.limit_ranges import Limit
from headroom.webhook.apps import WebhookApps
from headroom.webhook.limits import NamespaceLimits
from headroom.webhook.mutation import Defaults, decide
from headroom.webhook.scaled_objects import problems_of_target, review_of
from heartbeat.errors import UsageError
from heartbeat.serving import verdict

log = logging.getLogger(__name__)

MAX_REVIEW_BYTES = 2 * 2**20
"""The largest AdmissionReview that is read: above the largest object that etcd stores by default."""
_MOST_CONTAINERS = 100
_LONGEST_WARNING = 256
"""The characters to which a warning is cut, since the API server may cut a longer one."""


class _Request(BaseModel):
    uid: str = Field(min_length=1, max_length=128)
    operation: str = "CREATE"
    namespace: str = ""
    object: dict[str, Any] | None = None
    old_object: dict[str, Any] | None = Field(None, alias="oldObject")


class _Review(BaseModel):
    api_version: Literal["admission.k8s.io/v1"] = Field("admission.k8s.io/v1", alias="apiVersion")
    request: _Request


def application(apps: WebhookApps, host: str, *, spared_namespaces: Collection[str]) -> web.Application:
    """The routes. A review does not show its namespace's labels, so a labelled one has a path of its own."""
    limits = NamespaceLimits()

    async def mutate(request: web.Request) -> web.Response:
        review = await _read(request)
        asked, response = review.request, {"uid": review.request.uid, "allowed": True}
        is_new_pod = asked.operation == "CREATE" and asked.object and asked.object.get("kind", "Pod") == "Pod"
        if asked.object and is_new_pod and asked.namespace not in spared_namespaces:
            read_limits = partial(limits.of, asked.namespace)
            response |= await _answer(
                asked.object,
                partial(apps.defaults_for, asked.namespace),
                read_limits,
                in_labelled_namespace=request.path != "/mutate",
            )
        elif asked.object and asked.object.get("kind") == "ScaledObject":
            response |= await _answer_for_scaled_object(asked, asked.object, apps.apps, host)
        return web.json_response(
            {"apiVersion": review.api_version, "kind": "AdmissionReview", "response": response}
        )

    async def health(_: web.Request) -> web.Response:
        return verdict(True, "running")

    app = web.Application(client_max_size=MAX_REVIEW_BYTES)
    app.add_routes(
        [
            *(web.post(f"/mutate{each}", mutate) for each in ("", "/namespace", "/scaledobject")),
            web.get("/healthz", health),
        ]
    )
    return app


async def _read(request: web.Request) -> _Review:
    if (size := request.content_length or 0) > MAX_REVIEW_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_REVIEW_BYTES, size)
    try:
        return _Review.model_validate_json(await request.read())
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise web.HTTPBadRequest(text=f"this is no AdmissionReview: {where}: {first['msg']}\n") from None


async def _answer(
    pod: dict[str, Any],
    defaults: Defaults,
    read_limits: Callable[[], Awaitable[Sequence[Limit]]],
    *,
    in_labelled_namespace: bool,
) -> dict[str, Any]:
    """The patch and the warnings. Whatever goes wrong, the pod is let through."""
    try:
        if (
            sum(len(pod["spec"].get(each) or ()) for each in ("initContainers", "containers"))
            > _MOST_CONTAINERS
        ):
            raise UsageError(f"it has over {_MOST_CONTAINERS} containers")
        whole = {"kind": "Pod", "metadata": {}} | pod
        wanted, warnings = decide(
            whole, defaults, in_labelled_namespace=in_labelled_namespace, limits=await read_limits()
        )
        patch = edits(whole, wanted)
    except UsageError as error:
        patch, warnings = [], [f"no sidecar was added: {error}"]
    except OSError as error:
        log.warning("let a pod through, as its namespace's LimitRanges could not be read (%s)", error)
        patch = []
        warnings = ["no sidecar was added: the namespace's LimitRanges could not be read"]
    except MALFORMED as error:
        log.warning("let a pod through that could not be read (%s)", type(error).__name__)
        patch, warnings = [], ["no sidecar was added: the pod could not be read"]
    return _patched(patch) | (
        {"warnings": [f"headroom: {each}"[:_LONGEST_WARNING] for each in warnings]} if warnings else {}
    )


async def _answer_for_scaled_object(
    asked: _Request, manifest: dict[str, Any], apps: Sequence[App], host: str
) -> dict[str, Any]:
    """The patch, or the refusal. One that cannot be read is let through, for KEDA to judge."""
    try:
        if not (found := review_of(manifest, asked.old_object, asked.namespace, apps, host)):
            return {}
        if problems := [*found.problems, *await problems_of_target(found, asked.namespace)]:
            return {"allowed": False, "status": {"code": 422, "message": f"headroom: {'; '.join(problems)}"}}
        return _patched(edits(manifest, found.manifest))
    except MALFORMED as error:
        log.warning("let a ScaledObject through that could not be read (%s)", type(error).__name__)
        return {}


def _patched(patch: Sequence[object]) -> dict[str, Any]:
    return (
        {"patchType": "JSONPatch", "patch": b64encode(json.dumps(patch).encode()).decode()} if patch else {}
    )
